"""PyTorch's modules and optimizers, whose tensors are replaced in place once all of them have been copied."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from ._nest import Nest


class Module:
    """The objects in `kept` stay, and only their data is replaced. Subclasses are left to their own .to()."""

    def __init__(self, module: Any) -> None:
        torch = sys.modules["torch"]
        self._module = module
        parameters = list(module.parameters())
        self.kept = [*parameters, *(p.grad for p in parameters if p.grad is not None)]
        self._former_data = {id(tensor): tensor.data for tensor in self.kept}
        self._former_buffers: dict[int, Any] = {}
        self._buffers = list(module.buffers())
        plain = [self._former_data[id(x)] for x in self.kept if type(x) in (torch.Tensor, torch.nn.Parameter)]
        self.nest = Nest(plain + self._buffers, f"the tensors of {type(module).__qualname__}")

    def _in_place_of(self, tensor: Any, other: Any) -> Any:
        """_apply may swap the contents of the two objects, and it visits a tied parameter twice."""
        return other.data if id(tensor) in self._former_data else other

    def commit(self, new: Mapping[int, Any], device: Any) -> None:
        """It goes through _apply, as Module.to does, since recurrent layers and others override that."""

        def convert(tensor: Any) -> Any:
            moved = new.get(id(self._former_data.get(id(tensor), tensor)))
            return tensor.to(device) if moved is None else self._in_place_of(tensor, moved)

        self._former_buffers = {id(new[id(buffer)]): buffer for buffer in self._buffers}
        self._module._apply(convert)
        for tensor in self.kept:
            moved = new.get(id(self._former_data[id(tensor)]))
            if moved is not None and moved._base is not None:  # it is tied to another
                importlib.import_module("._bridge", __package__).tensors().share_version(tensor, moved)
        if type(self._module).to is not sys.modules["torch"].nn.Module.to:
            self._module.to(device)  # for whatever else its class moves

    def undo(self) -> None:
        former = self._former_data | self._former_buffers
        self._module._apply(lambda tensor: self._in_place_of(tensor, former.get(id(tensor), tensor)))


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
        self._states = [state for state in optimizer.state.values() if isinstance(state, dict)]
        self._former = [
            {key: value for key, value in state.items() if key != "step" or parameter in steps_move}
            for parameter, state in optimizer.state.items()
            if isinstance(state, dict)
        ]
        self.nest = Nest(self._former, f"the states of {type(optimizer).__qualname__}")

    def commit(self, new: Mapping[int, Any], device: Any) -> None:
        self._update(self.nest.with_leaves([new[id(leaf)] for leaf in self.nest.leaves]))

    def undo(self) -> None:
        self._update(self._former)

    def _update(self, entries: list[dict[Any, Any]]) -> None:
        for state, own in zip(self._states, entries, strict=True):
            state.update(own)


Holder = Module | Optimizer


def holder_for(kind: type) -> type[Holder] | None:
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.nn.Module):
        return Module
    return Optimizer if torch and issubclass(kind, torch.optim.Optimizer) else None


def commit_all(holders: list[Holder], new: Mapping[int, Any], device: Any) -> None:
    try:
        for holder in holders:
            holder.commit(new, device)
    except BaseException:
        for holder in reversed(holders):
            holder.undo()
        raise
