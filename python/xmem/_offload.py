"""Running and training a PyTorch model in less memory. docs/offload.md is its manual."""

import importlib
import sys
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _core
from ._devices import CPU, Device, device_id
from ._pool import (
    Folder,
    Kind,
    Pool,
    ends_on_disk,
    pool_to_spill_to,
    spare_host_bytes,
    tier_over_disk,
    tiers_from,
)
from ._sizes import size_of, size_text

if TYPE_CHECKING:
    from ._offloading.session import Session


class Offloaded:
    """What `offload` returns. The model stays offloaded until `close`, even if this is dropped."""

    def __init__(self, session: "Session") -> None:
        self._session = session

    @property
    def pool(self) -> Pool:
        """Where the parameters, the gradients, the optimizer's state and the saved tensors lie."""
        return self._session.pool

    def close(self) -> None:
        """Leaves an ordinary model and optimizer on the host, with their current values."""
        self._session.close()

    def __enter__(self) -> "Offloaded":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        pool, last = self.pool, self._session.passes.latest()
        limit, lowest = self._session.record.limit, self._session.record.needed
        state = "closed" if self._session.is_closed else f"limit {size_text(limit)}"
        disk = ""
        if (tier := tier_over_disk(pool)) and tier.spill_to:
            read, written = size_text(last.disk_read), size_text(last.disk_written)
            disk = f" it read {read} from the disk and wrote {written}; "
            disk += f"{size_text(tier.spill_to.live_bytes)} lie there"
            disk += "\n" if tier is pool else f", and {size_text(tier.live_bytes)} in memory between\n"
        return (
            f"<xmem.Offloaded on {pool.device}, {state}: "
            f"{size_text(pool.live_bytes)} in the pool, {size_text(pool.spilled_bytes)} spilled\n"
            f" the latest pass brought in {size_text(last.bytes_in)}, sent out {size_text(last.bytes_out)}, "
            f"and stalled for {last.stall_nanoseconds / 1e6:.1f} ms, with {last.misses} misses\n"
            f"{disk} the lowest limit that would work so far is {size_text(lowest)}>"
        )


def _tiers(
    dev_id: int, limit: int | None, host_limit: int | None, below: Pool | None
) -> tuple[int | None, Pool]:
    """The pool's limit, and what it spills to. On the CPU the pool is host memory too, and gets the spare
    bytes first. A tier that is smaller than it might not hold each of its tensors, so that is left out."""
    kind: Kind = "plain" if dev_id == CPU else "pinned"
    if below is None:
        return limit, Pool(kind=kind, limit=host_limit)
    if below.folder is None and host_limit:
        raise _core.ArgumentError("host_limit goes with a folder: a pool in memory has a limit of its own")
    if not ends_on_disk(below):
        return limit, below
    spare = spare_host_bytes()
    if dev_id == CPU:
        limit = limit or max(spare - (host_limit or 0), spare // 2)
        spare = spare - limit if spare >= 2 * limit else 0
    between = below.folder is not None and (host_limit or spare)
    return limit, Pool(kind=kind, limit=between, spill_to=below) if between else below


def _inherited(loaded_into: Pool, host_limit: int | None) -> Pool | None:
    """The first of its tiers on the host, or only its disk if other memory is asked for."""
    tiers = tiers_from(loaded_into)
    return next((x for x in tiers if (x.folder is not None if host_limit else x._dev_id == CPU)), None)


def check_device(device: Device) -> int:
    dev_id, count = device_id(device), sys.modules["torch"].cuda.device_count
    if dev_id != CPU and dev_id >= min(_core.gpu_count(), count()):
        raise _core.DeviceError(
            f"there is no device {str(device)!r}: PyTorch finds {count()} GPUs, "
            f'and xmem {_core.gpu_count()}. Without one, give device="cpu"'
        )
    return dev_id


def check_module(model: object) -> None:
    torch = sys.modules.get("torch")
    if not torch or not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, and must be a torch.nn.Module")


def offload(  # noqa: PLR0913
    model: Any,
    optimizer: Any = None,
    *,
    limit: int | str | None = None,
    device: Device = "cuda",
    spill_to: Pool | Folder | None = None,
    host_limit: int | str | None = None,
) -> Offloaded:
    """Has a PyTorch model and its optimizer behave as if they lay on `device`, in `limit` of its memory.

    Parameters, gradients, the optimizer's state and the tensors saved for the backward pass lie in a pool
    that spills to `spill_to`, by default to host memory, and learns to fetch them ahead of time. Results
    keep their bits. The limit is in bytes, or text such as "8GiB". Without one, the pool takes what the
    device has, and gives way to PyTorch's other tensors.

    With a folder or a pool on disk, host memory lies between, up to `host_limit`, which by default leaves the
    machine room. A model that `load_model` has put in a pool spills to that by default, and is not copied.
    """
    check_module(model)
    if optimizer is not None and not isinstance(optimizer, sys.modules["torch"].optim.Optimizer):
        raise TypeError(f"the optimizer is a {type(optimizer).__name__}, and must be a torch.optim.Optimizer")
    most = None if limit is None else size_of("limit", limit)
    most_between = None if host_limit is None else size_of("host_limit", host_limit)
    dev_id = check_device(device)
    below = None if spill_to is None else pool_to_spill_to(spill_to)
    importlib.import_module("._offloading.patches", __package__).install()
    sessions = importlib.import_module("._offloading.session", __package__)
    sessions.check_offloadable(model, optimizer, dev_id)
    if not below and (loaded := sessions.session_of(model.parameters())):
        below = _inherited(loaded.spill_to, most_between)
    most, below = _tiers(dev_id, most, most_between, below)
    session = sessions.Session(model, optimizer, most, dev_id, below)
    session.begin()
    return Offloaded(session)
