"""What xmem.flush makes of each kind of container, and of other objects that hold arrays."""

import dataclasses
import enum
import functools
import logging
from collections import ChainMap, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from collections.abc import Mapping, MutableMapping, Sequence
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import xmem


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object
    name: str = "kept"

    def __post_init__(self):
        object.__setattr__(self, "derived", [self.x])


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    x: object


class Table(MutableMapping):
    """copy.copy would give its twin the same dict, and its constructor takes no items."""

    def __init__(self, name, x):
        self.name, self._items = name, {"x": x}

    def __getitem__(self, key):
        return self._items[key]

    def __setitem__(self, key, value):
        self._items[key] = value

    def __delitem__(self, key):
        del self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Single(Sequence):
    def __init__(self, x):
        self.x = x

    def __getitem__(self, place):
        return [self.x][place]

    def __len__(self):
        return 1


class NotedList(list):
    pass


class NotedTuple(tuple):
    def __new__(cls, first, second):
        return super().__new__(cls, (first, second))


class ByAttribute(dict):
    __getattr__ = dict.__getitem__  # its KeyError breaks copy.copy


class Ordered(OrderedDict):
    def __init__(self, x):
        super().__init__(x=x)


class Defaulting(defaultdict):
    def __init__(self, x):
        super().__init__(lambda: "x", x=x)


class Window(deque):
    def __init__(self, x):
        super().__init__([x], 1)


class LockedList(list):
    def __setitem__(self, key, value):
        raise RuntimeError("it is locked")


class OwnCopy(dict):
    def __copy__(self):
        return self


class Indexed(dict):
    """copy.copy would give its twin the same index."""

    def __init__(self, x):
        self.index = {}
        self["x"] = x

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        self.index[key] = value


class Boxing(dict):
    """It stores other items than it shows."""

    def __init__(self, items):
        super().__init__({key: [value] for key, value in items.items()})

    def values(self):
        return [box[0] for box in super().values()]


def noted(container, x):
    container.note, container.name = x, "kept"
    return container


CONTAINERS = {
    "frozen dataclass": (Frozen, lambda node: node.x),
    "attribute that is no field": (Frozen, lambda node: node.derived[0]),
    "dataclass with slots": (Slotted, lambda node: node.x),
    "namespace": (lambda x: SimpleNamespace(x=x), lambda node: node.x),
    "UserDict": (lambda x: UserDict(x=x), lambda node: node["x"]),
    "UserList": (lambda x: UserList([x]), lambda node: node[0]),
    "ChainMap": (lambda x: ChainMap({}, {"x": x}), lambda node: node["x"]),
    "read-only mapping": (lambda x: MappingProxyType({"x": x}), lambda node: node["x"]),
    "deque": (lambda x: deque([x], maxlen=1), lambda node: node[0] if node.maxlen == 1 else None),
    "own mapping": (lambda x: Table("kept", x), lambda node: node["x"]),
    "own sequence": (Single, lambda node: node[0]),
    "own tuple": (lambda x: NotedTuple(1, x), lambda node: node[1]),
    "dict with items for attributes": (lambda x: noted(ByAttribute(x=x), 1), lambda node: node.x),
    "OrderedDict with its own arguments": (Ordered, lambda node: node["x"]),
    "defaultdict with its own arguments": (Defaulting, lambda node: node[node.default_factory()]),
    "deque with its own arguments": (Window, lambda node: node[node.maxlen - 1]),
    "locked list": (lambda x: LockedList([x]), lambda node: node[0]),
    "dict that is its own copy": (lambda x: OwnCopy(x=x), lambda node: node["x"]),
    "dict with an index": (Indexed, lambda node: node.index["x"]),
    "dict of boxes": (lambda x: Boxing({"x": x}), lambda node: node["x"][0]),
    "attribute of a list": (lambda x: noted(NotedList([1]), x), lambda node: node.note),
    "attribute of a tuple": (lambda x: noted(NotedTuple(1, 2), x), lambda node: node.note),
    "attribute of a dict": (lambda x: noted(OrderedDict(a=1), x), lambda node: node.note),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_container_moves_and_keeps_its_type(kind):
    make, pick = CONTAINERS[kind]
    array = np.arange(3)
    node = make(array)
    (moved,) = xmem.flush([node], xmem.Pool())
    assert type(moved) is type(node)
    assert getattr(moved, "name", None) == getattr(node, "name", None)
    assert pick(node) is array
    assert pick(moved).tolist() == [0, 1, 2]
    assert not np.shares_memory(pick(moved), array)


class Box:
    def __init__(self, x):
        self.x = x


class SlottedBox:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


def in_objects(x):
    objects = np.empty(1, object)
    objects[0] = x
    return objects


HIDERS = {
    "Box": Box,
    "SlottedBox": lambda x: SlottedBox({"deep": [Box(x)]}),
    "frozenset": lambda x: frozenset([Box(x)]),
    "function": lambda x: lambda: x,
    "partial": lambda x: functools.partial(print, x),
    "generator": lambda x: (y for y in [x]),
    "dict_values": lambda x: {"x": x}.values(),
    "ndarray": in_objects,
}


@pytest.mark.parametrize("kind", HIDERS)
def test_an_object_that_hides_an_array_is_named_with_its_place(kind):
    nest, pool = {"first": np.ones(1), "rest": [1, Frozen(HIDERS[kind](np.ones(1)))]}, xmem.Pool()
    with pytest.raises(TypeError, match=rf"^data\['rest'\]\[1\]\.x, a {kind}, holds a ndarray"):
        xmem.flush(nest, pool)
    assert pool.peak_live_bytes == 0
    assert xmem.flush(nest, "cpu")["rest"][1].x is nest["rest"][1].x  # nothing has to move


def test_objects_without_arrays_are_left_alone():
    loop = Box(None)
    loop.x = loop
    leaves = [
        loop,
        logging.getLogger(),
        np,
        Box,
        len,
        lambda: 1,
        range(1 << 60),
        UserString("a"),
        {1},
        np.float32(1),
    ]
    assert all(a is b for a, b in zip(xmem.flush(leaves, xmem.Pool()), leaves, strict=True))


def test_an_object_without_arrays_keeps_its_identity_though_it_could_hold_some():
    @dataclasses.dataclass
    class RefusalError(Exception):
        reasons: list

    member = enum.Enum("Size", {"SMALL": (1, 2)}, type=tuple).SMALL
    objects, plain = [member, Frozen(1), RefusalError(["late"]), SimpleNamespace()], {"x": 1}
    *moved, other, _ = xmem.flush([*objects, plain, np.ones(1)], xmem.Pool())
    assert all(a is b for a, b in zip(moved, objects, strict=True))
    assert other == plain
    assert other is not plain


def test_a_nest_inside_itself_is_refused_if_it_holds_an_array():
    nest = {"x": 1}
    nest["itself"] = nest
    assert xmem.flush(nest, xmem.Pool())["itself"] is nest
    nest["x"] = np.ones(1)
    with pytest.raises(TypeError, match=r"^data\['itself'\], a dict, holds"):
        xmem.flush(nest, xmem.Pool())


def test_a_mapping_that_cannot_be_made_anew_is_named(tmp_path):
    class Generated(Mapping):
        def __init__(self, seed=0):
            pass

        def __getitem__(self, key):
            return np.ones(1)

        def __iter__(self):
            return iter("x")

        def __len__(self):
            return 1

    with pytest.raises(TypeError, match=r"^data\[0\], a .*Generated, cannot be made anew"):
        xmem.flush([Generated()], xmem.Pool())
    np.savez(tmp_path / "arrays.npz", x=np.ones(1))
    with (
        np.load(tmp_path / "arrays.npz") as file,
        pytest.raises(TypeError, match="NpzFile, cannot be made anew"),
    ):
        xmem.flush(file, xmem.Pool())


def test_an_object_with_its_own_to_gives_what_that_gives():
    class Traveller(UserDict):
        def to(self, device):
            return f"on {device}"

    assert xmem.flush({"a": Traveller(x=np.ones(1))}, "cpu") == {"a": "on cpu"}
