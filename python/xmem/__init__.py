"""Pooled tensors that move between CPU and GPU at the speed of the bus."""

from . import _core
from ._allocator import use_in_cupy, use_in_torch
from ._core import (
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    InUseError,
    NumericError,
    OutOfMemoryError,
    ShapeError,
    UnsupportedError,
    gpu_count,
)
from ._devices import Traffic, traffic
from ._files import load, metadata
from ._flush import flush
from ._models import load_model
from ._offload import Offloaded, offload
from ._pool import Pool, default_pool
from ._prefetch import prefetch
from ._saving import save, trim_saves
from ._tensor import Sparse, Tensor, from_dlpack

__version__ = _core.VERSION

__all__ = [
    "ArgumentError",
    "DeviceError",
    "Error",
    "FileError",
    "InUseError",
    "NumericError",
    "Offloaded",
    "OutOfMemoryError",
    "Pool",
    "ShapeError",
    "Sparse",
    "Tensor",
    "Traffic",
    "UnsupportedError",
    "default_pool",
    "flush",
    "from_dlpack",
    "gpu_count",
    "load",
    "load_model",
    "metadata",
    "offload",
    "prefetch",
    "save",
    "traffic",
    "trim_saves",
    "use_in_cupy",
    "use_in_torch",
]

# A pickle names the module of a class, and the private ones may change.
Offloaded.__module__ = Pool.__module__ = Sparse.__module__ = Tensor.__module__ = Traffic.__module__ = __name__
