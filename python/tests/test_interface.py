"""The package's public names and parameters are those on record. `make record-interface` rewrites the record,
and lets a line go only if CHANGELOG.md announces the break."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import pytest
from describe_interface import describe, present_interface

import xmem


def test_the_interface_is_the_one_on_record() -> None:
    recorded = set(Path(__file__).with_name("interface.txt").read_text(encoding="utf-8").splitlines())
    assert present_interface() == recorded, "if that is meant, run `make record-interface`"


def test_each_public_name_is_listed() -> None:
    assert set(xmem.__all__) == {name for name in dir(xmem) if not name.startswith("_")}
    assert isinstance(xmem.gpu_count(), int)
    assert isinstance(xmem.__version__, str)


def test_classes_name_no_private_module() -> None:
    assert {value.__module__ for _, value in inspect.getmembers(xmem, inspect.isclass)} == {"xmem"}


# ---- a break takes a line out of the description, and an addition does not ----


def original(a: int, b: int = 0, *, way: Literal["up", "down"] = "up") -> None: ...
def extended(a: int, b: int = 0, c: int = 0, *, way: Literal["up", "down", "in"] = "up") -> None: ...
def swapped(b: int, a: int = 0, *, way: Literal["up", "down"] = "up") -> None: ...
def renamed(x: int, b: int = 0, *, way: Literal["up", "down"] = "up") -> None: ...
def other_default(a: int, b: int = 1, *, way: Literal["up", "down"] = "up") -> None: ...
def fewer_choices(a: int, b: int = 0, *, way: Literal["up"] = "up") -> None: ...
def keyword_only(a: int, *, b: int = 0, way: Literal["up", "down"] = "up") -> None: ...
def positional_only(a: int, /, b: int = 0, *, way: Literal["up", "down"] = "up") -> None: ...
def more_required(a: int, b: int = 0, *, c: int, way: Literal["up", "down"] = "up") -> None: ...


def test_an_addition_keeps_every_line() -> None:
    assert describe({"f": original}) < describe({"f": extended})


@pytest.mark.parametrize(
    "changed", [swapped, renamed, other_default, fewer_choices, keyword_only, positional_only, more_required]
)
def test_a_break_loses_a_line(changed: Callable[..., None]) -> None:
    assert describe({"f": original}) - describe({"f": changed})


def test_a_class_is_described_by_its_bases_and_members() -> None:
    assert {"base ShapeError: ValueError", "call Pool.trim", "attribute Tensor.shape"} <= present_interface()
