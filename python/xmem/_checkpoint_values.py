"""A checkpoint's keys and plain leaves, to and from the nodes of JSON that docs/files.md describes."""

import base64
import importlib
import math
import re
import reprlib
import struct
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ._frameworks import NUMPY_DTYPES
from ._tensor import NARROW_FLOATS

MOST_DEPTH = 100  # containers within one another, the tuples of a key among them

# A dict takes quadratic time for keys of one hash, and anyone can make up such numbers.
_MOST_COLLISIONS = 1024

_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMPY_SCALARS = NUMPY_DTYPES | NARROW_FLOATS.keys()


class NestError(Exception):
    """What the format does not allow. Its catcher knows whether a caller or a file is to blame."""


def check_depth(depth: int) -> None:
    """For a container that lies within `depth` others."""
    if depth >= MOST_DEPTH:
        raise NestError(f"its depth is over the limit of {MOST_DEPTH} containers")


def check_keys(keys: Sequence[Any]) -> None:
    if len(keys) > _MOST_COLLISIONS and max(Counter(map(hash, keys)).values()) > _MOST_COLLISIONS:
        raise NestError(f"over {_MOST_COLLISIONS} keys of a dict have the same hash")
    if len(set(keys)) < len(keys):
        raise NestError("two keys of a dict are equal")


def is_unicode(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)


def numpy_dtype(name: str) -> Any:
    numpy = importlib.import_module("numpy")
    return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name) if name in NARROW_FLOATS else name)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _is_numpy_scalar(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.generic) and value.dtype.name in _NUMPY_SCALARS


def encode(value: Any, depth: int) -> Any:  # noqa: PLR0911
    """A subclass gives its base's value, whatever its own methods say."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return (
            str.__str__(value)
            if is_unicode(value)
            else ["str", _base64(str.encode(value, errors="surrogatepass"))]
        )
    if isinstance(value, int):
        number = int.__int__(value)
        return number if number.bit_length() <= 64 else ["int", f"{number:x}"]  # noqa: PLR2004
    if _is_numpy_scalar(value):
        return ["scalar", value.dtype.name, _base64(value.tobytes())]
    if isinstance(value, float):
        return float.__float__(value) if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
    if isinstance(value, complex):
        return ["complex", encode(value.real, depth), encode(value.imag, depth)]
    if isinstance(value, bytes):
        return ["bytes", _base64(value)]
    if isinstance(value, tuple):
        check_depth(depth)
        return ["tuple", *(encode(item, depth + 1) for item in value)]
    raise TypeError(f"a value of type {type(value).__qualname__} cannot be saved")


def _decode(node: list[Any], depth: int) -> Any:  # noqa: PLR0911
    match node:
        case ["str", str(text)]:
            return base64.b64decode(text, validate=True).decode(errors="surrogatepass")
        case ["int", str(digits)]:
            return int(digits, 16)
        case ["scalar", str(name), str(text)] if name in _NUMPY_SCALARS:
            data = base64.b64decode(text, validate=True)
            return importlib.import_module("numpy").frombuffer(data, numpy_dtype(name)).reshape(())[()]
        case ["float", str(bits)]:
            return struct.unpack(">d", bytes.fromhex(bits))[0]
        case ["complex", float() | ["float", _] as real, float() | ["float", _] as imaginary]:
            return complex(decode(real, depth), decode(imaginary, depth))
        case ["bytes", str(text)]:
            return base64.b64decode(text, validate=True)
        case ["tuple", *items]:
            check_depth(depth)
            return tuple(decode(item, depth + 1) for item in items)
    raise ValueError("it is of no kind that can stand there")


def decode(node: Any, depth: int) -> Any:
    if not isinstance(node, (list, dict)):
        return node
    try:
        return _decode(node, depth)  # type: ignore[arg-type]
    except (ValueError, AttributeError, struct.error) as error:
        raise NestError(f"{reprlib.repr(node)} is no value: {error}") from None
