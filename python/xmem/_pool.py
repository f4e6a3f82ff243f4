"""Pools."""

import enum
import functools
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias, get_args

from . import _core
from ._devices import CPU, Device, device_id, device_name
from ._sizes import size_of

Kind: TypeAlias = Literal["plain", "pinned", "managed"]
Folder: TypeAlias = str | os.PathLike[str]


def spare_host_bytes() -> int:
    """What may be taken of the host's memory where nobody has set a limit: half of what the machine and the
    control group have free, shared among the processes that a launcher has started on it."""
    processes = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(_core.free_host_bytes() // 2 // max(int(processes) if processes.isdecimal() else 1, 1), 1)


class Pool(_core.Pool):
    """Memory on one device, cached for reuse. It is freed with the last of this object and its arrays.

    `limit` is the most bytes that it may hold from the system, and blocks are rounded and aligned to `step`.
    A `debug` pool poisons freed blocks and guards live ones. `large_page` speeds up a large pool's growth,
    and `peer_access` asks for memory that other GPUs can address.

    At its limit, idle tensors go to `spill_to`: a pool, or a folder for a new one on disk. A pool on the host
    that spills to a disk has a limit even if none is given, which leaves the machine room.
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
        spill_to: "Pool | Folder | None" = None,
    ) -> "Pool":
        kinds = get_args(Kind)
        if kind not in kinds:
            raise _core.ArgumentError(f"{kind!r} is no kind of memory: give one of {kinds}")
        most = 0 if limit is None else size_of("limit", limit)
        growth = 0 if large_page is None else size_of("large page", large_page)
        dev_id, unit = device_id(device), size_of("step", step)
        below = None if spill_to is None else pool_to_spill_to(spill_to)
        if limit is None and dev_id == CPU and below and ends_on_disk(below):
            most = spare_host_bytes()
        return super().__new__(cls, dev_id, kinds.index(kind), most, unit, debug, growth, peer_access, below)

    @classmethod
    def on_disk(cls, folder: Folder, *, limit: int | str | None = None) -> "Pool":
        """A pool in a file without a name, to be another's `spill_to`. The folder must not lie in RAM."""
        return cls._on_disk(os.fsencode(folder), 0 if limit is None else size_of("limit", limit))

    @property
    def device(self) -> str:
        return device_name(self._dev_id)

    def __repr__(self) -> str:
        place = self.device if self.folder is None else f"disk in {self.folder}"
        spilled = f", {self.spilled_bytes} spilled" if self.spill_to else ""
        return (
            f"<xmem.Pool on {place}: {self.live_bytes} bytes live, {self.reserved_bytes} reserved{spilled}>"
        )


def pool_to_spill_to(spill_to: object) -> Pool:
    if isinstance(spill_to, str | os.PathLike):
        return Pool.on_disk(spill_to)
    if not isinstance(spill_to, Pool):
        raise TypeError(f"spill_to is a {type(spill_to).__name__}, and must be an xmem.Pool or a folder")
    if spill_to._is_offloading:
        raise _core.ArgumentError(
            "spill_to is the pool of an offloaded model: give the one that it spills to"
        )
    return spill_to


def tiers_from(pool: Pool | None) -> Iterator[Pool]:
    while pool:
        yield pool
        pool = pool.spill_to


def tier_over_disk(pool: Pool) -> Pool | None:
    """The one whose counters have the disk's traffic."""
    return next((x for x in tiers_from(pool) if x.spill_to and x.spill_to.folder is not None), None)


def ends_on_disk(pool: Pool) -> bool:
    return any(tier.folder is not None for tier in tiers_from(pool))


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
