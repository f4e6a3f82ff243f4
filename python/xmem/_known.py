"""Finding a framework by its name or by its arrays."""

import functools
import importlib
from collections.abc import Callable
from typing import get_args

from . import _core
from ._devices import device_name
from ._frameworks import CUPY, NUMPY, XMEM, Framework, FrameworkName
from ._tensor import Tensor, is_torch_tensor


def _torch() -> Framework:
    framework: Framework = importlib.import_module("._torch", __package__).TORCH
    return framework


def _framework_of(kind: type) -> Framework | None:
    if is_torch_tensor(kind):
        return _torch()
    return XMEM if issubclass(kind, Tensor) else next((x for x in (NUMPY, CUPY) if x.owns(kind)), None)


framework_of: Callable[[type], Framework | None] = functools.lru_cache(_framework_of)


def framework_named(name: FrameworkName, dev_id: int) -> Framework:
    if name not in get_args(FrameworkName):
        raise _core.ArgumentError(f"{name!r} is no framework: give one of {get_args(FrameworkName)}")
    framework = next((x for x in (NUMPY, CUPY, XMEM) if x.name == name), None) or _torch()
    if not framework.reaches(dev_id):
        raise _core.ArgumentError(f"{name} has no arrays on {device_name(dev_id)}")
    return framework
