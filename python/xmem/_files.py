"""Loading and saving safetensors files, sharded models and npy files."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from . import _core
from ._frameworks import Framework, FrameworkName, is_installed, numpy_alike, settle
from ._known import framework_named, framework_of
from ._pool import Place, Target
from ._tensor import Sparse

FilePath: TypeAlias = str | os.PathLike[str]


class MissingFileError(_core.FileError, FileNotFoundError):
    pass


def _open(path: FilePath) -> object:
    try:
        return _core.open_file(os.fsencode(path))
    except _core.FileError as error:
        if os.access(path, os.F_OK):
            raise
        raise MissingFileError(*error.args) from None


def _suffix(path: FilePath) -> str:
    return Path(os.fsdecode(path)).suffix.lower()


def metadata(path: FilePath) -> dict[str, str]:
    """The pairs of text in a safetensors file's header."""
    return dict(_core.file_metadata(_open(path)))


def _adopt(result: Framework, loaded: list[Any]) -> list[Any]:
    dense = iter(result.adopt_all([item for item in loaded if isinstance(item, _core.Array)]))
    return [next(dense) if isinstance(item, _core.Array) else result.adopt_sparse(*item) for item in loaded]


def load(
    path: FilePath,
    device: Place = "cpu",
    *,
    names: Iterable[str] | None = None,
    framework: FrameworkName | None = None,
) -> Any:
    """Loads a safetensors file, a model's folder or its index as a dict, or an npy file as one array.

    The tensors, all or those in `names`, land on a device or in a pool. Without `framework`, those of a dict
    are PyTorch's if it is installed, and others are NumPy's or CuPy's, as in flush.
    """
    if isinstance(names, str):
        raise TypeError(f"names is a list of names: give [{names!r}]")
    target = Target.at(device)
    file = _open(path)
    listed = _core.file_names(file)
    is_npy = listed == [""] and _suffix(path) != ".safetensors" and names is None
    if framework is None and not is_npy and is_installed("torch"):
        framework = "torch"
    result = numpy_alike(target.dev_id) if framework is None else framework_named(framework, target.dev_id)

    wanted = tuple(listed if names is None else dict.fromkeys(names))
    tensors = dict(zip(wanted, _adopt(result, result.load(file, wanted, target)), strict=True))
    return tensors[""] if is_npy else tensors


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
    """Saves a mapping of arrays as safetensors, or one array as npy, from any devices.

    Tied arrays come back tied. The old file stays whole until the new one is on the disk.
    """
    users: set[tuple[Framework, int]] = set()
    if not isinstance(tensors, Mapping):
        source = _source_of(tensors, users)
        if metadata or _suffix(path) == ".safetensors":
            raise _core.ArgumentError(
                "a single array is saved as npy, without metadata: give a dict of arrays"
            )
        _core.save(os.fsencode(path), settle(users), (source,))
        return
    if _suffix(path) == ".npy":
        raise _core.ArgumentError("an npy file holds a single array, and a mapping was given")
    texts = tuple(itertools.chain.from_iterable((metadata or {}).items()))
    _check_texts("names", tensors)
    _check_texts("metadata", texts)
    sources = [_named_source(name, value, users) for name, value in tensors.items()]
    _core.save(os.fsencode(path), settle(users), tuple(sources), tuple(tensors), texts)
