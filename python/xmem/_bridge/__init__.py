"""The bridge: what needs PyTorch's C++ API. Importing this imports PyTorch, and compiles nothing yet."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias, cast

from .. import _core
from .._pool import Pool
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


class Record(Protocol):
    """The bridge's side of an offloaded model's pool."""

    @property
    def limit(self) -> int:
        """The one in force."""

    @property
    def needed(self) -> int:
        """The lowest limit that would have done so far."""

    @property
    def addresses_homes(self) -> bool:
        """Whether what finds no room in a step is worked on where it lies. If not, it leaves the pool."""

    def set_limit(self, limit: int, /) -> None: ...

    def end_pass(self) -> None: ...

    def keep(self, tensors: Iterable[Any], /) -> list[Any]:
        """Has those on the pool's device join it, and returns those whose memory is not PyTorch's to move."""

    def adopt(self, array: _core.Array, /) -> Any:
        """A vector of a row-major array's bytes, which is a member, and away. It shares the array's data if
        that lies in one of the tiers below."""

    def take_over(self, tensor: Any, /) -> Any | None:
        """The same for all of a storage that is another pool's member, if this one can take it as it is."""

    def lies_in_another(self, tensor: Any, /) -> bool: ...

    def keep_gradient(self, parameter: Any, /) -> None: ...

    def pack(self, tensor: Any, /) -> object: ...

    def parked_bytes(self, count: int, /) -> Any:
        """A vector in host memory that passes for one on the pool's device."""

    def dismiss_leftovers(self) -> None:
        """Members that were never kept, and that autograd is done with, leave the pool."""

    def close(self) -> None:
        """All members leave the pool, and none joins it any more."""


class Offload(Protocol):
    give_way: object  # for Allocator.ask_before_failing

    def new_pool(
        self, kind: type[Pool], dev_id: int, limit: int, spill_to: Pool, parking: Pool, /
    ) -> tuple[Pool, Record]:
        """`parking` is `spill_to` if the device can address that, or else pinned memory."""

    def intercept_new_operators(self) -> None: ...

    def contents_of(self, roots: Iterable[Any], /) -> tuple[list[Any], list[Any], list[Any]]:
        """These modules and all under them, once each; and what they have as parameters, and as buffers."""

    def gradients_of(self, parameters: Iterable[Any], /) -> list[Any]: ...

    def tensors_in(self, states: Iterable[Any], /) -> list[Any]:
        """Those in parameters' states, but for counts of steps, which are tiny and may belong on the host."""

    def prepare_export(self, tensor: Any, /) -> None:
        """An offloaded tensor leaves its pool, until nothing else refers to its storage."""

    def bytes_of_member(self, tensor: Any, /) -> tuple[Any, int] | None:
        """For an offloaded tensor, a vector that holds its storage, and where that begins in it: an Array
        that may be spilled, or for one that is parked, a tensor on the host that owns nothing."""

    def copy_bytes(self, data: Any, dev_id: int, /) -> Any:
        """Of a vector of bytes. On its own device, the copy is aligned as the original is."""

    def unpack(self, packed: object, /) -> Any: ...

    def with_own_leaves(self, get_tensors: Callable[[Any], Any], context: Any, /) -> tuple[Any, ...]:
        """What a custom function has saved, with each leaf as the object that it was."""

    def call_module(
        self, on_call: Callable[[Any], None], hooks: object, module: object, former: object, /, *args: Any
    ) -> Any:
        """Calls a weakly referenced module, or `former` in its place. An outermost call first tells
        `on_call`, and has the pair of `hooks` pack and unpack what autograd saves."""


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


@functools.cache
def offload() -> Offload:
    return cast("Offload", build.load("offload"))


def allocator() -> Allocator:
    return cast("Allocator", build.load("allocator", with_cuda=True))
