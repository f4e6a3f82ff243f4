"""Loading safetensors files, sharded models and npy files."""

import contextlib
import importlib
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._checkpoint import NEST_KEY
from ._checkpoint_reader import Reader
from ._checkpoint_values import NestError, numpy_dtype
from ._devices import CPU
from ._frameworks import NUMPY, Framework, FrameworkName, is_installed, numpy_alike
from ._known import framework_named
from ._pool import Place, Target
from ._progress import Progress, Report, reporting
from ._tensor import Tensor

FilePath: TypeAlias = str | os.PathLike[str]


class MissingFileError(_core.FileError, FileNotFoundError):
    pass


def open_file(path: FilePath) -> object:
    try:
        return _core.open_file(os.fsencode(path))
    except _core.FileError as error:
        if os.access(path, os.F_OK):
            raise
        raise MissingFileError(*error.args) from None


def suffix_of(path: FilePath) -> str:
    return Path(os.fsdecode(path)).suffix.lower()


def metadata(path: FilePath) -> dict[str, str]:
    """The pairs of text in a safetensors file's header, but for xmem's own."""
    return {key: text for key, text in _core.file_metadata(open_file(path)) if key != NEST_KEY}


def _adopt(result: Framework, loaded: list[Any]) -> list[Any]:
    dense = iter(result.adopt_all([item for item in loaded if isinstance(item, _core.Array)]))
    return [next(dense) if isinstance(item, _core.Array) else result.adopt_sparse(*item) for item in loaded]


def _with_narrow_float(array: Any) -> Any:
    """A NumPy array that had a dtype of ml_dtypes' gets it again, where that is installed."""
    if isinstance(array, Tensor):
        with contextlib.suppress(ImportError, AttributeError, TypeError):
            return NUMPY.like(NUMPY.module.empty(0, numpy_dtype(array.dtype)), array)
    return array


class _Load(NamedTuple):
    file: object
    target: Target
    framework: FrameworkName | None
    reread: bool
    report: Report | None

    def _destination(self, tag: str | None) -> tuple[Target, Framework]:
        """For an array that a nest has under this tag, or without one for an array of a flat dict."""
        on_host = tag == "host" or (tag == "numpy" and self.framework is None)
        target = Target.at("cpu") if on_host and self.target.dev_id != CPU else self.target
        name = self.framework
        if name is None and tag in (None, "torch", "host") and is_installed("torch"):
            name = "torch"
        if name is None and tag == "xmem":
            name = "xmem"
        if name is None or (name == "cupy" and on_host):
            return target, numpy_alike(target.dev_id)
        return target, framework_named(name, target.dev_id)

    def _offloaded(self, tags: Mapping[str, str | None]) -> dict[str, Any]:
        """What cannot spill in an offloaded model's pool lands on its device."""
        pool, module = self.target.pool, importlib.import_module("._filling.offloaded", __package__)
        names = [x for x, tag in tags.items() if tag != "host" and self._destination(tag)[1].name == "torch"]
        joined: dict[str, Any] = module.load(self.file, names, pool, self.reread, self.report)
        beside = self._replace(target=Target.at(pool.device), reread=False, report=None)
        arrays = joined | beside.arrays({name: tag for name, tag in tags.items() if name not in joined})
        return {name: arrays[name] for name in tags}

    def arrays(self, tags: Mapping[str, str | None]) -> dict[str, Any]:
        """Those of one target are loaded in one call, which keeps their ties."""
        if self.target.pool._is_offloading and self.framework in (None, "torch"):
            return self._offloaded(tags)
        destinations = {tag: self._destination(tag) for tag in dict.fromkeys(tags.values())}
        groups: dict[Target, dict[Framework, list[str]]] = {}
        for name, tag in tags.items():
            target, result = destinations[tag]
            groups.setdefault(target, {}).setdefault(result, []).append(name)
        arrays: dict[str, Any] = {}
        for target, results in groups.items():
            wanted = tuple(itertools.chain(*results.values()))
            loader = min(results, key=lambda result: result.name != "torch")  # PyTorch brings its own memory
            options = (self.reread, self.report) if target is self.target else (False, None)
            loaded = iter(loader.load(self.file, wanted, target, *options))
            for result, names in results.items():
                arrays.update(
                    zip(names, _adopt(result, list(itertools.islice(loaded, len(names)))), strict=True)
                )
        if self.framework is None:
            arrays |= {name: _with_narrow_float(arrays[name]) for name, tag in tags.items() if tag == "numpy"}
        return arrays


def load(  # noqa: PLR0913
    path: FilePath,
    device: Place = "cpu",
    *,
    names: Iterable[str] | None = None,
    framework: FrameworkName | None = None,
    reread: bool = False,
    progress: Progress = None,
) -> Any:
    """Loads the nest that was saved, any other safetensors file, a model's folder or its index as a dict, or
    an npy file as one array.

    The tensors land on a device or in a pool. A nest's NumPy arrays stay on the host, and so do PyTorch's
    generator states and step counts that were there. `names` picks tensors, or keys of a nest's top level,
    for a dict. Without `framework`, a nest's arrays are of the kinds that were saved, those of a flat dict
    are PyTorch's if it is installed, and others are NumPy's or CuPy's, as in flush. In the pool of an
    offloaded model, PyTorch's tensors spill as the model's do.

    With `reread`, a pool that spills to a disk keeps no copy there of what is never written: it reads the
    file again. `progress` is called with the bytes done and their total, or is True for a line on stderr.
    """
    if isinstance(names, str):
        raise TypeError(f"names is a list of names: give [{names!r}]")
    target = Target.at(device)
    file = open_file(path)
    if framework is not None:
        framework_named(framework, target.dev_id)
    picked = None if names is None else tuple(dict.fromkeys(names))
    with reporting(progress, "Loading") as report:
        loading = _Load(file, target, framework, reread, report)
        if (nest := dict(_core.file_metadata(file)).get(NEST_KEY)) is not None:
            try:
                reader = Reader(file, nest, picked)
                return reader.build(loading.arrays(reader.wanted))
            except NestError as error:
                raise _core.FileError(f'{os.fsdecode(path)}: the metadata "{NEST_KEY}": {error}') from None
        listed = [name for name, *_ in _core.file_entries(file)]
        if listed == [""] and suffix_of(path) != ".safetensors" and picked is None:
            return loading._replace(framework=framework or numpy_alike(target.dev_id).name).arrays(
                {"": None}
            )[""]
        return loading.arrays(dict.fromkeys(listed if picked is None else picked))
