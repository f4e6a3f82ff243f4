"""The bridge: what needs PyTorch's C++ API. Importing this imports PyTorch, and compiles nothing yet."""

import functools
from typing import Any, Protocol, TypeAlias, cast

from .. import _core
from . import build

Flushed: TypeAlias = tuple[list[Any], list[int], list[int]]


class Tensors(Protocol):
    """A tensor is plain if its bytes, its layout and its place in autograd are all that there is to it."""

    def flush(self, tensors: list[Any], dev_id: int, pool: _core.Pool | None, always: bool, /) -> Flushed:
        """Copies the plain tensors into the pool, or else into PyTorch's memory. Those on the device stay,
        unless `always`. Returns the list with the copies, the places of the tensors that are not plain, and
        the places of the copies that gradients have yet to flow through."""

    def exposed(self, tensors: list[Any], /) -> tuple[list[int], bool]:
        """The places of the plain tensors that lie on a GPU or in pinned memory, and whether each of those
        has an allocator that keeps its memory for a copy that does not block."""

    def extent(self, tensor: Any, /) -> tuple[int, int, int, int] | None:
        """A plain tensor's device, address, span in bytes, and element's size."""

    def bytes_at(self, dev_id: int, address: int, count: int, /) -> Any:
        """A vector of bytes that owns nothing."""

    def share_version(self, tensor: Any, model: Any, /) -> None:
        """Gives the tensor the model's version counter."""

    def new_pool(self, gpu: int, /) -> _core.Pool:
        """A pool whose blocks come from PyTorch's allocator, and stay with the tensors that adopt them."""

    def adopt(self, array: _core.Array, dev_id: int, dtype: Any, /) -> Any:
        """A tensor that takes the memory of a loaded array over. The array is of no use afterwards."""


class Allocator(Protocol):
    def install(self) -> None:
        """Has PyTorch take its GPU memory from the pools of `_core.serve_torch`."""

    def ask_before_failing(self, give_way: object, /) -> None:
        """Has PyTorch's GPU allocator, whichever it is, try a request that fails again for as long as a
        function returns true. That is `bool (int gpu, size_t bytes)`, in a capsule named "xmem.give_way". It
        is called on the request's thread, with no lock of the allocator held, and not for its own requests.
        It lasts until another takes its place."""


@functools.cache
def tensors() -> Tensors:
    return cast("Tensors", build.load("tensors"))


def allocator() -> Allocator:
    return cast("Allocator", build.load("allocator", with_cuda=True))
