"""Taking one container apart, and making another of its type with other contents."""

import array
import dataclasses
import functools
import itertools
import sys
from collections import OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from ._known import framework_of
from ._search import ATOMS, holds_arrays


class Parts(NamedTuple):
    children: list[Any]
    steps: Callable[[], Iterable[str]]  # that lead to them, such as "[0]" or ".image"
    assemble: Callable[[list[Any]], Any]


def has_own_to(kind: type) -> bool:
    return callable(getattr(kind, "to", None))


def _items_of(node: Any) -> list[Any]:
    return list(node.values() if isinstance(node, Mapping) else node)


def _keys_of(node: Any) -> Iterable[Any]:
    return node if isinstance(node, Mapping) else range(len(node))


def _item_steps(node: Any) -> Iterable[str]:
    return map("[{!r}]".format, _keys_of(node))


def _are_same(old: Iterable[Any], new: Iterable[Any]) -> bool:
    return all(a is b for a, b in itertools.zip_longest(old, new, fillvalue=object()))


def _attributes_of(node: Any) -> dict[str, Any]:
    slots = [
        name
        for kind in type(node).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    ]
    in_slots = {name: getattr(node, name) for name in slots if hasattr(node, name)}
    return {**getattr(node, "__dict__", {}), **in_slots}


def _set_attributes(twin: Any, attributes: Iterable[tuple[str, Any]]) -> Any:
    """It goes around the class's own checks, as a frozen dataclass does when it is made."""
    for name, value in attributes:
        if isinstance(getattr(type(twin), name, None), MemberDescriptorType):
            object.__setattr__(twin, name, value)
        else:
            vars(twin)[name] = value
    return twin


def _construct(node: Any, items: list[Any]) -> Any:
    contents = dict(zip(node, items, strict=True)) if isinstance(node, Mapping) else items
    twin = getattr(node, "_make", type(node))(contents)
    if not _are_same(_items_of(twin), items):
        raise TypeError("its constructor does not take its items")
    return twin


def _copy_with(node: Any, items: list[Any]) -> Any:
    """Where it can, it runs none of a subclass's code, which may refuse, or write to the original."""
    base: Any = next(x for x in (tuple, OrderedDict, dict, deque, list) if isinstance(node, x))
    stored = base.values(node) if isinstance(node, dict) else base.__iter__(node)
    if type(node) not in _STANDARD and not _are_same(stored, _items_of(node)):
        return _construct(node, items)
    try:
        twin = base.__new__(type(node), items)
    except TypeError:  # its class is written in C
        return _construct(node, items)
    if isinstance(node, defaultdict):
        defaultdict.__init__(twin, node.default_factory)
    if isinstance(node, dict):
        for key, item in zip(base.keys(node), items, strict=True):
            base.__setitem__(twin, key, item)
    elif isinstance(node, deque):
        deque.__init__(twin, items, node.maxlen)
    elif isinstance(node, list):
        list.extend(twin, items)
    return twin


def _of_list(node: list[Any]) -> Parts:
    return Parts(node, lambda: _item_steps(node), lambda items: items)


def _of_dict(node: dict[Any, Any]) -> Parts:
    return Parts(
        list(node.values()), lambda: _item_steps(node), lambda items: dict(zip(node, items, strict=True))
    )


def _of_subclass(node: Any) -> Parts:
    """Of a built-in container. Attributes that stand for items follow them; others with arrays move too."""
    items = _items_of(node)
    is_own_dict = getattr(node, "__dict__", None) is node
    attributes = {} if is_own_dict else _attributes_of(node)
    mirrors = [x for x in attributes if isinstance(node, dict) and x in node and node[x] is attributes[x]]
    extras = {x: value for x, value in attributes.items() if x not in mirrors and holds_arrays([value])}

    def assemble(children: list[Any]) -> Any:
        twin = _copy_with(node, children[: len(items)])
        if is_own_dict:
            object.__setattr__(twin, "__dict__", twin)
        moved = dict(zip(extras, children[len(items) :], strict=True))
        return _set_attributes(twin, (attributes | moved | {name: twin[name] for name in mirrors}).items())

    return Parts(
        [*items, *extras.values()], lambda: [*_item_steps(node), *map(".{}".format, extras)], assemble
    )


def _of_attributes(node: Any) -> Parts:
    """The twin is made without any of its class's code, which could share something with the original."""
    attributes = _attributes_of(node)

    def assemble(values: list[Any]) -> Any:
        base: Any = SimpleNamespace if isinstance(node, SimpleNamespace) else object
        return _set_attributes(base.__new__(type(node)), zip(attributes, values, strict=True))

    return Parts(list(attributes.values()), lambda: map(".{}".format, attributes), assemble)


def _of_collection(node: Any) -> Parts:
    """Any other mapping or sequence keeps its arrays in attributes, or else gets them when asked."""
    if holds_arrays(_attributes_of(node).values()):
        return _of_attributes(node)
    items = _items_of(node)
    return Parts(
        items, lambda: _item_steps(node), lambda new: node if _are_same(items, new) else _construct(node, new)
    )


def _of_pytree(rule: Any, node: Any) -> Parts:
    children, context = rule.flatten_fn(node)
    return Parts(
        list(children),
        lambda: map("<child {}>".format, itertools.count()),
        lambda new: rule.unflatten_fn(new, context),
    )


Opener = Callable[[Any], Parts]

_STANDARD: dict[type, Opener | None] = {
    list: _of_list,
    dict: _of_dict,
    **dict.fromkeys((tuple, OrderedDict, defaultdict, deque), _of_subclass),
    **dict.fromkeys(ATOMS),
}


@functools.lru_cache
def _is_leaf(kind: type) -> bool:
    return (
        framework_of(kind) is not None
        or has_own_to(kind)
        or issubclass(kind, (*ATOMS, UserString, array.array))
    )


@functools.lru_cache
def _opener_by_bases(kind: type) -> Opener | None:
    if issubclass(kind, (list, tuple, dict, deque)):
        return _of_subclass
    if dataclasses.is_dataclass(kind) or issubclass(kind, (SimpleNamespace, UserDict, UserList)):
        return _of_attributes
    return _of_collection if issubclass(kind, (Mapping, Sequence)) else None


def opener_of(kind: type) -> Opener | None:
    """None for a leaf. A class can be registered as a pytree at any time, so that is not cached."""
    if kind in _STANDARD:
        return _STANDARD[kind]
    if _is_leaf(kind):
        return None
    pytrees = sys.modules.get("torch.utils._pytree")
    rule = pytrees and pytrees.SUPPORTED_NODES.get(kind)
    return functools.partial(_of_pytree, rule) if rule else _opener_by_bases(kind)
