"""xmem for the checks against NumPy: the library that XMEM_LIBRARY names, through ctypes.

def test_sums(device: Device) -> None:
    a, a_values = device.random((2, 3), np.float32)
    assert_close(make("xm_add", a, a), 2 * widen(a_values))
"""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

CPU = -1
MAX_RANK = 32

# The dtypes that NumPy has too, with their numbers in xmem/dtype.h.
CODES = {
    np.dtype(name): code
    for name, code in zip(
        ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"],
        [*range(1, 10), 12, *range(14, 18)],
        strict=True,
    )
}
DTYPES = {code: dtype for dtype, code in CODES.items()}

library = ctypes.CDLL(os.environ.get("XMEM_LIBRARY", "build/libxmem.so"))
library.xm_last_error.restype = ctypes.c_char_p
library.xm_scope_begin.restype = ctypes.c_size_t

Status = IntEnum("Status", "OK ARGUMENT SHAPE NO_MEMORY DEVICE IN_USE FILE NUMERIC UNSUPPORTED", start=0)


class XmemError(Exception):
    """The calling thread's latest failure."""

    def __init__(self) -> None:
        super().__init__(library.xm_last_error().decode())
        self.status = Status(library.xm_last_status())


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int), ("dim", ctypes.c_int64 * MAX_RANK))


library.xm_shape.restype = Shape


class Tensor(ctypes.c_void_p):
    """A handle, which lasts as long as the test's scope."""

    @property
    def shape(self) -> tuple[int, ...]:
        shape = library.xm_shape(self)
        return tuple(shape.dim[: shape.rank])

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[library.xm_dtype(self)]

    def numpy(self) -> Array:
        values = np.empty(self.shape, self.dtype)
        call("xm_read", self, values, values.nbytes)
        return values


class Csr(ctypes.Structure):
    _fields_ = (("row_starts", Tensor), ("columns", Tensor), ("values", Tensor))


def axis_set(axes: Sequence[int], keep: bool = False) -> int:
    """As XM_AXIS and XM_KEEP_AXES make it, as a signed number."""
    return sum(1 << (axis + 28) for axis in axes) - (keep << 63)


def to_c(argument: object) -> object:
    """A tuple is an XShape, a list holds tensors, and an array stands for its address. Integers travel in
    64 bits, which serves a narrower parameter too, and floats as doubles."""
    if isinstance(argument, tuple):
        return Shape(len(argument), argument)
    if isinstance(argument, list):
        return (Tensor * len(argument))(*argument)
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    if isinstance(argument, int | np.integer):
        return ctypes.c_int64(int(argument))
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    return argument.encode() if isinstance(argument, str) else argument


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns an XStatus."""
    if library[name](*map(to_c, arguments)) != Status.OK:
        raise XmemError


def make(name: str, *arguments: object) -> Tensor:
    """Calls a function that returns a tensor."""
    function = library[name]
    function.restype = Tensor
    tensor: Tensor = function(*map(to_c, arguments))
    if not tensor:
        raise XmemError
    return tensor


@dataclass
class Device:
    """Where a test makes its tensors, and the random numbers that it makes them from."""

    id: int
    rng: np.random.Generator

    @property
    def pool(self) -> ctypes.c_void_p:
        library.xm_pool.restype = ctypes.c_void_p
        return ctypes.c_void_p(library.xm_pool(self.id))

    def tensor(self, values: ArrayLike) -> Tensor:
        """A row-major copy."""
        array = np.asarray(values, order="C")
        return make("xm_from_host", self.pool, CODES[array.dtype], array.shape, array)

    def view(self, values: ArrayLike) -> Tensor:
        """A copy inside a larger tensor of noise, with its axes in a random order and some strided."""
        array = np.asarray(values)
        order = self.rng.permutation(array.ndim)
        stored = array.transpose(order)
        cuts = [slice(0, length, 1) for length in stored.shape]
        for axis in self.rng.permutation(array.ndim)[: self.rng.integers(4)]:
            start, step = int(self.rng.integers(0, 2)), int(self.rng.integers(1, 3))
            cuts[axis] = slice(start, start + step * stored.shape[axis], step)
        whole = self.values([cut.stop for cut in cuts], array.dtype)
        whole[tuple(cuts)] = stored
        tensor = self.tensor(whole)
        for axis, cut in enumerate(cuts):
            tensor = make("xm_slice", tensor, axis, cut.start, cut.stop, cut.step)
        return make("xm_permute", tensor, array.ndim, np.argsort(order).astype(np.intc))

    def shape(self, rank: int, longest: int = 5) -> tuple[int, ...]:
        """About one axis in twenty is empty."""
        lengths = self.rng.integers(1, longest + 1, rank) * (self.rng.integers(20, size=rank) > 0)
        return tuple(map(int, lengths))

    def values(self, shape: Sequence[int], dtype: DTypeLike, special: bool = False) -> Array:
        """Normal floats, or integers of the whole range. `special` mixes in NaN and both infinities."""
        dtype = np.dtype(dtype)
        if dtype.kind in "biu":
            bits = self.rng.integers(2 if dtype.kind == "b" else 2**64, size=shape, dtype=np.uint64)
            return np.array(bits).astype(dtype)
        real, imaginary = self.rng.standard_normal((2, *shape))
        values = np.array(real + 1j * imaginary if dtype.kind == "c" else real, dtype)
        if special and values.size > 0:
            values.flat[self.rng.integers(values.size, size=3)] = [np.nan, np.inf, -np.inf]
        return values

    def random(self, shape: Sequence[int], dtype: DTypeLike, special: bool = False) -> tuple[Tensor, Array]:
        """A random view of random values, and those values."""
        values = self.values(shape, dtype, special)
        return self.view(values), values


def widen(values: Array) -> Array:
    """As float64 or complex128, in which the references are computed."""
    return values.astype(np.result_type(values, np.float64))


def assert_same(tensor: Tensor, expected: ArrayLike) -> None:
    """The same shape, dtype and values, with NaN equal to NaN."""
    np.testing.assert_array_equal(tensor.numpy(), np.asarray(expected), strict=True)


def assert_close(tensor: Tensor, expected: ArrayLike, roundings: float = 16) -> None:
    """The same shape, and values within so many of the dtype's epsilons of the greatest finite one, or 1."""
    reference = np.asarray(expected)
    assert tensor.shape == reference.shape
    scale = np.abs(reference[np.isfinite(reference)]).max(initial=1)
    tolerance = roundings * float(np.finfo(tensor.dtype).eps) * scale
    np.testing.assert_allclose(widen(tensor.numpy()), reference, rtol=0, atol=tolerance)
