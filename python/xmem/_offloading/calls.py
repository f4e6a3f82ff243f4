"""Having modules' calls go through the bridge. Forward hooks would turn PyTorch's fast paths off, be traced
by its compiler, and end up in copies."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from .. import _bridge

_CALL = "_compiled_call_impl"  # a module calls this in place of its own `_call_impl`, if it has one


class _Call(functools.partial[Any]):
    """Copies and pickles of the module get None in its place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def is_routed(module: Any) -> bool:
    return type(module.__dict__.get(_CALL)) is _Call


def route(module: Any, on_call: Callable[[Any], None], hooks: object) -> None:
    former = module.__dict__.get(_CALL)
    module.__dict__[_CALL] = _Call(_bridge.offload().call_module, on_call, hooks, weakref.ref(module), former)


def restore(module: Any) -> None:
    if is_routed(module) and (former := module.__dict__.pop(_CALL).args[-1]):
        module.__dict__[_CALL] = former
