"""Prints what programs may rely on, one promise a line, so an addition changes no line."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args, get_origin

import xmem

PROTOCOLS = {"__dlpack__", "__dlpack_device__"}


def choices_in(annotation: object) -> set[object]:
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {choice for part in get_args(annotation) for choice in choices_in(part)}


def describe_call(name: str, call: Callable[..., Any]) -> Iterator[str]:
    yield f"call {name}"
    if getattr(call, "__text_signature__", "") is None and not inspect.isclass(call):  # written in C
        return
    parameters = [each for each in inspect.signature(call).parameters.values() if each.name != "self"]
    required = sum(each.default is each.empty for each in parameters)
    yield from (f"arguments {name}: {count}" for count in range(required, len(parameters) + 1))
    for place, parameter in enumerate(parameters):
        full_name = f"{name}.{parameter.name}"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"position {full_name}: {place}"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"keyword {full_name}"
        if parameter.default is not parameter.empty:
            yield f"default {full_name}: {parameter.default!r}"
        yield from (f"choice {full_name}: {choice!r}" for choice in choices_in(parameter.annotation))


def describe_class(name: str, kind: type) -> Iterator[str]:
    yield f"class {name}"
    bases = [
        base for base in kind.__mro__[1:-1] if not base.__name__.startswith("_") and base.__name__ != name
    ]
    yield from (f"base {name}: {base.__name__}" for base in bases)
    if issubclass(kind, Exception):
        return
    if kind is not xmem.Tensor:  # only the package makes those
        yield from describe_call(name, kind)
    for key, member in inspect.getmembers(kind):
        if (key.startswith("_") and key not in PROTOCOLS) or any(hasattr(base, key) for base in bases):
            continue
        yield from describe_call(f"{name}.{key}", member) if callable(member) else [f"attribute {name}.{key}"]


def describe(public: dict[str, Any]) -> set[str]:
    return {
        line
        for name, value in public.items()
        for line in (describe_class(name, value) if inspect.isclass(value) else describe_call(name, value))
    }


def present_interface() -> set[str]:
    return describe({name: getattr(xmem, name) for name in xmem.__all__})


if __name__ == "__main__":
    print(*sorted(present_interface()), sep="\n")
