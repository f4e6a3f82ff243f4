"""Sizes in bytes, as users write and read them."""

import math
import operator
import re
import sys
from fractions import Fraction

from . import _core

_TEXT = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([KMGT])(I?)B|B|)\s*", re.IGNORECASE | re.ASCII)
_PREFIXES = "KMGT"


def _parse(name: str, text: str) -> int:
    match = _TEXT.fullmatch(text)
    if not match:
        raise _core.ArgumentError(f'the {name} is {text!r}, and must be a size such as "8GiB" or "500 MB"')
    number, prefix, binary = match.groups()
    unit: int = (1024 if binary else 1000) ** (_PREFIXES.index(prefix.upper()) + 1) if prefix else 1
    return int(Fraction(number) * unit)


def size_of(name: str, value: int | str) -> int:
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise TypeError(
            f'the {name} is {value!r}, and must be a whole number of bytes, or text such as "8GiB"'
        )
    size = _parse(name, value) if isinstance(value, str) else operator.index(value)
    if not 0 < size <= sys.maxsize:
        raise _core.ArgumentError(
            f"the {name} is {value}, and must be a positive number of bytes below 2**63"
        )
    return size


def size_text(size: int) -> str:
    """Rounded up, so that a limit of this text is enough for the size."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    if power == 0:
        return f"{size} B"
    return f"{math.ceil(Fraction(100 * size, 1024**power)) / 100:g} {_PREFIXES[power - 1]}iB"
