"""An optimizer's step, taken on a few parameters at a time. Each passes through the pool once, with its
gradient and its state, and no element's arithmetic changes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from .interrupts import interrupts_deferred

Group = dict[str, Any]


def is_separable(optimizer: Any) -> bool:
    """Whether its step is known to loop over its groups once, and to treat each parameter on its own."""
    is_pytorchs = getattr(type(optimizer).step, "__module__", "").startswith("torch.optim.")
    return is_pytorchs and not isinstance(optimizer, torch.optim.LBFGS)


def _slices(parameters: list[Any], most: int) -> Iterator[list[Any]]:
    first = size = 0
    for place, parameter in enumerate(parameters):
        size += parameter.numel() * parameter.itemsize
        if size >= most or place == len(parameters) - 1:
            yield parameters[first : place + 1]
            first, size = place + 1, 0


class _SlicedGroups(list[Group]):
    """It stands in for an optimizer's groups until the step begins its loop over them."""

    def __init__(self, optimizer: Any, most: int, after_slice: Callable[[list[Any]], None]) -> None:
        super().__init__(optimizer.param_groups)
        self._optimizer = optimizer
        self._groups = optimizer.param_groups
        self._most = most
        self._after_slice = after_slice

    def __iter__(self) -> Iterator[Group]:
        self._optimizer.param_groups = self._groups
        with interrupts_deferred():
            for group in self._groups:
                for parameters in _slices(group["params"], self._most):
                    yield group | {"params": parameters}
                    self._after_slice(parameters)


def slicing_closure(
    optimizer: Any, closure: Callable[[], Any] | None, most: int, after_slice: Callable[[list[Any]], None]
) -> Callable[[], Any]:
    """For a separable optimizer, whose step calls its closure just before its loop. Slices have about `most`
    bytes of parameters."""

    def evaluate() -> Any:
        loss = closure() if closure else None
        optimizer.param_groups = _SlicedGroups(optimizer, most, after_slice)
        return loss

    return evaluate
