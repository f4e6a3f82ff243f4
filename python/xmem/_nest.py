"""Nests of lists, tuples and dicts. A container without others inside is handled with no loop in Python."""

import copy
import functools
import itertools
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Any


@functools.lru_cache
def _is_container(kind: type) -> bool:
    return issubclass(kind, list | tuple | dict | UserDict)


def _children(node: Any) -> list[Any]:
    return list(node if isinstance(node, (list, tuple)) else node.values())


def _is_leaf(node: object) -> bool:
    kind: type = type(node)
    return not _is_container(kind)


def _are_leaves(nodes: list[Any]) -> bool:
    return not any(map(_is_container, set(map(type, nodes))))


def leaves(node: Any) -> list[Any]:
    if _is_leaf(node):
        return [node]
    children = _children(node)
    return children if _are_leaves(children) else [leaf for child in children for leaf in leaves(child)]


def _copy_with(node: Any, children: list[Any]) -> Any:
    """Attributes are kept, such as a defaultdict's factory, and those that stand for items follow them."""
    twin = copy.copy(node)
    for key, child in zip(range(len(node)) if isinstance(node, list) else node, children, strict=True):
        twin[key] = child
    attributes = getattr(node, "__dict__", {})
    if attributes is node:
        object.__setattr__(twin, "__dict__", twin)
    elif not isinstance(node, list):
        for name, value in attributes.items():
            if name in node and node[name] is value:
                vars(twin)[name] = twin[name]
    return twin


def rebuild(node: Any, new_leaves: Iterator[Any]) -> Any:
    """A copy of the nest with other leaves, which come in the order of `leaves`."""
    if _is_leaf(node):
        return next(new_leaves)
    old = _children(node)
    if _are_leaves(old):
        children = list(itertools.islice(new_leaves, len(old)))
    else:
        children = [rebuild(child, new_leaves) for child in old]
    if type(node) is list:
        return children
    if isinstance(node, tuple):
        if all(child is before for child, before in zip(children, old, strict=True)):
            return node
        return getattr(node, "_make", type(node))(children)
    try:
        return _copy_with(node, children)
    except TypeError:  # it is immutable, as torch.fx's are
        return type(node)(children if isinstance(node, list) else zip(node, children, strict=True))


def replace(node: Any, new: Mapping[int, Any]) -> Any:
    """A copy of the nest in which each leaf whose id is in `new` is replaced."""
    old = leaves(node)
    return rebuild(node, map(new.get, map(id, old), old))
