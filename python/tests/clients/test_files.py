"""Real models and each of PyTorch's dtypes, byte for byte against the safetensors package."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import pytest

import xmem

torch = pytest.importorskip("torch")
reference = pytest.importorskip("safetensors.torch")

needs_gpu = pytest.mark.skipif(not (torch.cuda.is_available() and xmem.gpu_count()), reason="there is no GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])

SHARED_DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64", "complex64"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"),
]


def random_tensors(*dtypes: str) -> dict[str, Any]:
    """Named for their dtypes, and of any bits, so that NaNs and their payloads are among them."""
    draw = partial(
        torch.randint, size=(33, 72), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    return {dtype: draw(2 if dtype == "bool" else 256).view(getattr(torch, dtype)) for dtype in dtypes}


def assert_same_bytes(actual: dict[str, Any], expected: dict[str, Any]) -> None:
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        assert (tensor.dtype, tensor.shape) == (expected[name].dtype, expected[name].shape), name
        ours, theirs = (side.cpu().reshape(-1).view(torch.uint8) for side in (tensor, expected[name]))
        assert torch.equal(ours, theirs), name


def assert_both_ways(path: Path, device: str, copy: Path) -> None:
    expected = reference.load_file(path)
    loaded = xmem.load(path, device)
    assert_same_bytes(loaded, expected)
    xmem.save(loaded, copy, xmem.metadata(path))
    assert_same_bytes(reference.load_file(copy), expected)
    copy.unlink()


def download(model: str) -> Path:
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(model, "model.safetensors"))
    except OSError as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


@pytest.mark.parametrize("model", ["distilbert/distilgpt2", "timm/resnet18.a1_in1k"])
def test_a_real_model_loads_and_saves(tmp_path: Path, device: str, model: str) -> None:
    assert_both_ways(download(model), device, tmp_path / "copy.safetensors")


def test_a_model_that_the_hub_library_has_sharded_loads(tmp_path: Path, device: str) -> None:
    hub = pytest.importorskip("huggingface_hub")
    tensors = random_tensors("int8", "bfloat16", "float32", "int64")
    hub.save_torch_state_dict(tensors, tmp_path, max_shard_size=5000)
    index = tmp_path / "model.safetensors.index.json"
    assert len(set(json.loads(index.read_text())["weight_map"].values())) > 1
    assert_same_bytes(xmem.load(index, device), tensors)


def test_every_dtype_that_both_have_goes_both_ways(tmp_path: Path, device: str) -> None:
    reference.save_file(random_tensors(*SHARED_DTYPES), tmp_path / "all.safetensors")
    assert_both_ways(tmp_path / "all.safetensors", device, tmp_path / "copy.safetensors")
