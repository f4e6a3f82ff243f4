"""Finding a framework by its name or by its arrays."""

import functools

from . import _core
from ._devices import device_name
from ._frameworks import CUPY, NUMPY, XMEM, Framework, FrameworkName
from ._torch import TORCH

_FRAMEWORKS = {framework.name: framework for framework in (TORCH, NUMPY, CUPY, XMEM)}


@functools.lru_cache
def framework_of(kind: type) -> Framework | None:
    for framework in _FRAMEWORKS.values():
        if framework.owns(kind):
            return framework
    return None


def framework_named(name: FrameworkName, dev_id: int) -> Framework:
    if name not in _FRAMEWORKS:
        raise _core.ArgumentError(f"{name!r} is no framework: give one of {tuple(_FRAMEWORKS)}")
    if not _FRAMEWORKS[name].reaches(dev_id):
        raise _core.ArgumentError(f"{name} has no arrays on {device_name(dev_id)}")
    return _FRAMEWORKS[name]
