"""Saving safetensors and npy files."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple, overload

from . import _core
from ._checkpoint import flatten, is_array
from ._files import FilePath, suffix_of
from ._frameworks import Framework, settle
from ._future import SaveFuture
from ._known import framework_of
from ._progress import Progress, reporting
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


class _Contents(NamedTuple):
    """What the extension saves. Without names it is one array."""

    stream: tuple[int, int]
    sources: tuple[object, ...]
    names: tuple[str, ...] | None = None
    metadata: tuple[str, ...] = ()


def _contents_of(data: Any, path: FilePath, metadata: Mapping[str, str] | None) -> _Contents:
    users: set[tuple[Framework, int]] = set()
    if is_array(data):
        source = _source_of(data, users)
        if metadata or suffix_of(path) == ".safetensors":
            raise _core.ArgumentError(
                "a single array is saved as npy, without metadata: give a dict of arrays"
            )
        return _Contents(settle(users), (source,))
    if suffix_of(path) == ".npy":
        raise _core.ArgumentError("an npy file holds a single array, and a nest was given")
    arrays, metadata = flatten(data, metadata)
    texts = tuple(itertools.chain.from_iterable(metadata.items()))
    _check_texts("metadata", texts)
    sources = tuple(_named_source(name, value, users) for name, value in arrays.items())
    return _Contents(settle(users), sources, tuple(arrays), texts)


@overload
def save(
    tensors: Any,
    path: FilePath,
    metadata: Mapping[str, str] | None = ...,
    *,
    wait: Literal[True] = ...,
    progress: Progress = ...,
) -> None: ...
@overload
def save(
    tensors: Any,
    path: FilePath,
    metadata: Mapping[str, str] | None = ...,
    *,
    wait: Literal[False],
    progress: Progress = ...,
) -> Future[None]: ...
@overload
def save(
    tensors: Any,
    path: FilePath,
    metadata: Mapping[str, str] | None = ...,
    *,
    wait: bool,
    progress: Progress = ...,
) -> Future[None] | None: ...
def save(
    tensors: Any,
    path: FilePath,
    metadata: Mapping[str, str] | None = None,
    *,
    wait: bool = True,
    progress: Progress = None,
) -> Future[None] | None:
    """Saves a nest as safetensors, or one array as npy, from any devices.

    A nest is made of dicts, lists and tuples, with arrays, numbers, text, bytes and None as leaves.
    Tied arrays come back tied. The old file stays whole until the new one is on the disk, and saves to one
    file land in order. `progress` is True for a line on stderr, or takes the bytes done and their total.

    With `wait=False` it returns a future as soon as the present values are safe from later writes, and
    `progress` is called on another thread. The process does not exit before the file is written.
    """
    with contextlib.ExitStack() as stack:
        report = stack.enter_context(reporting(progress, "Saving"))
        contents = _contents_of(tensors, path, metadata)
        if wait:
            _core.save(os.fsencode(path), *contents, report)
            return None
        return SaveFuture(_core.begin_save(os.fsencode(path), *contents, None), report, stack.pop_all())


def trim_saves() -> None:
    """Gives back the pinned memory that saves in the background keep for the next one, if it is idle."""
    _core.trim_saves()
