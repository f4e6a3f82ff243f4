"""PyTorch's modules and optimizers, whose tensors are replaced in place once all of them have been copied."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from . import _nest


class Module:
    """The objects in `kept` stay, and only their data is replaced."""

    def __init__(self, module: Any) -> None:
        self._module = module
        parameters = list(module.parameters())
        self.kept = [*parameters, *(p.grad for p in parameters if p.grad is not None)]
        self._buffers = list(module.buffers())
        self._former_data = {id(tensor): tensor.data for tensor in self.kept}
        self._former_buffers: dict[int, Any] = {}

    def tensors(self) -> list[Any]:
        return self.kept + self._buffers

    def commit(self, new: Mapping[int, Any], device: str) -> None:
        """It goes through _apply, as Module.to does, since recurrent layers and others override that."""

        def convert(tensor: Any) -> Any:
            if id(tensor) not in new:
                return tensor.to(device)
            return new[id(tensor)].data if id(tensor) in self._former_data else new[id(tensor)]

        self._former_buffers = {id(new.get(id(buffer))): buffer for buffer in self._buffers}
        self._module._apply(convert)

    def undo(self) -> None:
        former = self._former_data | self._former_buffers
        self._module._apply(lambda tensor: former.get(id(tensor), tensor))


class Optimizer:
    kept = ()

    def __init__(self, optimizer: Any) -> None:
        """As in PyTorch, `step` lies beside its parameter only in a fused or capturable optimizer."""
        steps_move = {
            parameter
            for group in optimizer.param_groups
            if group.get("fused") or group.get("capturable")
            for parameter in group["params"]
        }
        self._entries = [
            (state, key, value)
            for parameter, state in optimizer.state.items()
            if isinstance(state, dict)
            for key, value in state.items()
            if key != "step" or parameter in steps_move
        ]

    def tensors(self) -> list[Any]:
        return _nest.leaves([value for _, _, value in self._entries])

    def commit(self, new: Mapping[int, Any], device: str) -> None:
        for state, key, value in self._entries:
            state[key] = _nest.replace(value, new)

    def undo(self) -> None:
        for state, key, value in self._entries:
            state[key] = value


@functools.lru_cache
def _holder_for(kind: type) -> type[Module | Optimizer] | None:
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.nn.Module):
        return Module
    return Optimizer if torch and issubclass(kind, torch.optim.Optimizer) else None


def holders_among(leaves: list[Any]) -> list[Module | Optimizer]:
    holders = {kind: holder for kind in set(map(type, leaves)) if (holder := _holder_for(kind))}
    found = {id(leaf): leaf for leaf in leaves if type(leaf) in holders} if holders else {}
    return [holders[type(leaf)](leaf) for leaf in found.values()]


def commit_all(holders: list[Module | Optimizer], new: Mapping[int, Any], device: str) -> None:
    try:
        for holder in holders:
            holder.commit(new, device)
    except BaseException:
        for holder in reversed(holders):
            holder.undo()
        raise
