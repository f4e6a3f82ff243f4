"""Pools."""

import enum
import functools
from typing import Literal, NamedTuple, TypeAlias, get_args

from . import _core
from ._devices import CPU, Device, device_id, device_name
from ._sizes import size_of

Kind: TypeAlias = Literal["plain", "pinned", "managed"]


class Pool(_core.Pool):
    """Memory on one device, cached for reuse. It is freed with the last of this object and its arrays.

    `limit` is the most bytes that it may hold from the system, and blocks are rounded and aligned to `step`.
    A `debug` pool poisons freed blocks and guards live ones. `large_page` speeds up a large pool's growth,
    and `peer_access` asks for memory that other GPUs can address.
    """

    __slots__ = ()

    def __new__(  # noqa: PLR0913
        cls,
        device: Device = "cpu",
        *,
        kind: Kind = "plain",
        limit: int | str | None = None,
        step: int = 256,
        debug: bool = False,
        large_page: int | None = None,
        peer_access: bool = False,
    ) -> "Pool":
        kinds = get_args(Kind)
        if kind not in kinds:
            raise _core.ArgumentError(f"{kind!r} is no kind of memory: give one of {kinds}")
        most = 0 if limit is None else size_of("limit", limit)
        growth = 0 if large_page is None else size_of("large page", large_page)
        return super().__new__(
            cls, device_id(device), kinds.index(kind), most, size_of("step", step), debug, growth, peer_access
        )

    @property
    def device(self) -> str:
        return device_name(self._dev_id)

    def __repr__(self) -> str:
        return f"<xmem.Pool on {self.device}: {self.live_bytes} bytes live, {self.reserved_bytes} reserved>"


Place: TypeAlias = Device | Pool


@functools.cache
def _default_pool(dev_id: int) -> Pool:
    return _core.Pool.__new__(Pool, dev_id)


def default_pool(device: Device = "cpu") -> Pool:
    """The pool that data lands in when only its device is named, but for PyTorch's tensors on a GPU."""
    return _default_pool(device_id(device))


def pool_at(place: Place) -> Pool:
    return place if isinstance(place, Pool) else default_pool(place)


class Timing(enum.Enum):
    """How a flush of PyTorch's tensors to a GPU meets the work that is queued on the current stream."""

    BLOCKING = enum.auto()  # it waits for that work
    NON_BLOCKING = enum.auto()  # it passes that work, or is queued behind it
    AHEAD = enum.auto()  # it passes that work where it can, and is done with its sources on return


class Target(NamedTuple):
    """Where a flush or a load puts its results. A `named` pool takes even arrays on its own device."""

    pool: Pool
    dev_id: int
    named: bool
    timing: Timing = Timing.BLOCKING
    copies_all: bool = False  # as if it were named, but into the device's usual memory

    @classmethod
    def at(cls, place: Place) -> "Target":
        pool = pool_at(place)
        return cls(pool, pool._dev_id, pool is place)

    @property
    def takes_all(self) -> bool:
        return self.named or self.copies_all

    @property
    def may_queue(self) -> bool:
        """Whether a .to() need not block. One to the host must, or its result could be read too early."""
        return self.timing is Timing.NON_BLOCKING and self.dev_id != CPU

    def takes_from(self, dev_id: int) -> bool:
        return self.takes_all or dev_id != self.dev_id
