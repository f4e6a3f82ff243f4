"""The GPT-2 sample against transformers: logits, loss, generation, training, and the folders of each side."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from transformer_samples import (
    ROOT,
    TEXT,
    assert_as_near_as_pytorch,
    assert_same_greedy_tokens,
    assert_same_scores,
    assert_same_training,
    download,
    encode,
    figure,
    losses_in,
    needs_gpu,
    needs_programs,
    on_each_device,
    run,
    safetensors,
    torch,
    transformers,
)

pytestmark = needs_programs
gpt2 = partial(run, "gpt2")


# ---- real weights ----


@on_each_device
@pytest.mark.parametrize("name", os.environ.get("XMEM_GPT2", "distilbert/distilgpt2").split())
def test_a_real_model_agrees(tmp_path: Path, device: str, name: str) -> None:
    folder = download(name, "config.json", "model.safetensors", "vocab.json", "merges.txt")
    text = tmp_path / "text.npy"
    (tmp_path / "text").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    encode(folder, tmp_path / "text", text)

    assert assert_same_scores(folder, text, device, context=24) < 5  # chance is 10.8
    assert_same_training(folder, text, device, context=16)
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
    np.save(text, np.load(text)[:20])
    assert len(set(assert_same_greedy_tokens(tmp_path / "model", text, device, tokens=30))) > 3


@on_each_device
def test_bf16_agrees(tmp_path: Path, text: Path, device: str) -> None:
    random_model(n_layer=2).save_pretrained(tmp_path / "model")
    assert_as_near_as_pytorch(tmp_path / "model", text, device, context=150, dtype="bf16")
    assert_same_training(tmp_path / "model", text, device, 0.015, context=32, rate=1e-3, dtype="bf16")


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
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_gpu_resumes_under_a_limit_to_the_last_bit(
    tmp_path: Path, folder: Path, text: Path, dtype: str
) -> None:
    limit = 128
    options = {
        "vocabulary": 1001,
        "layers": 12,
        "width": 512,
        "heads": 8,
        "tf32": True,
        "clip": 1,
        "dtype": dtype,
    }
    free = gpt2("train", text, "cuda", steps=9, **options)
    first = gpt2("train", text, "cuda", steps=5, limit=limit, save=tmp_path / "run", **options)
    tiers = {"limit": limit, "host_limit": limit, "spill_folder": folder}
    second = gpt2("train", text, "cuda", steps=9, resume=tmp_path / "run", **tiers)
    assert figure(second, "disk's reads") > 0
    assert (tmp_path / "run/model.safetensors").stat().st_size > limit << 20
    assert losses_in(first + second) == losses_in(free)
    assert max(figure(output, "peak reserved") for output in (first, second)) <= limit << 20
