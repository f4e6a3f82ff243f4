"""DLPack, against NumPy and against structs that are laid out here."""

import ctypes
import weakref
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np
import pytest

import xmem

READ_ONLY, IS_COPIED = 1, 2


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    NAME = b"dltensor"
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", c_void_p))


class Versioned(ctypes.Structure):
    NAME = b"dltensor_versioned"
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

VALUES = np.arange(8, dtype=np.int32)
SHAPE = (c_int64 * 2)(2, 3)


def bare_struct(kind: type[Legacy | Versioned]) -> Any:
    """It has a byte offset, NULL strides and a NULL deleter."""
    tensor = DLTensor(VALUES.ctypes.data, (1, 0), 2, 0, 32, 1, SHAPE, None, 8)
    return Versioned(major=1, tensor=tensor) if kind is Versioned else Legacy(tensor)


def capsule_of(struct: Any) -> Any:
    return new_capsule(ctypes.addressof(struct), struct.NAME, None)


def flags_of(capsule: object) -> int:
    return int(Versioned.from_address(capsule_pointer(capsule, Versioned.NAME)).flags)


@pytest.mark.parametrize("kind", [Legacy, Versioned])
def test_a_byte_offset_without_strides_or_a_deleter(kind: type[Legacy | Versioned]) -> None:
    struct = bare_struct(kind)
    capsule = capsule_of(struct)
    tensor = xmem.from_dlpack(capsule)
    assert (tensor.dtype, tensor.shape, tensor.strides, tensor.device) == ("int32", (2, 3), (3, 1), "cpu")
    assert np.from_dlpack(tensor).tolist() == [[2, 3, 4], [5, 6, 7]]
    assert np.from_dlpack(xmem.flush(tensor, xmem.Pool())).tolist() == [[2, 3, 4], [5, 6, 7]]
    with pytest.raises(TypeError, match="unused"):
        xmem.from_dlpack(capsule)
    del tensor  # before the struct


@pytest.mark.parametrize(
    ("field", "value", "cause"), [("major", 2, "DLPack 2"), ("bits", 24, "24 bits"), ("ndim", 33, "33")]
)
def test_a_refused_capsule_stays_unused(field: str, value: int, cause: str) -> None:
    struct = bare_struct(Versioned)
    setattr(struct if field == "major" else struct.tensor, field, value)
    capsule = capsule_of(struct)
    with pytest.raises(BufferError, match=cause):
        xmem.from_dlpack(capsule)
    assert flags_of(capsule) == 0


def test_memory_is_shared_and_lasts_until_the_last_user_lets_go() -> None:
    source = np.arange(12.0).reshape(3, 4)[1:, ::2]
    alive = weakref.ref(source)
    result = np.from_dlpack(xmem.from_dlpack(source))
    assert (result.ctypes.data, result.strides) == (source.ctypes.data, source.strides)
    del source
    assert alive() is not None
    del result
    assert alive() is None


@pytest.mark.parametrize("version", [None, (0, 8), (1, 0), (2, 0)])
def test_an_unused_capsule_gives_its_memory_back(version: tuple[int, int] | None) -> None:
    pool = xmem.Pool()
    capsule = xmem.flush(xmem.from_dlpack(VALUES), pool).__dlpack__(max_version=version)
    assert capsule_pointer(capsule, Versioned.NAME if version and version[0] else Legacy.NAME)
    assert pool.live_blocks == 1
    del capsule
    assert pool.live_blocks == 0


def test_a_producer_from_before_the_versions() -> None:
    class Old:
        def __dlpack_device__(self) -> tuple[int, int]:
            return 1, 0

        def __dlpack__(self, stream: None = None) -> Any:
            return VALUES.__dlpack__()

    assert np.shares_memory(np.from_dlpack(xmem.from_dlpack(Old())), VALUES)


def test_read_only_data_stays_so_unless_it_is_copied() -> None:
    struct = bare_struct(Versioned)
    struct.flags = READ_ONLY
    tensor = xmem.from_dlpack(capsule_of(struct))
    assert tensor.read_only
    assert flags_of(tensor.__dlpack__(max_version=(1, 0))) == READ_ONLY
    assert flags_of(tensor.__dlpack__(max_version=(1, 0), copy=True)) == IS_COPIED
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert not xmem.from_dlpack(tensor.__dlpack__(copy=True)).read_only
    del tensor  # before the struct


@pytest.mark.parametrize("copy", [None, False, True])
def test_a_copy_is_made_only_when_asked_for(copy: bool | None) -> None:
    tensor = xmem.from_dlpack(VALUES)
    for result in (
        xmem.from_dlpack(VALUES, device="cpu", copy=copy),
        xmem.from_dlpack(tensor.__dlpack__(dl_device=(1, 0), copy=copy)),
    ):
        assert np.from_dlpack(result).tolist() == VALUES.tolist()
        assert np.shares_memory(np.from_dlpack(result), VALUES) == (not copy)


def test_requests_that_cannot_be_met() -> None:
    tensor = xmem.from_dlpack(VALUES)
    with pytest.raises(BufferError, match="without a copy"):
        tensor.__dlpack__(dl_device=(2, 0), copy=False)
    with pytest.raises(BufferError, match="without a copy"):
        xmem.from_dlpack(VALUES, device=xmem.Pool(), copy=False)
    with pytest.raises(BufferError, match="without a copy"):
        xmem.from_dlpack(np.zeros(17, np.uint8)[1:].view(np.int64), copy=False)
    with pytest.raises(BufferError, match="neither"):
        tensor.__dlpack__(dl_device=(8, 0))
    with pytest.raises(ValueError, match="no stream of cpu"):
        tensor.__dlpack__(stream=5)
    with pytest.raises(BufferError, match="negative"):
        xmem.from_dlpack(VALUES[::-1])
    with pytest.raises(TypeError, match="capsule"):
        xmem.from_dlpack([1, 2])


@pytest.mark.skipif(xmem.gpu_count() == 0, reason="there is no GPU")
@pytest.mark.parametrize("stream", [None, -1, 1, 2])
def test_dl_device_crosses_the_bus(stream: int | None) -> None:
    on_gpu = xmem.from_dlpack(xmem.from_dlpack(VALUES).__dlpack__(dl_device=(2, 0), stream=stream))
    assert on_gpu.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(xmem.from_dlpack(on_gpu.__dlpack__(dl_device=(1, 0)))).tolist() == VALUES.tolist()
