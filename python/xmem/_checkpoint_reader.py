"""Making a nest again from a file's description of it. Nothing that the file claims is trusted."""

import array
import itertools
import json
import re
import reprlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from . import _core
from ._arrays import extent_of
from ._checkpoint import PACKED_NUMBERS, VERSION, Metadata, place_of
from ._checkpoint_values import MOST_DEPTH, NestError, check_depth, check_keys, decode
from ._devices import CPU
from ._pool import default_pool
from ._tensor import BYTE
from ._ties import overlapping

_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_SEQUENCES = {"list": list, "tuple": tuple}
_ARRAYS = ("torch", "host", "numpy", "cupy", "xmem")

_MOST_BRACKETS = MOST_DEPTH + 3  # with the outer object, and a complex number's two


def _parse(text: str) -> Any:
    """Python's parser recurses, so the depth is found first."""
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    steps = (1 if bracket in "[{" else -1 for bracket in re.sub(r"[^][{}]+", "", outside_strings))
    if max(itertools.accumulate(steps), default=0) > _MOST_BRACKETS:
        check_depth(MOST_DEPTH)
    try:
        return json.loads(text)
    except ValueError as error:
        raise NestError(f"it is not JSON: {error}") from None


def _read_bytes(file: object, names: list[str]) -> dict[str, bytes]:
    """Views that repeat or share their elements could make a small file fill the memory."""
    arrays: list[Any] = _core.load(file, tuple(names), default_pool(), (CPU, 0))
    for name, x in zip(names, arrays, strict=True):
        if not isinstance(x, _core.Array) or (x.dtype, x.strides) != (BYTE, (1,)):
            raise NestError(f"its packed tensor {reprlib.repr(name)} is not a vector of U8")
    if overlapping(enumerate(map(extent_of, arrays))):
        raise NestError("its packed tensors overlap")
    return dict(zip(names, map(_core.to_bytes, arrays), strict=True))


def _split(node: Any) -> tuple[list[Any], list[Any]] | None:
    """A mapping's keys and values, as nodes."""
    match node:
        case ["dict" | "OrderedDict" | "Counter", *items] | ["state_dict", _, *items]:
            if len(items) % 2:
                raise NestError("a key has no value")
            return items[::2], items[1::2]
    return None


def _decode_keys(nodes: list[Any], depth: int) -> list[Any]:
    keys = [decode(node, depth) for node in nodes]
    check_keys(keys)
    return keys


class _Builder:
    """`fetch` gives a tensor for its name and its node's tag, or None in a walk that only surveys them."""

    def __init__(self, fetch: Callable[[str, str], Any]) -> None:
        self._fetch = fetch
        self._path: list[Any] = []

    def _child(self, step: Any, node: Any) -> Any:
        if not isinstance(node, (list, dict)):
            return node
        self._path.append(step)
        value = self._value(node)
        self._path.pop()
        return value

    def _numbers(self, name: str, dtype: str) -> "array.array[Any]":
        numbers, data = array.array(PACKED_NUMBERS[dtype][1]), self._fetch(name, "packed") or b""
        if len(data) % numbers.itemsize:
            raise NestError(f"{len(data)} bytes are no whole number of {dtype}")
        numbers.frombytes(data)
        return numbers

    def _mapping(self, node: list[Any], key_nodes: list[Any], value_nodes: list[Any]) -> Any:
        check_depth(len(self._path))
        mapping = _MAPPINGS.get(node[0], OrderedDict)()
        if node[0] == "state_dict":
            mapping._metadata = self._child(Metadata(), node[1])
        for key, value in zip(_decode_keys(key_nodes, len(self._path) + 1), value_nodes, strict=True):
            mapping[key] = self._child(key, value)
        return mapping

    def _value(self, node: Any) -> Any:
        match node:
            case [str(tag), str(name)] if tag in _ARRAYS or tag == "packed":
                return self._fetch(name, tag)
            case ["packed", str(name), "list" | "tuple" as tag, str(dtype)] if dtype in PACKED_NUMBERS:
                return _SEQUENCES[tag](self._numbers(name, dtype))
            case ["list" | "tuple" as tag, *items]:
                check_depth(len(self._path))
                return _SEQUENCES[tag](map(self._child, itertools.count(), items))
        parts = _split(node)
        return self._mapping(node, *parts) if parts else decode(node, len(self._path))

    def build(self, node: Any, path: list[Any]) -> Any:
        self._path = list(path)
        try:
            return self._value(node)
        except NestError as error:
            raise NestError(f"data{place_of(self._path)}: {error}") from None


class Reader:
    """It checks all that `names` asks for before any of its arrays is loaded. Its failures are NestErrors.

    `wanted` has the arrays to load for `build`, each with its tag, or with None if it is asked for by name.
    """

    def __init__(self, file: object, text: str, names: tuple[Any, ...] | None) -> None:
        self._file = file
        self._stored = dict.fromkeys(name for name, *_ in _core.file_entries(file))
        self._used: dict[str, str] = {}
        self._names = names
        self._tree = self._read_tree(text)
        if self._is_outdated_state_dict():
            self._tree, self._names = None, tuple(self._stored) if names is None else names
        self._parts = self._top_level() if self._names is not None else {}
        self._assemble(self._note)
        if self._names is None and (extra := [name for name in self._stored if name not in self._used]):
            raise NestError(f"it has no place for the tensor {reprlib.repr(extra[0])}")
        self._packed = [name for name, tag in self._used.items() if tag == "packed"]
        self.wanted: dict[str, str | None] = {name: tag for name, tag in self._used.items() if tag in _ARRAYS}
        self.wanted |= {x: None for x in self._names or () if x not in self._parts and x not in self.wanted}

    def _read_tree(self, text: str) -> Any:
        match _parse(text):
            case {"version": int(version)} if version > VERSION:
                raise NestError(f"it is of version {version}, and this library reads only up to {VERSION}")
            case {"version": 1, "tree": tree}:
                return tree
            case {"version": 1, "packed": str(name)}:
                self._note(name, "tree")
                try:
                    return _parse(_read_bytes(self._file, [name])[name].decode())
                except UnicodeDecodeError as error:
                    raise NestError(f"it is not UTF-8: {error}") from None
        raise NestError("it has no version, or no tree")

    def _is_outdated_state_dict(self) -> bool:
        """Tools that prune, rename or shard weights copy the metadata, and there the names say it all."""
        if not (parts := _split(self._tree)) or self._tree[0] not in ("OrderedDict", "state_dict"):
            return False
        is_flat = all(
            isinstance(k, str) and v in ([tag, k] for tag in _ARRAYS) for k, v in zip(*parts, strict=True)
        )
        return is_flat and set(parts[0]) != self._stored.keys() - self._used.keys()

    def _top_level(self) -> dict[Any, Any]:
        keys, values = _split(self._tree) or ([], [])
        return dict(zip(_decode_keys(keys, 1), values, strict=True))

    def _note(self, name: str, tag: str) -> None:
        if name not in self._stored:
            raise NestError(f"the file has no tensor {reprlib.repr(name)}")
        if name in self._used:
            raise NestError(f"the tensor {reprlib.repr(name)} is used twice")
        self._used[name] = tag

    def _assemble(self, fetch: Callable[[str, str], Any]) -> Any:
        builder = _Builder(fetch)
        if self._names is None:
            return builder.build(self._tree, [])
        return {key: builder.build(self._parts[key], [key]) for key in self._names if key in self._parts}

    def build(self, arrays: Mapping[str, Any]) -> Any:
        packed = _read_bytes(self._file, self._packed)
        nest = self._assemble(lambda name, tag: (packed if tag == "packed" else arrays)[name])
        return nest if self._names is None else {x: (nest if x in nest else arrays)[x] for x in self._names}
