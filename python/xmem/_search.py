"""Looking for arrays inside objects that a flush cannot take apart."""

import gc
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any

from ._known import framework_of

# These hold nothing, or else the whole program.
ATOMS = {type(None), bool, int, float, complex, str, bytes, bytearray, memoryview, range}
_SURROUNDINGS = (type, types.ModuleType, types.FrameType, types.CodeType, types.BuiltinFunctionType)


def _contents(node: Any) -> list[Any]:
    if isinstance(node, types.FunctionType):
        return [node.__closure__, node.__defaults__, node.__kwdefaults__]
    return gc.get_referents(node)


def arrays_within(roots: Iterable[Any], passed_over: Container[int] = ()) -> Iterator[Any]:
    """The arrays that the objects refer to by any way, but not through the objects with the given ids."""
    seen: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        kind: type = type(node)
        if kind in ATOMS or id(node) in seen or id(node) in passed_over or issubclass(kind, _SURROUNDINGS):
            continue
        seen[id(node)] = node
        framework = framework_of(kind)
        if framework is None:
            waiting += _contents(node)
        elif framework.is_data(node):
            yield node
        elif node.dtype.hasobject:
            waiting += node.flat


def holds_arrays(roots: Iterable[Any]) -> bool:
    return next(arrays_within(roots), None) is not None
