"""Nests of containers. One that has no others inside is handled with no loop in Python."""

from collections import deque
from typing import Any, NamedTuple

from ._containers import Parts, opener_of
from ._known import framework_of


class _Branch(NamedTuple):
    node: Any
    parts: Parts
    places: range  # of the leaves within it
    branches: "list[_Branch | int] | None"  # if any child is a container, each one's branch or leaf's place


class Nest:
    """A container that turns up inside itself counts as a leaf there."""

    def __init__(self, data: Any, name: str) -> None:
        self.leaves: list[Any] = []
        self._name = name
        self._root = self._open(data, ())

    def _open(self, node: Any, above: tuple[int, ...]) -> _Branch | int:
        opener, first = opener_of(type(node)), len(self.leaves)
        if opener is None or id(node) in above:
            self.leaves.append(node)
            return first
        parts, branches = opener(node), None
        if any(map(opener_of, set(map(type, parts.children)))):
            above = (*above, id(node))
            branches = [self._open(child, above) for child in parts.children]
        else:
            self.leaves += parts.children
        return _Branch(node, parts, range(first, len(self.leaves)), branches)

    def with_leaves(self, leaves: list[Any]) -> Any:
        """A copy of the nest with other leaves."""
        return self._assemble(self._root, leaves)

    def _is_bystander(self, branch: _Branch, leaves: list[Any]) -> bool:
        """An object without arrays keeps its identity: it may be an enum's member, or own a resource."""
        return not isinstance(branch.node, (list, dict, deque)) and all(
            leaves[at] is self.leaves[at] and not framework_of(type(leaves[at])) for at in branch.places
        )

    def _assemble(self, branch: _Branch | int, leaves: list[Any]) -> Any:
        if isinstance(branch, int):
            return leaves[branch]
        if self._is_bystander(branch, leaves):
            return branch.node
        if branch.branches is None:
            children = leaves[branch.places.start : branch.places.stop]
        else:
            children = [self._assemble(inner, leaves) for inner in branch.branches]
        try:
            return branch.parts.assemble(children)
        except TypeError as error:
            raise TypeError(f"{self.describe(branch.node)}, cannot be made anew: {error}") from error

    def describe(self, node: Any) -> str:
        """Its place in the nest, and its type."""
        return f"{self._name}{self._place(self._root, node) or ''}, a {type(node).__qualname__}"

    def _place(self, branch: _Branch | int, node: Any) -> str | None:
        if isinstance(branch, int):
            return None
        inners = branch.branches or branch.places
        for step, child, inner in zip(branch.parts.steps(), branch.parts.children, inners, strict=False):
            rest = "" if child is node else self._place(inner, node)
            if rest is not None:
                return step + rest
        return None
