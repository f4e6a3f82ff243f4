"""The package's public names and parameters, which programs rely on. The records here are only added to."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import pytest

import xmem

CALLS = {
    "default_pool": "(device='cpu')",
    "flush": "(data, device, *, framework=None)",
    "from_dlpack": "(source, /, *, device=None, copy=None)",
    "load": "(path, device='cpu', *, names=None, framework=None)",
    "metadata": "(path)",
    "save": "(tensors, path, metadata=None)",
    "traffic": "(direction)",
    "use_in_cupy": "(device=None, *, limit=None)",
    "use_in_torch": "(device=None, *, limit=None)",
    "Pool": "(device='cpu', *, kind='plain', limit=None, step=256, debug=False, large_page=None, "
    "peer_access=False)",
    "Sparse": "(shape, keys, values)",
    "Traffic": "(bytes, transfers)",
}
CHOICES = {
    ("flush", "framework"): {"torch", "numpy", "cupy", "xmem"},
    ("load", "framework"): {"torch", "numpy", "cupy", "xmem"},
    ("traffic", "direction"): {"host_to_gpu", "gpu_to_host", "gpu_to_gpu", "host_to_host"},
    ("Pool", "kind"): {"plain", "pinned", "managed"},
}
ATTRIBUTES = {
    "Pool": "device live_bytes live_blocks reserved_bytes peak_live_bytes peak_reserved_bytes system_calls "
    "check() trim()",
    "Tensor": "device dtype read_only shape strides",
}
ERRORS = {
    "ArgumentError": ValueError,
    "DeviceError": RuntimeError,
    "Error": Exception,
    "FileError": OSError,
    "InUseError": RuntimeError,
    "NumericError": ArithmeticError,
    "OutOfMemoryError": MemoryError,
    "ShapeError": ValueError,
    "UnsupportedError": NotImplementedError,
}


def parameters_of(call: Callable[..., Any]) -> str:
    parameters = inspect.signature(call).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def choices_in(annotation: object) -> set[object]:
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {choice for part in get_args(annotation) for choice in choices_in(part)}


def test_the_names_are_those_on_record() -> None:
    assert set(xmem.__all__) == {*CALLS, *ATTRIBUTES, *ERRORS, "gpu_count"}
    assert set(xmem.__all__) == {name for name in dir(xmem) if not name.startswith("_")}
    assert isinstance(xmem.gpu_count(), int)
    assert isinstance(xmem.__version__, str)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_its_parameters(name: str) -> None:
    assert parameters_of(getattr(xmem, name)) == CALLS[name]


@pytest.mark.parametrize(("name", "parameter"), CHOICES)
def test_a_parameter_keeps_its_choices(name: str, parameter: str) -> None:
    annotation = inspect.signature(getattr(xmem, name)).parameters[parameter].annotation
    assert choices_in(annotation) == CHOICES[name, parameter]


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_class_keeps_its_attributes(name: str) -> None:
    members = inspect.getmembers(getattr(xmem, name))
    public = {f"{key}()" if callable(value) else key for key, value in members if not key.startswith("_")}
    assert public == set(ATTRIBUTES[name].split())


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_caught_as_before(name: str) -> None:
    assert issubclass(getattr(xmem, name), xmem.Error)
    assert issubclass(getattr(xmem, name), ERRORS[name])


def test_a_tensor_keeps_to_dlpack() -> None:
    assert parameters_of(xmem.Tensor.__dlpack_device__) == "(self)"
    assert (
        parameters_of(xmem.Tensor.__dlpack__)
        == "(self, *, stream=None, max_version=None, dl_device=None, copy=None)"
    )


def test_classes_name_no_private_module() -> None:
    assert {value.__module__ for _, value in inspect.getmembers(xmem, inspect.isclass)} == {"xmem"}
