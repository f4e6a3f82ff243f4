"""Saving safetensors and npy files."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from ._checkpoint import flatten, is_array
from ._files import FilePath, suffix_of
from ._frameworks import Framework, settle
from ._known import framework_of
from ._tensor import Sparse


def _source_of(value: Any, users: set[tuple[Framework, int]]) -> object:
    """What the extension saves. The value's framework and device are added to `users`."""
    kind: type = type(value)
    framework = framework_of(kind)
    if framework:
        value = framework.values_of(value)
    if isinstance(value, Sparse):
        return tuple(value.shape), _source_of(value.keys, users), _source_of(value.values, users)
    if framework is None:
        raise TypeError(f"expected an array of PyTorch, NumPy, CuPy or xmem, not {kind.__name__}")
    users.add((framework, framework.dev_id(value)))
    return framework.lend(value)


def _named_source(name: str, value: Any, users: set[tuple[Framework, int]]) -> object:
    try:
        return _source_of(value, users)
    except (TypeError, BufferError, _core.ArgumentError, _core.UnsupportedError) as error:
        raise type(error)(f"{name!r}: {error}") from None


def _check_texts(what: str, texts: Iterable[object]) -> None:
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{what} must be text, and {text!r} is not")


def save(tensors: Mapping[str, Any] | Any, path: FilePath, metadata: Mapping[str, str] | None = None) -> None:
    """Saves a nest as safetensors, or one array as npy, from any devices.

    A nest is made of dicts, lists and tuples, with arrays, numbers, text, bytes and None as leaves.
    Tied arrays come back tied. The old file stays whole until the new one is on the disk.
    """
    users: set[tuple[Framework, int]] = set()
    if is_array(tensors):
        source = _source_of(tensors, users)
        if metadata or suffix_of(path) == ".safetensors":
            raise _core.ArgumentError(
                "a single array is saved as npy, without metadata: give a dict of arrays"
            )
        _core.save(os.fsencode(path), settle(users), (source,))
        return
    if suffix_of(path) == ".npy":
        raise _core.ArgumentError("an npy file holds a single array, and a nest was given")
    tensors, metadata = flatten(tensors, metadata)
    texts = tuple(itertools.chain.from_iterable(metadata.items()))
    _check_texts("metadata", texts)
    sources = [_named_source(name, value, users) for name, value in tensors.items()]
    _core.save(os.fsencode(path), settle(users), tuple(sources), tuple(tensors), texts)
