"""Moving a nest of arrays as one block."""

import itertools
from collections.abc import Iterator, MappingView
from typing import Any, NamedTuple, TypeVar, cast

from . import _core, _nest
from ._devices import NO_DEVICE
from ._frameworks import NUMPY, XMEM, Framework, FrameworkName, numpy_alike, settle
from ._holders import commit_all, holders_among
from ._known import framework_named, framework_of
from ._pool import Place, Pool, pool_at
from ._torch import TORCH

Nest = TypeVar("Nest")


class _Batch(NamedTuple):
    """Arrays of one framework, the device of each, and what they become."""

    source: Framework
    arrays: list[Any]
    dev_ids: list[int]
    result: Framework

    def without(self, dev_id: int) -> "_Batch":
        if dev_id not in self.dev_ids:
            return self
        arrays = [array for array, place in zip(self.arrays, self.dev_ids, strict=True) if place != dev_id]
        return self._replace(arrays=arrays, dev_ids=[place for place in self.dev_ids if place != dev_id])


def _arrays_by_framework(leaves: list[Any]) -> dict[Framework, list[Any]]:
    """Each array once. NumPy's arrays of text or objects count as other leaves."""
    repeats = len(set(map(id, leaves))) < len(leaves)
    distinct = list({id(leaf): leaf for leaf in leaves}.values()) if repeats else leaves
    owners = {kind: framework_of(kind) for kind in dict.fromkeys(map(type, distinct))}
    found = {
        framework: distinct if len(owners) == 1 else [x for x in distinct if owners[type(x)] is framework]
        for framework in owners.values()
        if framework
    }
    if NUMPY in found:
        found[NUMPY] = [array for array in found[NUMPY] if array.dtype.kind not in "OSTU"]
    return found


def _torch_batch(tensors: list[Any]) -> tuple[_Batch, list[Any]]:
    """The plain tensors, and those that need more than their bytes moved, plain or not."""
    dev_ids = TORCH.survey(tensors)
    peculiar = []
    if NO_DEVICE in dev_ids:
        for place, tensor in enumerate(tensors):
            if dev_ids[place] == NO_DEVICE:
                peculiar.append(tensor)
                dev_ids[place] = tensor.get_device() if TORCH.is_plain(tensor) else NO_DEVICE
    return _Batch(TORCH, tensors, dev_ids, TORCH).without(NO_DEVICE), peculiar


def _share_storages(tensors: list[Any], wholes: dict[int, _core.Array]) -> None:
    distinct = list(set(wholes.values()))
    storages = dict(zip(distinct, TORCH.adopt(distinct), strict=True))
    for place, whole in wholes.items():
        TORCH.share_storage(tensors[place], storages[whole])


def _move(batches: list[_Batch], pool: Pool) -> list[Any]:
    """The copies of the batches' arrays, in order."""
    sources = []
    users = []
    for batch in batches:
        sources += batch.source.lend(batch.arrays)
        users += [(batch.result, pool._dev_id), *((batch.source, dev_id) for dev_id in set(batch.dev_ids))]
    arrays, wholes = _core.move(tuple(sources), pool, settle(users))
    copies: list[Any] = []
    for batch in batches:
        begin, end = len(copies), len(copies) + len(batch.arrays)
        copies += batch.result.adopt(arrays[begin:end])
        if wholes and batch.result is TORCH:
            _share_storages(copies, {at: whole for at, whole in wholes.items() if begin <= at < end})
    return copies


def _flush_flat(data: Any, pool: Pool, device: Place) -> Any:
    """The usual batch, which needs no sorting out: a list or dict of distinct, plain PyTorch tensors that
    all move. None for any other nest."""
    if type(data) not in (list, dict):
        return None
    tensors = data if type(data) is list else list(data.values())
    if not tensors or not TORCH.owns(type(tensors[0])):
        return None
    dev_ids = TORCH.survey(tensors)
    places = set(dev_ids)
    stays = pool._dev_id in places and pool is not device
    if NO_DEVICE in places or stays or len(set(map(id, tensors))) < len(tensors):
        return None
    copies = _move([_Batch(TORCH, tensors, dev_ids, TORCH)], pool)
    return copies if tensors is data else dict(zip(data, copies, strict=True))


def flush(data: Nest, device: Place, *, framework: FrameworkName | None = None) -> Nest:
    """Returns a nest of lists, tuples and dicts with its arrays copied, as one block, to a device or pool.

    The call returns when the data has arrived. Arrays that shared memory do so again. Those that are on the
    device already stay as they are, unless a pool is given. PyTorch's modules and optimizers are moved in
    place, all or nothing, and other leaves are left alone.

    PyTorch's tensors and xmem's keep their class. NumPy's and CuPy's become NumPy's on the host and CuPy's on
    a GPU, or xmem's if that is not installed. With `framework`, all but PyTorch's become that one's.
    """
    pool = pool_at(device)
    wanted = None if framework is None else framework_named(framework, pool._dev_id)
    if (flat := _flush_flat(data, pool, device)) is not None:
        return cast("Nest", flat)
    if isinstance(data, (Iterator, MappingView)):
        raise TypeError(f"the arrays in a {type(data).__name__} would be left alone: give a list of them")
    leaves = _nest.leaves(data)
    holders = holders_among(leaves)
    for holder in holders:
        leaves += holder.tensors()

    batches = []
    peculiar: list[Any] = []
    for source, arrays in _arrays_by_framework(leaves).items():
        if source is TORCH:
            batch, peculiar = _torch_batch(arrays)
        else:
            usual = XMEM if source is XMEM else numpy_alike(pool._dev_id)
            batch = _Batch(source, arrays, source.dev_ids(arrays), wanted or usual)
        may_stay = batch.result is source and pool is not device
        batches.append(batch.without(pool._dev_id) if may_stay else batch)

    copies = _move([batch for batch in batches if batch.arrays], pool)
    if len(copies) == len(leaves) and len(batches) == 1 and not peculiar and not holders:
        return cast("Nest", _nest.rebuild(data, iter(copies)))  # they are in the order of the leaves

    originals = itertools.chain.from_iterable(batch.arrays for batch in batches)
    new = dict(zip(map(id, originals), copies, strict=True))
    for tensor in peculiar:
        moved = new.get(id(tensor))
        new[id(tensor)] = (
            TORCH.move_alone(tensor, pool.device) if moved is None else TORCH.restore(tensor, moved)
        )
    kept = {id(tensor): tensor for holder in holders for tensor in holder.kept}
    result = _nest.replace(data, new | kept if kept else new)
    commit_all(holders, new, pool.device)
    return cast("Nest", result)
