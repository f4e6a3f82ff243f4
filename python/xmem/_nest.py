"""Nests of lists, tuples and dicts. A container without others inside is handled with no loop in Python."""

import copy
from collections import UserDict
from collections.abc import Mapping
from typing import Any

_MAPPINGS = (dict, UserDict)
_CONTAINERS = (list, tuple, *_MAPPINGS)


def _children(node: Any) -> list[Any]:
    return list(node.values() if isinstance(node, _MAPPINGS) else node)


def _are_leaves(nodes: list[Any]) -> bool:
    return not any(issubclass(kind, _CONTAINERS) for kind in set(map(type, nodes)))


def leaves(node: Any) -> list[Any]:
    if not isinstance(node, _CONTAINERS):
        return [node]
    children = _children(node)
    return children if _are_leaves(children) else [leaf for child in children for leaf in leaves(child)]


def replace(node: Any, new: Mapping[int, Any]) -> Any:
    """A copy of the nest in which each leaf whose id is in `new` is replaced."""
    if not isinstance(node, _CONTAINERS):
        return new.get(id(node), node)
    old = _children(node)
    children = list(map(new.get, map(id, old), old)) if _are_leaves(old) else [replace(x, new) for x in old]
    if type(node) is list:
        return children
    if isinstance(node, tuple):
        if all(child is before for child, before in zip(children, old, strict=True)):
            return node
        return getattr(node, "_make", type(node))(children)
    twin = copy.copy(node)  # keeps attributes, such as a defaultdict's factory
    for key, child in zip(range(len(old)) if isinstance(node, list) else node, children, strict=True):
        twin[key] = child
    return twin
