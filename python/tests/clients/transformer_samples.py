"""Runs the GPT-2 and Llama samples, and does what they do with transformers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

ROOT = Path(__file__).parents[3]
BIN = Path(os.environ.get("XMEM_BIN", ROOT / "bin"))
TOLERANCE = 1e-3
TEXT = (
    "The harbour was quiet that morning, and the boats lay still on the grey water. An old man walked along "
    "the quay, counting the ropes as he had done for forty years. Nobody had asked him to. When he reached "
    "the end he sat down, opened his paper, and waited for the tide. “Café’s shut,” he said.\n"  # noqa: RUF001
)

Ids = NDArray[np.int64]

needs_programs = pytest.mark.skipif(not (BIN / "llama").exists(), reason=f"{BIN} lacks the samples")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


# ---- the samples ----


def attempt(program: str, command: str, text: Path, device: str, **options: object) -> Any:
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    flags += ["--cpu"] if device == "cpu" else []
    return subprocess.run([BIN / program, command, *flags, text], capture_output=True, text=True, check=False)


def run(program: str, command: str, text: Path, device: str, **options: object) -> str:
    done = attempt(program, command, text, device, **options)
    assert done.returncode == 0, done.stderr
    assert ("on the CPU" if device == "cpu" else "on GPU") in done.stdout
    return str(done.stdout)


def run_on(folder: Path, command: str, text: Path, device: str, **options: object) -> str:
    is_gpt2 = json.loads((folder / "config.json").read_text())["model_type"] == "gpt2"
    return run("gpt2" if is_gpt2 else "llama", command, text, device, model=folder, **options)


def encode(*arguments: object) -> str:
    command = [sys.executable, ROOT / "samples/transformer/encode.py", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def losses_in(output: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"^(?:step|pass) \d+  loss (\S+)", output, re.MULTILINE)]


def figure(output: str, name: str) -> float:
    return float(re.findall(rf"{name} +([\d.]+)", output)[0])


def scored(folder: Path, text: Path, device: str, **options: object) -> tuple[Any, str]:
    """The logits and the output."""
    written = text.with_name("logits.npy")
    output = run_on(folder, "score", text, device, logits=written, **options)
    return torch.tensor(np.load(written)), output


def generated(folder: Path, prompt: Path, device: str, **options: object) -> list[int]:
    written = prompt.with_name("answer.npy")
    run_on(folder, "generate", prompt, device, output=written, **options)
    return list(np.load(written).tolist())


# ---- transformers ----


def download(name: str, *files: str) -> Path:
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder, *_ = [Path(hub.hf_hub_download(name, file)).parent for file in files]
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return folder


def load(folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model.eval().to(device)


def ids_in(text: Path) -> Ids:
    return np.load(text).astype(np.int64).ravel()


def seed_at(seed: int, number: int) -> int:
    """By SplitMix64, as the samples draw their numbers."""
    bits = (seed + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def logits_of(model: Any, ids: Ids, context: int) -> Any:
    with torch.no_grad():
        windows = torch.tensor(ids[:-1], device=model.device).split(context)
        return torch.cat([model(window[None]).logits[0] for window in windows]).float().cpu()


def loss_of(logits: Any, ids: Ids) -> float:
    return float(torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:])))


def train(model: Any, ids: Ids, options: dict[str, Any]) -> list[float]:
    """Ten steps, each in one pass."""
    rows, context = options["batch"] * options.get("accumulate", 1), options["context"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=options["rate"], fused=True)
    losses = []
    for step in range(10):
        starts = [seed_at(options["seed"], step * rows + row) % (len(ids) - context) for row in range(rows)]
        windows = torch.tensor(np.stack([ids[at : at + context + 1] for at in starts]), device=model.device)
        logits = model(windows[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
        loss.backward()
        if clip := options.get("clip"):
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


# ---- comparisons ----


def assert_same_scores(folder: Path, text: Path, device: str, context: int, **options: object) -> float:
    ids = ids_in(text)
    logits, output = scored(folder, text, device, context=context, batch=2, **options)
    expected = logits_of(load(folder, device), ids, context)
    torch.testing.assert_close(logits, expected, rtol=0, atol=TOLERANCE)
    loss = loss_of(expected, ids)
    assert figure(output, f"Scored {len(ids) - 1} tokens: loss") == pytest.approx(loss, abs=TOLERANCE)
    return loss


def assert_as_near_as_pytorch(folder: Path, text: Path, device: str, context: int, dtype: str) -> None:
    """To the logits in f32, by the root of the mean square. The greatest error is more a matter of luck."""
    exact, theirs = (
        logits_of(load(folder, device, kind), ids_in(text), context)
        for kind in (torch.float32, {"bf16": torch.bfloat16, "f16": torch.float16}[dtype])
    )
    ours, _ = scored(folder, text, device, context=context, dtype=dtype)
    assert 0 < (ours - exact).norm() <= (theirs - exact).norm()
    assert (ours - exact).abs().max() <= 1.5 * (theirs - exact).abs().max()


def assert_same_greedy_tokens(folder: Path, prompt: Path, device: str, tokens: int) -> list[int]:
    ids = torch.tensor(ids_in(prompt), device=device)[None]
    whole = load(folder, device).generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=tokens
    )
    answer = generated(folder, prompt, device, dtype="f32", tokens=tokens)
    assert answer == whole[0, ids.shape[1] :].tolist()
    return answer


def assert_same_training(
    folder: Path, text: Path, device: str, tolerance: float = TOLERANCE, **options: Any
) -> None:
    """Ten steps beside transformers in f32, and then what that makes of the folder `saved`."""
    ids = ids_in(text)
    saved = text.with_name("saved")
    options = {"batch": 2, "seed": 5, "rate": 1e-4} | options
    output = run_on(folder, "train", text, device, steps=10, save=saved, **options)

    def final_loss(model: Any) -> float:
        return loss_of(logits_of(model, ids, options["context"]), ids)

    model = load(folder, device)
    untrained = final_loss(model)
    assert losses_in(output) == pytest.approx(train(model, ids, options), abs=tolerance)
    trained = final_loss(model)
    assert trained < untrained - 10 * tolerance
    assert final_loss(load(saved, device)) == pytest.approx(trained, abs=tolerance)
