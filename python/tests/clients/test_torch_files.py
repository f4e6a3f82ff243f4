"""Loading and saving PyTorch's tensors, against the safetensors package."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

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
    dtypes += [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
    dtypes += [getattr(torch, x) for x in ("float8_e8m0fnu", "float4_e2m1fn_x2") if hasattr(torch, x)]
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
    assert all(torch.equal(x.cpu(), weight[-len(x) :].cpu()) for x in reference.load_file(path).values())
    assert sorted(reference.load_file(path)) == ["in", "out", "rows"]
    loaded = xmem.load(path, device)
    assert len({tensor.untyped_storage().data_ptr() for tensor in loaded.values()}) == 1
    assert torch.equal(loaded["rows"], weight[8:])
    assert torch.equal(xmem.load(path, device, names=["out"])["out"], weight)


@on_each_device
@pytest.mark.parametrize("with_whole", [True, False])
def test_tied_views_have_one_storage_without_their_whole(path: Path, device: str, with_whole: bool) -> None:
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


@on_each_device
@pytest.mark.filterwarnings("ignore:Sparse")
def test_pytorchs_default_device_has_no_say(path: Path, device: str) -> None:
    dense = torch.eye(2)
    xmem.save({"dense": dense, "tied": dense.t(), "sparse": dense.to_sparse()}, path)
    with torch.device("meta"):
        loaded = xmem.load(path, device)
    assert {tensor.device for tensor in loaded.values()} == {torch.device(device)}


def test_too_many_axes_are_refused_by_name(path: Path) -> None:
    with pytest.raises(BufferError, match=r"'deep'.*rank is 40"):
        xmem.save({"deep": torch.ones((1,) * 40)}, path)


def test_a_tensor_without_data_is_refused_by_name(path: Path) -> None:
    with pytest.raises(xmem.UnsupportedError, match=r"'ghost'.*meta"):
        xmem.save({"ghost": torch.ones(2, device="meta")}, path)
    assert not path.exists()


def test_a_dtype_that_xmem_lacks_is_refused_by_name(path: Path) -> None:
    with pytest.raises(xmem.UnsupportedError, match=r"'odd'.*uint4"):
        xmem.save({"odd": torch.empty(2, dtype=torch.uint4)}, path)


@on_each_device
def test_loaded_tensors_are_ordinary(path: Path, device: str) -> None:
    whole = torch.arange(4.0)
    xmem.save({"a": whole, "b": whole[1:], "alone": torch.ones(2), "none": torch.ones(0, 2)}, path)
    loaded = xmem.load(path, device)
    loss = (torch.ones(4, device=device, requires_grad=True) * loaded["a"]).sum()
    loaded["b"].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert loaded["alone"].resize_(1000)[:2].tolist() == [1, 1]
    assert loaded["none"].resize_(2).fill_(1).tolist() == [1, 1]
    xmem.save({"large": torch.ones(1 << 20)}, path)
    with pytest.raises(torch.OutOfMemoryError):
        xmem.load(path, xmem.Pool(device, limit=2 << 20))


@pytest.mark.parametrize("metadata", [None, {"step": "7"}])
def test_accelerate_reads_what_xmem_saves(path: Path, metadata: Any) -> None:
    modeling = pytest.importorskip("accelerate.utils.modeling")
    weight = torch.randn(3, 2)
    xmem.save({"embedding": weight, "head": weight}, path, metadata)
    loaded = modeling.load_state_dict(str(path))
    assert sorted(loaded) == ["embedding", "head"]
    assert all(torch.equal(tensor, weight) for tensor in loaded.values())


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_arrays_of_ml_dtypes_are_saved_as_pytorchs_are(path: Path, name: str) -> None:
    array = np.array([[1, 2, 4], [8, 16, 32]], getattr(pytest.importorskip("ml_dtypes"), name))
    xmem.save({"turned": array.T}, path)
    (tensor,) = reference.load_file(path).values()
    assert (tensor.dtype, tensor.float().tolist()) == (getattr(torch, name), [[1, 8], [2, 16], [4, 32]])
    assert xmem.flush(array, xmem.Pool(), framework="torch").float().tolist() == array.tolist()
    moved = xmem.flush(array[:, ::-1], xmem.Pool())
    assert (moved.dtype, moved.tolist()) == (array.dtype, [[4, 2, 1], [32, 16, 8]])


@pytest.mark.parametrize(("name", "bits"), [("float4_e2m1fn", 4), ("float6_e2m3fn", 6), ("float6_e3m2fn", 6)])
def test_values_of_under_a_byte_are_packed_in_the_file(path: Path, name: str, bits: int) -> None:
    array = np.array([0.5, 1, -2, 3, 0, 6, -1, 2], getattr(pytest.importorskip("ml_dtypes"), name))
    xmem.save({"w": array}, path)
    saved = path.read_bytes()
    packed = sum(int(code) << bits * place for place, code in enumerate(array.view(np.uint8)))
    assert saved.endswith(packed.to_bytes(bits, "little"))
    xmem.save(xmem.load(path), path)
    assert path.read_bytes() == saved


@on_each_device
def test_parts_of_a_tie_that_do_not_meet_load_without_their_whole(path: Path, device: str) -> None:
    whole = torch.arange(8.0)
    xmem.save({"whole": whole, "head": whole[:2], "tail": whole[5:]}, path)
    loaded = xmem.load(path, device, names=["tail", "head"])
    assert (loaded["head"].tolist(), loaded["tail"].tolist()) == ([0, 1], [5, 6, 7])
