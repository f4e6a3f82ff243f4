"""Where a model's new data goes: onto a device, into a pool, or into the tiers of an offloaded model."""

import functools
from typing import Any

import torch

from .. import _core
from .._devices import CPU
from .._offloading import calls, patches
from .._offloading.session import Session, check_offloadable, session_of, sessions_of
from .._pool import Pool, Target, ends_on_disk, pool_to_spill_to
from .._torch import TORCH
from .._torch_mover import TorchMover, views_of


class OnDevice:
    rereads = gathers_the_rest = False

    def __init__(self, target: Target) -> None:
        self.target = target
        self.device = torch.device(target.pool.device)

    @functools.cached_property
    def staging(self) -> Target:
        """For data that is converted or copied on. The host's default pool would keep that memory."""
        return Target.at(Pool() if self.device.type == "cpu" else str(self.device))

    def holds(self, tensor: Any) -> bool:
        return not self.target.named and tensor.device == self.device

    def adopt(self, array: _core.Array) -> Any:
        """One that has been loaded into the target."""
        return TORCH.adopt(array)

    def new_vector(self, length: int, dtype: Any) -> Any:
        """To be filled, and then kept."""
        return torch.empty(length, dtype=dtype, device=self.device)

    def keep(self, values: Any) -> Any:
        return TorchMover(self.target, always=True).copy([values])[0] if self.target.named else values


class Spilled:
    """New data passes the session's own pool by, and lands in the tiers below."""

    gathers_the_rest = True  # tensors that get no values join by themselves

    def __init__(self, session: Session, *, rereads: bool) -> None:
        self._session = session
        self.rereads = rereads
        below = session.spill_to
        self.target = Target.at(Pool(spill_to=below) if rereads and below.folder is not None else below)
        self.device = session.device
        self.staging = Target.at(Pool())
        self._scratch = torch.empty(0, dtype=torch.uint8, device="cpu")

    def holds(self, tensor: Any) -> bool:
        return bool(self._session.has_begun and tensor.device == self.device)

    def adopt(self, array: _core.Array) -> Any:
        data = self._session.record.adopt(array)
        return views_of(data, [(TORCH.dtype_of(array.dtype), array.shape, array.strides, 0)])[0]

    def new_vector(self, length: int, dtype: Any) -> Any:
        """All are the same memory, since the C library would keep much of one for each."""
        size = length * dtype.itemsize
        if len(self._scratch) < size:
            with torch.inference_mode(False):
                self._scratch = torch.empty(size, dtype=torch.uint8, device="cpu")
        return self._scratch[:size].view(dtype)

    def keep(self, values: Any) -> Any:
        data = self._session.record.adopt(TORCH.lend(values.view(torch.uint8)))
        return data.view(values.dtype)


Place = OnDevice | Spilled


class Places:
    """Of one model's tensors. The host is the default, so naming it moves nothing that has data elsewhere."""

    def __init__(self, model: Any, target: Target, *, rereads: bool) -> None:
        self._target = target
        self._is_default = not target.named and target.dev_id == CPU
        self._rereads = rereads
        self._made: dict[Session | Target, Place] = {}
        self.new_session = self._open_session(model)
        owner = self.new_session or session_of(model.parameters())
        self._around = owner if calls.is_routed(model) else None
        self.is_ordinary = not (owner or target.named)  # its memory is as good as any of PyTorch's
        if rereads and not (owner and ends_on_disk(owner.spill_to)):
            raise _core.ArgumentError(
                "reread is for a pool whose tiers end on a disk: give one as the device"
            )

    def _is_met_by(self, session: Session) -> bool:
        pool = self._target.pool
        if self._target.named:
            return pool in (session.pool, session.spill_to)
        return self._is_default or session.pool.device == pool.device

    def _open_session(self, model: Any) -> Session | None:
        """For a pool that spills, unless the model lies in that already."""
        pool, owners = self._target.pool, sessions_of(model.parameters())
        if owners and all(map(self._is_met_by, owners)):
            return None
        if pool.folder is not None:
            raise _core.ArgumentError("a pool on disk only keeps data: give a Pool that has it as spill_to")
        if pool.spill_to:
            check_offloadable(model, None, self._target.dev_id, may_be_meta=True)
            patches.install()
            return Session(model, None, pool.limit, self._target.dev_id, pool_to_spill_to(pool))
        if owners:
            raise _core.InUseError(f"the model is offloaded on {owners[0].device}, and cannot go elsewhere")
        return None

    def of(self, group: list[Any]) -> Place:
        if session := self.new_session or session_of(group) or self._around:
            if session not in self._made:
                self._made[session] = Spilled(session, rereads=self._rereads)
            return self._made[session]
        target = Target.at(group[0].device) if self._is_default and not group[0].is_meta else self._target
        return self._made.setdefault(target, OnDevice(target))
