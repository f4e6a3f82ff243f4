"""xmem's own tensors, and both sides of DLPack's protocol."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._devices import CPU, device_name
from ._pool import Place, default_pool, pool_at

DLPACK_VERSION = (1, 1)
DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED = 1, 2, 3, 13

# DLPack's names for streams. Work on CUDA's default stream is in order with that on each thread's own.
NO_ORDER, LEGACY_STREAM, PER_THREAD_STREAM = -1, 1, 2

DType: TypeAlias = tuple[int, int, int]  # DLPack's code, bits and lanes

BYTE = (1, 8, 1)

_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}

# The floats of machine learning, by the names that PyTorch and ml_dtypes have for them.
NARROW_FLOATS = {
    "bfloat16": (4, 16, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e4m3fnuz": (11, 8, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e5m2fnuz": (13, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "float6_e2m3fn": (15, 6, 1),
    "float6_e3m2fn": (16, 6, 1),
    "float4_e2m1fn": (17, 4, 1),
    "float4_e2m1fn_x2": (17, 4, 2),
}
_NAMES = {(6, 8, 1): "bool"} | {dtype: name for name, dtype in NARROW_FLOATS.items()}


def dtype_name(array: _core.Array) -> str:
    return name_of_dtype(array.dtype)


def name_of_dtype(dtype: DType) -> str:
    code, bits, lanes = dtype
    if dtype in _NAMES:
        return _NAMES[dtype]
    scalar = _NAMES.get((code, bits, 1)) or f"{_SIZED_TYPES.get(code, f'dlpack{code}_')}{bits}"
    return scalar if lanes == 1 else f"{scalar}x{lanes}"


def stream_handle(dev_id: int, stream: int | None) -> int:
    """The cudaStream_t that one of DLPack's numbers stands for."""
    if stream is None or stream == NO_ORDER:
        return 0
    if not isinstance(stream, int):
        raise TypeError(f"a stream is an int or None, not {type(stream).__name__}")
    if dev_id == CPU or not 0 < stream < 1 << 64:
        raise _core.ArgumentError(f"{stream} names no stream of {device_name(dev_id)} in DLPack")
    return 0 if stream in (LEGACY_STREAM, PER_THREAD_STREAM) else stream


def _dev_id_of(dl_device: tuple[int, int]) -> int:
    kind, index = dl_device
    if kind in (DL_CPU, DL_CUDA_HOST):
        return CPU
    if kind in (DL_CUDA, DL_CUDA_MANAGED) and index >= 0:
        return index
    raise BufferError(f"DLPack's device {(int(kind), index)} is neither the host nor a CUDA GPU")


def _copy(array: _core.Array, pool: _core.Pool) -> _core.Array:
    return _core.move((array,), pool, (max(array.dev_id, pool._dev_id), 0))[0]


def _check_may_copy(array: _core.Array, copy: bool | None, where: str) -> None:
    if copy is not None and not copy:
        raise BufferError(f"data on {device_name(array.dev_id)} cannot be had {where} without a copy")


class Tensor:
    """A dense array, for any library's `from_dlpack`. Its memory lasts until the last of them lets go."""

    __slots__ = ("_array",)

    def __init__(self, array: _core.Array) -> None:
        if not isinstance(array, _core.Array):
            raise TypeError("a Tensor comes from xmem.from_dlpack, xmem.flush or xmem.load")
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return self._array.strides

    @property
    def dtype(self) -> str:
        return dtype_name(self._array)

    @property
    def device(self) -> str:
        return device_name(self._array.dev_id)

    @property
    def read_only(self) -> bool:
        return self._array.read_only

    def __repr__(self) -> str:
        return f"<xmem.Tensor {self.dtype}{list(self.shape)} on {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        dev_id = self._array.dev_id
        return (DL_CPU, 0) if dev_id == CPU else (DL_CUDA, dev_id)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule whose data is ready on `stream`, as the array API standard defines it."""
        array = self._array
        dev_id = array.dev_id if dl_device is None else _dev_id_of(dl_device)
        handle = stream_handle(dev_id, stream)
        versioned = max_version is not None and max_version[0] >= DLPACK_VERSION[0]
        if dev_id != array.dev_id:
            _check_may_copy(array, copy, f"on {device_name(dev_id)}")
        if copy or dev_id != array.dev_id:
            array = _copy(array, default_pool(device_name(dev_id)))
        if array.read_only and not versioned:
            raise BufferError(
                "DLPack before 1.0 cannot mark data as read-only: give max_version, or copy=True"
            )
        return _core.to_capsule(array, (dev_id, handle), versioned, array is not self._array)


class Sparse(NamedTuple):
    """A sparse tensor: `keys` are the row-major numbers, as int64, of the elements that `values` holds."""

    shape: tuple[int, ...]
    keys: Any
    values: Any


def is_torch_tensor(kind: type) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(kind, torch.Tensor)


def span_of(shape: Iterable[int], strides: Iterable[int]) -> int:
    """The elements from an array's first to its last."""
    axes = list(zip(shape, strides, strict=True))
    return 1 + sum((length - 1) * stride for length, stride in axes) if all(n for n, _ in axes) else 0


def _check_lendable(tensor: Any) -> None:
    """PyTorch would lend memory that the tensor has lost, or bytes that are not its values."""
    if tensor.layout is sys.modules["torch"].strided and not tensor.is_nested:
        check_storage(tensor)
    if tensor.is_neg():
        raise BufferError("DLPack cannot describe a tensor that is lazily negated: call resolve_neg() first")


def check_storage(tensor: Any) -> None:
    span = span_of(tensor.shape, tensor.stride())
    needed, held = (tensor.storage_offset() + span) * tensor.element_size(), tensor.untyped_storage().nbytes()
    if span and held < needed:
        raise _core.ArgumentError(
            f"a tensor of shape {list(tensor.shape)} needs {needed} bytes, "
            f"and its storage has been shrunk to {held}"
        )


def borrow(source: Any, may_copy: bool = True) -> _core.Array:
    """An array over the memory of a DLPack producer or capsule, ready on CUDA's default stream."""
    if not hasattr(source, "__dlpack__"):
        return _core.from_capsule(source, may_copy)
    if is_torch_tensor(type(source)):
        _check_lendable(source)
    order = {} if _dev_id_of(source.__dlpack_device__()) == CPU else {"stream": LEGACY_STREAM}
    try:
        capsule = source.__dlpack__(max_version=DLPACK_VERSION, **order)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = source.__dlpack__(**order)
    return _core.from_capsule(capsule, may_copy)


def from_dlpack(source: object, /, *, device: Place | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of any DLPack producer or capsule.

    It is a copy if `copy` is true, if `device` is another device or a pool, or if the data is not aligned to
    its elements. With `copy=False` a copy is a BufferError.
    """
    array = borrow(source, may_copy=copy is None or copy)
    pool = pool_at(device_name(array.dev_id) if device is None else device)
    elsewhere = pool is device or pool._dev_id != array.dev_id
    if elsewhere:
        _check_may_copy(array, copy, f"in a pool on {pool.device}")
    return Tensor(_copy(array, pool) if copy or elsewhere else array)
