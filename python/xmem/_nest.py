"""Nests of containers. One that has no others inside is handled with no loop in Python."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._containers import Parts, opener_of


class _Branch(NamedTuple):
    node: Any
    parts: Parts
    branches: "list[_Branch | None] | None"  # one for each child, if any child is a container


class Nest:
    """A container that turns up inside itself counts as a leaf there."""

    def __init__(self, data: Any, name: str) -> None:
        self.leaves: list[Any] = []
        self._name = name
        self._root = self._open(data, ())

    def _open(self, node: Any, above: tuple[int, ...]) -> _Branch | None:
        opener = opener_of(type(node))
        if opener is None or id(node) in above:
            self.leaves.append(node)
            return None
        parts = opener(node)
        if any(map(opener_of, set(map(type, parts.children)))):
            above = (*above, id(node))
            return _Branch(node, parts, [self._open(child, above) for child in parts.children])
        self.leaves += parts.children
        return _Branch(node, parts, None)

    def with_leaves(self, leaves: list[Any]) -> Any:
        """A copy of the nest with other leaves."""
        return self._assemble(self._root, iter(leaves))

    def _assemble(self, branch: _Branch | None, leaves: Iterator[Any]) -> Any:
        if branch is None:
            return next(leaves)
        if branch.branches is None:
            children = list(itertools.islice(leaves, len(branch.parts.children)))
        else:
            children = [self._assemble(inner, leaves) for inner in branch.branches]
        try:
            return branch.parts.assemble(children)
        except TypeError as error:
            raise TypeError(f"{self.describe(branch.node)}, cannot be made anew: {error}") from error

    def describe(self, node: Any) -> str:
        """Its place in the nest, and its type."""
        place = self._root and self._place(self._root, node)
        return f"{self._name}{place or ''}, a {type(node).__qualname__}"

    def _place(self, branch: _Branch, node: Any) -> str | None:
        inners = branch.branches or itertools.repeat(None)
        for step, child, inner in zip(branch.parts.steps(), branch.parts.children, inners, strict=False):
            rest = "" if child is node else inner and self._place(inner, node)
            if rest is not None:
                return step + rest
        return None
