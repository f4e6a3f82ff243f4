"""Which of a file's entries fills which of a model's tensors. Nothing here changes the model."""

import warnings
from typing import Any, NamedTuple

import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import _IncompatibleKeys

from .. import _core
from .._offloading import tensors
from .._tensor import DType
from .buffers import recompute


class MismatchError(_core.ArgumentError, RuntimeError):
    """Both xmem's error and that of `load_state_dict`."""


class Entry(NamedTuple):
    name: str
    dtype: DType  # of zeros, if it cannot be loaded
    shape: tuple[int, ...]
    bytes: int
    is_sparse: bool
    tied_to: str | None


def entries_of(file: object) -> list[Entry]:
    return list(map(Entry._make, _core.file_entries(file)))


class Match(NamedTuple):
    """Tensors are known by their ids."""

    groups: list[list[Any]]  # all parameters and buffers, with those that they overlap
    stored: set[int]  # those of the state dict
    entries: dict[int, Entry]
    computed: dict[int, Any]  # values for buffers that no file has
    extras: dict[str, Entry]  # for state that a module keeps otherwise, by its names there
    result: _IncompatibleKeys


def _covers(whole: Any, part: Any) -> bool:
    outer, inner = tensors.extent_of(whole), tensors.extent_of(part)
    if outer.bytes != whole.nbytes:  # it has gaps
        return outer == inner and (whole.shape, whole.stride()) == (part.shape, part.stride())
    return outer.address <= inner.address and inner.address + inner.bytes <= outer.address + outer.bytes


def _filled(groups: list[list[Any]], entries: dict[int, Entry]) -> set[int]:
    """A file needs only one of the tensors that are tied."""
    return {
        id(x)
        for group in groups
        for x in group
        if id(x) in entries or any(id(other) in entries and _covers(other, x) for other in group)
    }


def _listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _complaints(result: _IncompatibleKeys) -> list[str]:
    kinds = ("Missing", result.missing_keys), ("Unexpected", result.unexpected_keys)
    return [f"{kind} key(s) in state_dict: {_listed(names)}. " for kind, names in kinds if names]


def _hints(result: _IncompatibleKeys, prefix: str) -> list[str]:
    """Before the lists of names, which may be long."""
    missing, unexpected = result.missing_keys, set(result.unexpected_keys)
    stems = [x.removesuffix(missing[0]) for x in result.unexpected_keys if missing and x.endswith(missing[0])]
    fitting = [
        stem for stem in stems if 2 * sum(stem + name in unexpected for name in missing) > len(missing)
    ]
    return [f'The file has missing names under prefix="{prefix}{stem}".' for stem in fitting]


def _uncounted(model: Any, state: dict[str, Any], found: dict[str, Entry]) -> dict[int, Any]:
    """Older files lack the batch counts of norms, and `load_state_dict` does not miss them."""
    norms = (x for x in model.modules() if isinstance(x, _NormBase) and x.num_batches_tracked is not None)
    counts = {id(x.num_batches_tracked) for x in norms} - {id(state[x]) for x in state if x in found}
    return {id(x): x for x in state.values() if id(x) in counts}


def match(model: Any, file: object, prefix: str, *, strict: bool) -> Match:
    for name, tensor in tensors.named_tensors(model):
        tensors.check_movable(name, tensor, may_be_meta=True)
    own = {id(x): x for _, x in tensors.named_tensors(model)}
    state = model.state_dict(keep_vars=True)
    found = {x.name.removeprefix(prefix): x for x in entries_of(file) if x.name.startswith(prefix)}
    given = {name: x for name, x in state.items() if name in found and id(x) in own}
    entries = {id(x): found[name] for name, x in given.items()}  # the last of a tensor's names counts
    groups = list(tensors.tied_groups(own.values()))
    uncounted = _uncounted(model, state, found)
    filled = _filled(groups, entries) | uncounted.keys()
    result = _IncompatibleKeys(
        [name for name, x in state.items() if name not in found and id(x) not in filled],
        [name for name in found if name not in state],
    )
    errors = _hints(result, prefix) + _complaints(result) if strict else []
    errors += [
        f"size mismatch for {name}: copying a param with shape {torch.Size(found[name].shape)} from "
        f"checkpoint, the shape in current model is {x.shape}."
        for name, x in given.items()
        if all(found[name].dtype) and found[name].shape != x.shape
    ]
    stored = set(map(id, state.values()))
    known = stored | filled
    stranded = {name: x for name, x in model.named_buffers() if x.is_meta and id(x) not in known}
    computed = recompute(model, stranded)
    computed |= {key: torch.zeros_like(x, device="cpu") for key, x in uncounted.items() if x.is_meta}
    if left := [name for name, x in stranded.items() if id(x) not in computed]:
        (errors.append if strict else warnings.warn)(
            "Buffer(s) on the meta device that are not persistent, so that no file has them: "
            f"{_listed(left)}. Give them their values first."
        )
    if errors:
        raise MismatchError(
            "\n\t".join([f"Error(s) in loading state_dict for {type(model).__name__}:", *errors])
        )
    extras = {name: found[name] for name in state if name in found and name not in given}
    return Match(groups, stored, entries, computed, extras, result)
