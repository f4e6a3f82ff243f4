"""What the frameworks' allocators do before they need a GPU. clients/test_allocator.py has the rest."""

import sys
from types import SimpleNamespace

import pytest

import xmem

without_gpu = pytest.mark.skipif(xmem.gpu_count() > 0, reason="there is a GPU")


def pretend_torch(monkeypatch: pytest.MonkeyPatch, *, begun: bool = False, cuda: str | None = "13.0") -> None:
    torch = SimpleNamespace(
        __version__="2.11",
        version=SimpleNamespace(cuda=cuda),
        cuda=SimpleNamespace(is_initialized=lambda: begun),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)


def test_it_is_too_late_once_pytorch_uses_a_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    pretend_torch(monkeypatch, begun=True)
    with pytest.raises(xmem.InUseError, match="before anything uses a GPU"):
        xmem.use_in_torch()


def test_pytorch_must_be_built_for_cuda(monkeypatch: pytest.MonkeyPatch) -> None:
    pretend_torch(monkeypatch, cuda=None)
    with pytest.raises(xmem.UnsupportedError, match="built without CUDA"):
        xmem.use_in_torch()


@pytest.mark.parametrize("name", ["use_in_torch", "use_in_cupy"])
def test_the_host_is_refused(monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    pretend_torch(monkeypatch)
    with pytest.raises(xmem.ArgumentError, match="name a GPU"):
        getattr(xmem, name)("cpu")


@without_gpu
@pytest.mark.parametrize("name", ["use_in_torch", "use_in_cupy"])
def test_the_lack_of_a_gpu_is_named(monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    pretend_torch(monkeypatch)
    with pytest.raises(xmem.DeviceError, match="finds no GPU"):
        getattr(xmem, name)()
