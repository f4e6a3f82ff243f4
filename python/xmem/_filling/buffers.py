"""Buffers that are not persistent, such as rotary frequencies. A module on the meta device has lost their
values, and no file has them, but its initializer may compute them again."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch


def _initializers(model: Any, path: str) -> Iterator[Callable[[Any], object]]:
    """Those of the models of transformers that hold the module, from the nearest on, and then its own."""
    parts = path.split(".") if path else []
    for depth in reversed(range(len(parts) + 1)):
        if initialize := getattr(model.get_submodule(".".join(parts[:depth])), "_init_weights", None):
            yield initialize
    if hasattr(model.get_submodule(path), "reset_parameters"):
        yield lambda module: module.reset_parameters()


def _written_by(initialize: Callable[[Any], object], module: Any, names: list[str]) -> dict[str, Any]:
    """It gets a copy of the module in which only these buffers have memory, so no weight can change."""
    hollow = {id(x): torch.empty_like(x.to("meta")) for x in module.buffers()}
    hollow |= {id(x): torch.nn.Parameter(x.detach().to("meta"), x.requires_grad) for x in module.parameters()}
    blanks = {name: torch.empty_like(module.get_buffer(name), device="cpu") for name in names}
    versions = {name: x._version for name, x in blanks.items()}
    twin = copy.deepcopy(module, hollow)
    twin._buffers.update(blanks)
    with torch.device("cpu"):
        initialize(twin)
    written = {
        name: x
        for name in names
        if (x := twin.get_buffer(name)) is not blanks[name] or x._version != versions[name]
    }
    return {name: x for name, x in written.items() if not x.is_meta}


def recompute(model: Any, buffers: dict[str, Any]) -> dict[int, Any]:
    """The values of those that an initializer writes, by the buffers' ids."""
    by_module = defaultdict(list)
    for full_name in buffers:
        path, _, name = full_name.rpartition(".")
        by_module[path].append(name)
    computed: dict[int, Any] = {}
    for path, names in by_module.items():
        module = model.get_submodule(path)
        for initialize in _initializers(model, path):
            if not (left := [name for name in names if id(module.get_buffer(name)) not in computed]):
                break
            # One that needs the weights' values, or is meant for other uses, counts as writing nothing.
            with torch.inference_mode(False), torch.no_grad(), contextlib.suppress(RuntimeError, TypeError):
                written = _written_by(initialize, module, left)
                computed |= {id(module.get_buffer(name)): x for name, x in written.items()}
    return computed
