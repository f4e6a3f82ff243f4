"""xmem/file.h through ctypes."""

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from xmem_ctypes import Shape, Tensor, XmemError, call, library, make


class Entry(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("dtype", ctypes.c_uint32),
        ("shape", Shape),
        ("bytes", ctypes.c_size_t),
        ("sparse", ctypes.c_bool),
        ("missing", ctypes.c_bool),
        ("tied_to", ctypes.c_char_p),
    )


def texts(strings: Iterable[str]) -> ctypes.Array[ctypes.c_char_p]:
    """With a NULL after them."""
    encoded = [string.encode() for string in strings]
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


@contextmanager
def opened(path: Path) -> Iterator[ctypes.c_void_p]:
    file = make("xm_file_open", str(path))
    try:
        yield file
    finally:
        library.xm_file_close(file)


def name_at(file: ctypes.c_void_p, index: int) -> str:
    entry = Entry()
    if library.xm_file_entry(file, ctypes.c_size_t(index), ctypes.byref(entry)) != 0:
        raise XmemError
    return str(entry.name.decode())


def load(path: Path, pool: ctypes.c_void_p, names: Sequence[str] | None = None) -> dict[str, Tensor]:
    with opened(path) as file:
        wanted = names or [name_at(file, index) for index in range(library.xm_file_count(file))]
        tensors = (Tensor * len(wanted))()
        call("xm_file_load", file, names and texts(names), len(wanted), pool, tensors)
    return dict(zip(wanted, tensors, strict=True))


def save(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    pairs = metadata and texts(text for pair in metadata.items() for text in pair)
    call("xm_save_safetensors", str(path), texts(tensors), list(tensors.values()), len(tensors), pairs)
