"""A nest as the named arrays and the text that safetensors holds. docs/files.md has the format."""

import array
import json
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

from . import _core
from ._checkpoint_values import NestError, check_depth, check_keys, decode, encode, is_unicode
from ._known import framework_of
from ._pool import default_pool
from ._tensor import Sparse, Tensor

NEST_KEY = "xmem.nest"
VERSION = 1

# Beyond these, things are packed into tensors, since a header is limited and slow to parse.
_MOST_ITEMS = 4096  # of bytes, or of a list of numbers
_MOST_TEXT_BYTES = 16 << 20  # of the whole tree

# By the names in a file: their types, and their codes in the module `array`.
PACKED_NUMBERS = {"int64": (int, "q"), "float64": (float, "d")}

_GENERATOR_STATES = {(5056,), (16,)}  # the shapes of PyTorch's, for the host and for CUDA
_MOST_LABEL = 200  # characters that a key gives to a name or a message


def is_array(value: Any) -> bool:
    return isinstance(value, Sparse) or framework_of(type(value)) is not None


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and is_unicode(key) and "\0" not in key and key != "__metadata__"


def _is_flat(data: Any) -> bool:
    return (
        isinstance(data, Mapping)
        and not isinstance(data, (OrderedDict, Counter))
        and all(_is_name(key) and is_array(value) for key, value in data.items())
    )


def label(key: Any, show: Any = repr) -> str:
    try:
        return str(show(key))[:_MOST_LABEL]
    except ValueError:  # Python prints no integer of thousands of digits
        return type(key).__name__


class Metadata:
    """The step in a path that leads to a state_dict's attribute."""

    def __str__(self) -> str:
        return "_metadata"


def place_of(path: list[Any]) -> str:
    return "".join(f".{step}" if isinstance(step, Metadata) else f"[{label(step)}]" for step in path)


def _belongs_on_host(tensor: Any, path: list[Any]) -> bool:
    """PyTorch refuses a generator's state on a GPU, and an optimizer does not move its step counts."""
    if not tensor.is_cpu or tensor.is_nested:
        return False
    if tensor.ndim == 0:
        return len(path) > 1 and isinstance(path[-1], str) and path[-1] == "step"
    return str(tensor.dtype) == "torch.uint8" and tensor.shape in _GENERATOR_STATES


def _packed(items: Any) -> tuple[str, "array.array[Any]"] | None:
    kinds = set(map(type, items))
    for name, (kind, code) in PACKED_NUMBERS.items():
        if kinds == {kind}:
            try:
                return name, array.array(code, items)
            except OverflowError:
                break
    return None


class _Writer:
    """After a failure, `path` leads to its place."""

    def __init__(self, data: Any) -> None:
        self.arrays: dict[str, Any] = {}
        self.path: list[Any] = []
        self._above: list[int] = []
        self._repeats: Counter[str] = Counter()
        self._top_keys = set(filter(_is_name, data)) if isinstance(data, Mapping) else set()

    def _name(self) -> str:
        """The top level's keys are kept for its own values, so each of load's `names` means one thing."""
        if len(self.path) == 1 and _is_name(self.path[0]):
            return str.__str__(self.path[0])
        stem = ".".join(label(step, str) for step in self.path) if self.path else NEST_KEY
        name = stem = stem.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
        while name in self.arrays or name in self._top_keys or not _is_name(name):
            self._repeats[stem] += 1
            name = f"{stem}~{self._repeats[stem] + 1}"
        return name

    def _store(self, value: Any) -> str:
        name = self._name()
        self.arrays[name] = value
        return name

    def store_bytes(self, data: Any) -> str:
        return self._store(Tensor(_core.from_bytes(default_pool(), data)))

    def _array(self, value: Any) -> Any:
        dense = value.values if isinstance(value, Sparse) else value
        framework = framework_of(type(dense))
        if framework is None or not framework.is_data(dense):
            raise TypeError(
                f"an array of {getattr(dense, 'dtype', type(dense).__qualname__)} cannot be saved"
            )
        on_host = framework.name == "torch" and _belongs_on_host(dense, self.path)
        return ["host" if on_host else framework.name, self._store(value)]

    def _child(self, step: Any, value: Any) -> Any:
        self.path.append(step)
        node = self.node(value)
        self.path.pop()
        return node

    def _sequence(self, items: Any) -> Any:
        tag = "list" if isinstance(items, list) else "tuple"
        if len(items) > _MOST_ITEMS and (packed := _packed(items)):
            return ["packed", self.store_bytes(packed[1]), tag, packed[0]]
        return [tag, *(self._child(index, item) for index, item in enumerate(items))]

    def _mapping(self, mapping: Any) -> Any:
        node: list[Any] = [
            next((x.__name__ for x in (OrderedDict, Counter) if isinstance(mapping, x)), "dict")
        ]
        if isinstance(mapping, OrderedDict) and "_metadata" in vars(mapping):
            node = ["state_dict", self._child(Metadata(), vars(mapping)["_metadata"])]
        keys = []
        for key, value in mapping.items():
            try:
                encoded = encode(key, len(self._above))
            except TypeError as error:
                raise TypeError(f"{error} in a key") from None
            keys.append(decode(encoded, 0))
            node += encoded, self._child(keys[-1], value)
        check_keys(keys)
        return node

    def node(self, value: Any) -> Any:
        if is_array(value):
            return self._array(value)
        if isinstance(value, bytes) and len(value) > _MOST_ITEMS:
            return ["packed", self.store_bytes(value)]
        if not isinstance(value, (list, tuple, Mapping)):
            return encode(value, len(self._above))
        if id(value) in self._above:
            raise NestError("it contains itself, so its depth has no end")
        check_depth(len(self._above))
        self._above.append(id(value))
        node = self._mapping(value) if isinstance(value, Mapping) else self._sequence(value)
        self._above.pop()
        return node


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def flatten(data: Any, metadata: Mapping[str, str] | None) -> tuple[Mapping[str, Any], Mapping[str, str]]:
    """The arrays of a nest by their names, and the metadata with all the rest of it.

    A flat dict of arrays needs nothing more. The arrays are the nest's own, and all else is copied.
    """
    metadata = metadata or {}
    if NEST_KEY in metadata:
        raise _core.ArgumentError(f'the metadata key "{NEST_KEY}" is reserved')
    if _is_flat(data):
        return data, metadata
    writer = _Writer(data)
    try:
        tree = _json(writer.node(data))
    except (TypeError, NestError) as error:
        kind = TypeError if isinstance(error, TypeError) else _core.ArgumentError
        raise kind(f"data{place_of(writer.path)}: {error}") from None
    if len(encoded := tree.encode()) > _MOST_TEXT_BYTES:
        nest = _json({"version": VERSION, "packed": writer.store_bytes(encoded)})
    else:
        nest = f'{{"version":{VERSION},"tree":{tree}}}'
    return writer.arrays, {**metadata, NEST_KEY: nest}
