"""What xmem has to know about each library of arrays. None is imported until its arrays are asked for."""

import functools
import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from . import _core
from ._devices import CPU
from ._tensor import Sparse, Tensor, borrow, dtype_name, stream_handle

FrameworkName: TypeAlias = Literal["torch", "numpy", "cupy", "xmem"]

NUMPY_DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


class Framework(ABC):
    """Its methods take whole lists, so that what they do for each array can stay out of the interpreter."""

    name: FrameworkName

    @functools.cached_property
    def module(self) -> Any:
        return importlib.import_module(self.name)

    @functools.cached_property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.name) is not None

    @abstractmethod
    def owns(self, kind: type) -> bool:
        """Whether this is one of its classes of arrays."""

    @abstractmethod
    def dev_ids(self, arrays: list[Any]) -> list[int]: ...

    @abstractmethod
    def lend(self, arrays: list[Any]) -> list[Any]:
        """Sources for the extension, in which the arrays' bytes lie."""

    @abstractmethod
    def adopt(self, arrays: list[_core.Array]) -> list[Any]:
        """Arrays of its own over the same memory, which lies on one device."""

    def adopt_sparse(self, shape: tuple[int, ...], keys: _core.Array, values: _core.Array) -> Any:
        return Sparse(shape, *self.adopt([keys, values]))

    def stream(self, gpu: int) -> int:
        """Its current cudaStream_t."""
        return 0

    def reaches(self, dev_id: int) -> bool:
        return True


class Xmem(Framework):
    name = "xmem"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, Tensor)

    def dev_ids(self, arrays: list[Any]) -> list[int]:
        return [tensor._array.dev_id for tensor in arrays]

    def lend(self, arrays: list[Any]) -> list[Any]:
        return [tensor._array for tensor in arrays]

    def adopt(self, arrays: list[_core.Array]) -> list[Any]:
        return list(map(Tensor, arrays))


class _NumPyAlike(Framework):
    def owns(self, kind: type) -> bool:
        return sys.modules.get(self.name) is not None and issubclass(kind, self.module.ndarray)

    def lend(self, arrays: list[Any]) -> list[Any]:
        return list(map(self._lend_one, arrays))

    def _lend_one(self, array: Any) -> _core.Array:
        if hasattr(array, "mask"):
            raise TypeError("a masked array would lose its mask: give its data and its mask")
        try:
            return borrow(array)
        except BufferError:  # DLPack or xmem cannot describe its strides or its byte order
            pass
        try:
            return borrow(array.astype(array.dtype.newbyteorder("="), order="C"))
        except BufferError as error:
            raise TypeError(f"an array of {array.dtype} cannot be handed to xmem: {error}") from None

    def adopt(self, arrays: list[_core.Array]) -> list[Any]:
        """An array of a dtype that NumPy lacks stays an xmem.Tensor."""
        return [self._view(x) if dtype_name(x) in NUMPY_DTYPES else Tensor(x) for x in arrays]

    @abstractmethod
    def _view(self, array: _core.Array) -> Any: ...


class _HostLoan:
    """It stands in for DLPack, through which NumPy before 2.2.5 makes only read-only arrays."""

    def __init__(self, array: _core.Array, dtype: Any) -> None:
        self._capsule = _core.to_capsule(array, (CPU, 0), True, False)
        shape, strides = array.shape, array.strides
        repeats = 0 in strides and any(n > 1 and not step for n, step in zip(shape, strides, strict=True))
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address, array.read_only or repeats),
            "typestr": dtype.str,
            "shape": shape,
            "strides": tuple(stride * dtype.itemsize for stride in strides),
        }


class NumPy(_NumPyAlike):
    name = "numpy"

    def dev_ids(self, arrays: list[Any]) -> list[int]:
        return [CPU] * len(arrays)

    def _view(self, array: _core.Array) -> Any:
        numpy = self.module
        dtype = numpy.dtype(dtype_name(array))
        return numpy.empty(array.shape, dtype) if 0 in array.shape else numpy.asarray(_HostLoan(array, dtype))

    def reaches(self, dev_id: int) -> bool:
        return dev_id == CPU


class CuPy(_NumPyAlike):
    name = "cupy"

    def dev_ids(self, arrays: list[Any]) -> list[int]:
        return [array.device.id for array in arrays]

    def _view(self, array: _core.Array) -> Any:
        with self.module.cuda.Device(array.dev_id):
            return self.module.from_dlpack(Tensor(array))

    def stream(self, gpu: int) -> int:
        return stream_handle(gpu, self.module.cuda.get_current_stream(gpu).ptr or None)

    def reaches(self, dev_id: int) -> bool:
        return dev_id != CPU


XMEM, NUMPY, CUPY = Xmem(), NumPy(), CuPy()


def numpy_alike(dev_id: int) -> Framework:
    """NumPy on the host and CuPy on a GPU, if they are installed."""
    framework = NUMPY if dev_id == CPU else CUPY
    return framework if framework.installed else XMEM


def settle(users: Iterable[tuple[Framework, int]]) -> tuple[int, int]:
    """Waits for the frameworks' current streams on the given devices. Returns the first, for xmem to work on.

    The host's threads read the sources, and one of those streams may still be writing to pinned memory.
    """
    streams = dict.fromkeys((gpu, framework.stream(gpu)) for framework, gpu in users if gpu != CPU)
    for stream in streams:
        _core.finish(stream)
    return next(iter(streams), (CPU, 0))
