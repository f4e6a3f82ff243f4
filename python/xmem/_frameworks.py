"""What xmem has to know about each library of arrays. None is imported until its arrays are asked for."""

import functools
import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

from . import _core
from ._arrays import ArrayMover
from ._devices import CPU
from ._pool import Target
from ._progress import Report
from ._tensor import NARROW_FLOATS, Sparse, Tensor, borrow, dtype_name, stream_handle
from ._ties import copy_with_ties

FrameworkName: TypeAlias = Literal["torch", "numpy", "cupy", "xmem"]

NUMPY_DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


@functools.cache
def is_installed(name: FrameworkName) -> bool:
    return importlib.util.find_spec(name) is not None


class Framework(ABC):
    name: FrameworkName

    @abstractmethod
    def dev_id(self, array: Any) -> int: ...

    @abstractmethod
    def lend(self, array: Any) -> _core.Array: ...

    @abstractmethod
    def adopt(self, array: _core.Array) -> Any:
        """An array of its own over the same memory."""

    def adopt_all(self, arrays: list[_core.Array]) -> list[Any]:
        """Those that overlap stay tied."""
        return list(map(self.adopt, arrays))

    def adopt_sparse(self, shape: tuple[int, ...], keys: _core.Array, values: _core.Array) -> Any:
        return Sparse(shape, self.adopt(keys), self.adopt(values))

    def stream(self, gpu: int) -> int:
        """Its current cudaStream_t."""
        return 0

    def reaches(self, dev_id: int) -> bool:
        return True

    def is_data(self, array: Any) -> bool:
        """Whether a flush takes this for an array, and not for some other leaf."""
        return True

    def values_of(self, array: Any) -> Any:
        """What is saved in its place: an array that can be lent, or a Sparse of two."""
        return array

    def stays(self, array: Any, target: Target, wanted: "Framework | None") -> bool:
        return not target.takes_from(self.dev_id(array)) and self.becomes(target, wanted) is self

    def becomes(self, target: Target, wanted: "Framework | None") -> "Framework":
        return wanted or self

    def flush(
        self, arrays: list[Any], target: Target, wanted: "Framework | None", keep_ties: bool
    ) -> list[Any]:
        """What each of its arrays comes back as."""
        results = list(arrays)
        places = [at for at, x in enumerate(arrays) if self.is_data(x) and not self.stays(x, target, wanted)]
        if places:
            result = self.becomes(target, wanted)
            sources = [self.lend(arrays[place]) for place in places]
            stream = settle([(result, target.dev_id), *((self, x) for x in {x.dev_id for x in sources})])
            copies = result.receive(sources, target, stream, keep_ties)
            for place, copy in zip(places, copies, strict=True):
                results[place] = result.like(arrays[place], copy)
        return results

    def receive(
        self, sources: list[_core.Array], target: Target, stream: tuple[int, int], keep_ties: bool
    ) -> list[Any]:
        """Copies of other arrays, as its own."""
        mover = ArrayMover(target.pool, stream)
        copies = copy_with_ties(mover, sources) if keep_ties else mover.copy(sources)
        return list(map(self.adopt, copies))

    def like(self, source: Any, copy: Any) -> Any:
        """The copy, with whatever it could not learn from an array of the extension's."""
        return copy

    def load(
        self, file: object, names: tuple[str, ...], target: Target, reread: bool, report: Report | None
    ) -> list[Any]:
        """What `_core.load` gives, in memory that it can adopt."""
        return _core.load(file, names, target.pool, settle([(self, target.dev_id)]), reread, report)


class Xmem(Framework):
    name = "xmem"

    def dev_id(self, array: Any) -> int:
        return self.lend(array).dev_id

    def lend(self, array: Tensor) -> _core.Array:
        return array._array

    def adopt(self, array: _core.Array) -> Any:
        return Tensor(array)


class _NumPyAlike(Framework):
    @functools.cached_property
    def module(self) -> Any:
        return importlib.import_module(self.name)

    def owns(self, kind: type) -> bool:
        return sys.modules.get(self.name) is not None and issubclass(kind, self.module.ndarray)

    def becomes(self, target: Target, wanted: Framework | None) -> Framework:
        return wanted or numpy_alike(target.dev_id)

    def _borrow(self, array: Any) -> _core.Array:
        return borrow(array)

    def lend(self, array: Any) -> _core.Array:
        if hasattr(array, "mask"):
            raise TypeError("a masked array would lose its mask: give its data and its mask")
        try:
            return self._borrow(array)
        except BufferError:  # DLPack or xmem cannot describe its dtype, its strides or its byte order
            pass
        if array.dtype.name in NARROW_FLOATS:
            bits = self.lend(array.view(f"{array.dtype.byteorder}u{array.itemsize}"))
            return bits.view(0, NARROW_FLOATS[array.dtype.name], bits.shape, bits.strides)
        try:
            return borrow(array.astype(array.dtype.newbyteorder("="), order="K"))
        except BufferError as error:
            raise TypeError(f"an array of {array.dtype} cannot be handed to xmem: {error}") from None

    def adopt(self, array: _core.Array) -> Any:
        """An array of a dtype that NumPy lacks stays an xmem.Tensor."""
        return self._view(array) if dtype_name(array) in NUMPY_DTYPES else Tensor(array)

    def like(self, source: Any, copy: Any) -> Any:
        """One that came with a dtype of ml_dtypes' gets it again."""
        if not isinstance(copy, Tensor) or isinstance(source, Tensor):
            return copy
        bits = copy._array.view(0, (1, 8 * source.itemsize, 1), copy.shape, copy.strides)
        return self._view(bits).view(source.dtype.newbyteorder("="))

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

    def dev_id(self, array: Any) -> int:
        return CPU

    def is_data(self, array: Any) -> bool:
        return array.dtype.kind not in "OSTU"

    def _borrow(self, array: Any) -> _core.Array:
        """NumPy before 2.1 lends no read-only array, and a copy would lose its ties. xmem only reads it."""
        if not array.flags.writeable and array.dtype.kind in "biufc":
            interface = array.__array_interface__
            interface["data"] = interface["data"][0], False
            array = self.module.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
        return borrow(array)

    def _view(self, array: _core.Array) -> Any:
        numpy = self.module
        dtype = numpy.dtype(dtype_name(array))
        return numpy.empty(array.shape, dtype) if 0 in array.shape else numpy.asarray(_HostLoan(array, dtype))

    def reaches(self, dev_id: int) -> bool:
        return dev_id == CPU


class CuPy(_NumPyAlike):
    name = "cupy"

    def dev_id(self, array: Any) -> int:
        return int(array.device.id)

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
    return framework if is_installed(framework.name) else XMEM


def settle(users: Iterable[tuple[Framework, int]]) -> tuple[int, int]:
    """Waits for the frameworks' current streams on the given devices. Returns the first, for xmem to work on.

    The host's threads read the sources, and one of those streams may still be writing to pinned memory.
    """
    streams = dict.fromkeys((gpu, framework.stream(gpu)) for framework, gpu in users if gpu != CPU)
    for stream in streams:
        _core.finish(stream)
    return next(iter(streams), (CPU, 0))
