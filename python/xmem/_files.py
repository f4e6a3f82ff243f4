"""Loading safetensors files, sharded models and npy files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from . import _core
from ._frameworks import Framework, FrameworkName, is_installed, numpy_alike
from ._known import framework_named
from ._pool import Place, Target
from ._progress import Progress, reporting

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


def suffix_of(path: FilePath) -> str:
    return Path(os.fsdecode(path)).suffix.lower()


def metadata(path: FilePath) -> dict[str, str]:
    """The pairs of text in a safetensors file's header."""
    return dict(_core.file_metadata(_open(path)))


def _adopt(result: Framework, loaded: list[Any]) -> list[Any]:
    dense = iter(result.adopt_all([item for item in loaded if isinstance(item, _core.Array)]))
    return [next(dense) if isinstance(item, _core.Array) else result.adopt_sparse(*item) for item in loaded]


def load(  # noqa: PLR0913
    path: FilePath,
    device: Place = "cpu",
    *,
    names: Iterable[str] | None = None,
    framework: FrameworkName | None = None,
    reread: bool = False,
    progress: Progress = None,
) -> Any:
    """Loads a safetensors file, a model's folder or its index as a dict, or an npy file as one array.

    The tensors, all or those in `names`, land on a device or in a pool. Without `framework`, those of a dict
    are PyTorch's if it is installed, and others are NumPy's or CuPy's, as in flush.

    With `reread`, a pool that spills to a disk keeps no copy there of what is never written: it reads the
    file again. `progress` is called with the bytes done and their total, or is True for a line on stderr.
    """
    if isinstance(names, str):
        raise TypeError(f"names is a list of names: give [{names!r}]")
    target = Target.at(device)
    file = _open(path)
    listed = _core.file_names(file)
    is_npy = listed == [""] and suffix_of(path) != ".safetensors" and names is None
    if framework is None and not is_npy and is_installed("torch"):
        framework = "torch"
    result = numpy_alike(target.dev_id) if framework is None else framework_named(framework, target.dev_id)

    wanted = tuple(listed if names is None else dict.fromkeys(names))
    with reporting(progress, "Loading") as report:
        loaded = result.load(file, wanted, target, reread, report)
    tensors = dict(zip(wanted, _adopt(result, loaded), strict=True))
    return tensors[""] if is_npy else tensors
