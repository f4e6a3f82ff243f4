"""The GPT-2 sample against transformers in float32: logits, loss, training, and the folders of each side."""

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
PROGRAM = Path(os.environ.get("XMEM_BIN", ROOT / "bin")) / "gpt2"
TOLERANCE = 1e-3
TEXT = (
    "The harbour was quiet that morning, and the boats lay still on the grey water. An old man walked along "
    "the quay, counting the ropes as he had done for forty years. Nobody had asked him to. When he reached "
    "the end he sat down, opened his paper, and waited for the tide. “Café’s shut,” he said.\n"  # noqa: RUF001
)

Ids = NDArray[np.int64]

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is not built")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def gpt2(command: str, text: Path, device: str, **options: object) -> str:
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    flags += ["--cpu"] if device == "cpu" else []
    done = subprocess.run([PROGRAM, command, *flags, text], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ("on the CPU" if device == "cpu" else "on GPU") in done.stdout
    return done.stdout


def losses_in(output: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"^(?:step|pass) \d+  loss (\S+)", output, re.MULTILINE)]


def figure(output: str, name: str) -> float:
    return float(re.findall(rf"{name} +([\d.]+)", output)[0])


def load(folder: Path, device: str = "cpu") -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    return model.float().eval().to(device)


def window_start(seed: int, number: int, choices: int) -> int:
    """By SplitMix64, as the sample draws it."""
    bits = (seed + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits ^ bits >> 31) % choices


def logits_of(model: Any, ids: Ids, context: int) -> Any:
    with torch.no_grad():
        windows = torch.tensor(ids[:-1], device=model.device).split(context)
        return torch.cat([model(window[None]).logits[0] for window in windows]).cpu()


def assert_same_scores(folder: Path, text: Path, device: str, context: int) -> float:
    ids = np.load(text).astype(np.int64).ravel()
    written = text.with_name("logits.npy")
    output = gpt2("score", text, device, model=folder, context=context, batch=2, logits=written)
    expected = logits_of(load(folder, device), ids, context)
    loss = torch.nn.functional.cross_entropy(expected, torch.tensor(ids[1:])).item()
    torch.testing.assert_close(torch.tensor(np.load(written)), expected, rtol=0, atol=TOLERANCE)
    assert figure(output, f"Scored {len(ids) - 1} tokens: loss") == pytest.approx(loss, abs=TOLERANCE)
    return float(loss)


def assert_same_training(folder: Path, text: Path, device: str, context: int, clip: float) -> None:
    """Ten steps, and then what transformers makes of the saved folder."""
    rows, seed, rate = 2, 5, 1e-4
    ids = np.load(text).astype(np.int64)
    saved = text.with_name("saved")
    options = {"batch": rows, "context": context, "seed": seed, "rate": rate, "clip": clip}
    output = gpt2("train", text, device, model=folder, steps=10, save=saved, **options)

    model = load(folder, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    expected = []
    for step in range(10):
        starts = [window_start(seed, step * rows + row, len(ids) - context) for row in range(rows)]
        windows = torch.tensor(
            np.stack([ids[start : start + context + 1] for start in starts]), device=device
        )
        logits = model(windows[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
        loss.backward()
        if clip:
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert losses_in(output) == pytest.approx(expected, abs=TOLERANCE)

    def loss_of(model: Any) -> float:
        return float(torch.nn.functional.cross_entropy(logits_of(model, ids, context), torch.tensor(ids[1:])))

    trained = loss_of(model)
    assert trained < loss_of(load(folder, device)) - 10 * TOLERANCE
    assert loss_of(load(saved, device)) == pytest.approx(trained, abs=TOLERANCE)


# ---- real weights ----


@on_each_device
@pytest.mark.parametrize("name", os.environ.get("XMEM_GPT2", "distilbert/distilgpt2").split())
def test_a_real_model_agrees(tmp_path: Path, device: str, name: str) -> None:
    hub = pytest.importorskip("huggingface_hub")
    files = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
    try:
        folder, *_ = [Path(hub.hf_hub_download(name, file)).parent for file in files]
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    text = tmp_path / "text.npy"
    (tmp_path / "text").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    subprocess.run(
        [sys.executable, ROOT / "samples/gpt2/encode.py", folder, tmp_path / "text", text], check=True
    )

    assert assert_same_scores(folder, text, device, context=24) < 5  # chance is 10.8
    assert_same_training(folder, text, device, context=16, clip=0)
    assert np.load(text).tolist() == transformers.AutoTokenizer.from_pretrained(tmp_path / "saved").encode(
        TEXT
    )


def test_an_edited_tokenizer_encodes_with_its_added_tokens(tmp_path: Path) -> None:
    files = {
        "vocab.json": '{"a": 0, "b": 1, "ab": 2}',
        "merges.txt": "#version: 0.2\na b\n",
        "added_tokens.json": '{"[B]": 4, "[A]": 3}',
        "text": "ab[A]b[B]",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8-sig", newline="\r\n")
    command = [sys.executable, str(ROOT / "samples/gpt2/encode.py"), ".", "text", "text.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.load(tmp_path / "text.npy").tolist() == [2, 3, 1, 4]


# ---- random weights ----


def random_model(**config: object) -> Any:
    """Every weight and bias counts, and attention is sharp."""
    torch.manual_seed(0)
    sizes = {"n_layer": 3, "n_embd": 128, "n_head": 2, "n_positions": 160, "vocab_size": 1001}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes | config, bos_token_id=0, eos_token_id=0)
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.2 if "c_attn" in name else 0.05)
    return model


@pytest.fixture
def text(tmp_path: Path) -> Path:
    np.save(tmp_path / "text.npy", np.random.default_rng(0).integers(1001, size=500, dtype=np.uint16))
    return tmp_path / "text.npy"


@on_each_device
def test_a_random_model_agrees(tmp_path: Path, text: Path, device: str) -> None:
    random_model().save_pretrained(tmp_path / "model")
    assert_same_scores(tmp_path / "model", text, device, context=150)
    assert_same_training(tmp_path / "model", text, device, context=150, clip=0.5)


@on_each_device
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_shards_of_narrow_floats_load(tmp_path: Path, text: Path, device: str, dtype: str) -> None:
    model = random_model(n_inner=200, n_head=4, layer_norm_epsilon=1e-3).to(getattr(torch, dtype))
    model.save_pretrained(tmp_path / "model", max_shard_size="300KB")
    assert (tmp_path / "model/model.safetensors.index.json").exists()
    assert_same_scores(tmp_path / "model", text, device, context=150)
    gpt2("train", text, device, model=tmp_path / "model", steps=1, save=tmp_path / "saved")
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved").dtype == torch.float32


def test_bare_names_masks_and_a_tied_head_load(tmp_path: Path, text: Path) -> None:
    model = random_model()
    model.config.save_pretrained(tmp_path / "model")
    tensors = {name.removeprefix("transformer."): value.clone() for name, value in model.state_dict().items()}
    tensors |= {
        "h.0.attn.bias": torch.ones(1, 1, 160, 160).bool(),
        "h.0.attn.masked_bias": torch.tensor(-1e4),
    }
    assert "lm_head.weight" in tensors
    safetensors.save_file(tensors, tmp_path / "model/model.safetensors", {"format": "pt"})
    np.save(text, np.asfortranarray(np.load(text).astype(">i8").reshape(20, 25)))
    assert_same_scores(tmp_path / "model", text, "cpu", context=150)


def test_transformers_loads_a_run_from_random(tmp_path: Path, text: Path) -> None:
    gpt2("train", text, "cpu", vocabulary=1001, layers=2, steps=3, rate=0.01, save=tmp_path / "saved")
    assert_same_scores(tmp_path / "saved", text, "cpu", context=100)


@needs_gpu
def test_a_gpu_resumes_under_a_limit_to_the_last_bit(tmp_path: Path, text: Path) -> None:
    limit = 128
    options = {"vocabulary": 1001, "layers": 12, "width": 512, "heads": 8, "tf32": True, "clip": 1}
    free = gpt2("train", text, "cuda", steps=9, **options)
    first = gpt2("train", text, "cuda", steps=5, limit=limit, save=tmp_path / "run", **options)
    second = gpt2("train", text, "cuda", steps=9, limit=limit, resume=tmp_path / "run")
    assert (tmp_path / "run/model.safetensors").stat().st_size > limit << 20
    assert losses_in(first + second) == losses_in(free)
    assert max(figure(output, "peak reserved") for output in (first, second)) <= limit << 20
