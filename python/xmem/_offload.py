"""Running and training a PyTorch model in less memory. docs/offload.md is its manual."""

import importlib
import sys
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _core
from ._devices import CPU, Device, device_id
from ._pool import Pool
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
        return (
            f"<xmem.Offloaded on {pool.device}, {state}: "
            f"{size_text(pool.live_bytes)} in the pool, {size_text(pool.spilled_bytes)} spilled\n"
            f" the latest pass brought in {size_text(last.bytes_in)}, sent out {size_text(last.bytes_out)}, "
            f"and stalled for {last.stall_nanoseconds / 1e6:.1f} ms, with {last.misses} misses\n"
            f" the lowest limit that would work so far is {size_text(lowest)}>"
        )


def _check_spill_to(spill_to: object) -> None:
    if not isinstance(spill_to, Pool):
        raise TypeError(f"spill_to is a {type(spill_to).__name__}, and must be an xmem.Pool")
    if spill_to.spill_to or spill_to.folder:
        raise _core.ArgumentError("spill_to is the pool of another offloaded model: give one that stays put")


def offload(
    model: Any,
    optimizer: Any = None,
    *,
    limit: int | str | None = None,
    device: Device = "cuda",
    spill_to: Pool | None = None,
) -> Offloaded:
    """Has a PyTorch model and its optimizer behave as if they lay on `device`, in `limit` of its memory.

    Parameters, gradients, the optimizer's state and the tensors saved for the backward pass lie in a pool
    that spills to `spill_to`, by default to host memory, and learns to fetch them ahead of time. Results
    keep their bits. The limit is in bytes, or text such as "8GiB". Without one, the pool takes what the
    device has, and gives way to PyTorch's other tensors.
    """
    torch = sys.modules.get("torch")
    if not torch or not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, and must be a torch.nn.Module")
    if optimizer is not None and not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"the optimizer is a {type(optimizer).__name__}, and must be a torch.optim.Optimizer")
    most = None if limit is None else size_of("limit", limit)
    dev_id = device_id(device)
    if dev_id != CPU and dev_id >= min(_core.gpu_count(), torch.cuda.device_count()):
        raise _core.DeviceError(
            f"there is no device {str(device)!r}: PyTorch finds {torch.cuda.device_count()} GPUs, "
            f'and xmem {_core.gpu_count()}. Without one, give device="cpu"'
        )
    if spill_to is not None:
        _check_spill_to(spill_to)
    importlib.import_module("._offloading.patches", __package__).install()
    sessions = importlib.import_module("._offloading.session", __package__)
    return Offloaded(sessions.Session(model, optimizer, most, dev_id, spill_to))
