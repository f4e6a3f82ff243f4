"""Loading and saving PyTorch's tensors, against the safetensors package."""

from pathlib import Path
from typing import Any

import pytest

import xmem
from xmem._torch import TORCH

torch = pytest.importorskip("torch")
reference = pytest.importorskip("safetensors.torch")

needs_gpu = pytest.mark.skipif(not (torch.cuda.is_available() and xmem.gpu_count()), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "model.safetensors"


@on_each_device
def test_both_libraries_read_what_the_other_writes(path: Path, device: str) -> None:
    dtypes = [torch.bool, torch.uint16, torch.int64, torch.float8_e4m3fn, torch.bfloat16, torch.complex64]
    tensors = {str(dtype): torch.randint(2, (3, 8), dtype=torch.uint8).view(dtype) for dtype in dtypes}
    reference.save_file(tensors, path)
    loaded = xmem.load(path, device)
    assert {tensor.device for tensor in loaded.values()} == {torch.device(device)}
    xmem.save(loaded, path)
    for name, tensor in reference.load_file(path).items():
        assert tensor.dtype == loaded[name].dtype == tensors[name].dtype
        assert torch.equal(tensor.view(torch.uint8), tensors.pop(name).view(torch.uint8))
    assert not tensors


@on_each_device
def test_views_and_parameters_are_saved_by_value(path: Path, device: str) -> None:
    def matrix() -> Any:
        return torch.randn(3, 4, dtype=torch.complex64, device=device)

    tensors = {
        "t": matrix().t(),
        "c": matrix().conj(),
        "n": matrix().conj().imag,
        "p": torch.nn.Parameter(matrix()),
    }
    xmem.save(tensors, path)
    loaded = xmem.load(path, device)
    assert all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())


@on_each_device
def test_tied_weights_come_back_in_one_storage(path: Path, device: str) -> None:
    weight = torch.randn(64, 64, device=device)
    xmem.save({"rows": weight[8:], "in": weight, "out": weight.detach()}, path)
    assert path.stat().st_size < 1.5 * weight.nbytes
    loaded = xmem.load(path, device)
    assert len({tensor.untyped_storage().data_ptr() for tensor in loaded.values()}) == 1
    assert torch.equal(loaded["rows"], weight[8:])
    assert torch.equal(xmem.load(path, device, names=["out"])["out"], weight)


@on_each_device
@pytest.mark.parametrize("has_exchange", [True, False])
@pytest.mark.parametrize("with_whole", [True, False])
def test_tied_views_have_one_storage_without_their_whole(
    path: Path, device: str, with_whole: bool, has_exchange: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(TORCH, "has_exchange", has_exchange and TORCH.has_exchange)
    whole = torch.arange(9.0, device=device)
    views = {"tail": whole[3::2], "repeated": whole[1:6].expand(2, 5), "middle": whole[2:5]}
    xmem.save({**views, "whole": whole} if with_whole else views, path)
    pool = xmem.Pool(device)
    loaded = xmem.load(path, pool, names=views)
    assert len({tensor.untyped_storage().data_ptr() for tensor in loaded.values()}) == 1
    assert all(torch.equal(loaded[name], view) for name, view in views.items())
    loaded.clear()
    assert pool.live_bytes == 0


@on_each_device
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_come_back_sparse(path: Path, device: str) -> None:
    dense = torch.tensor([[0.0, 1, 0], [0, 0, 0], [2, 0, 3]], device=device)
    tensors = {
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "rows": dense.to_sparse(1),
        "none": (dense * 0).to_sparse(),
    }
    xmem.save(tensors, path)
    for name, tensor in xmem.load(path, device).items():
        assert tensor.is_sparse
        assert torch.equal(tensor.to_dense(), tensors[name].to_dense())


def test_a_tensor_without_data_is_refused_by_name(path: Path) -> None:
    with pytest.raises(xmem.UnsupportedError, match=r"'ghost'.*meta"):
        xmem.save({"ghost": torch.ones(2, device="meta")}, path)
    assert not path.exists()


def test_a_dtype_that_xmem_lacks_is_refused_by_name(path: Path) -> None:
    with pytest.raises(xmem.UnsupportedError, match=r"'odd'.*float8_e4m3fnuz"):
        xmem.save({"odd": torch.zeros(2, dtype=torch.float8_e4m3fnuz)}, path)
