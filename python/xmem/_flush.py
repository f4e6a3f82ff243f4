"""Moving a nest of arrays as one block."""

import itertools
from typing import Any, NamedTuple, TypeVar, cast

from . import _core, _nest
from ._frameworks import NUMPY, XMEM, Framework, FrameworkName, numpy_alike, settle
from ._holders import commit_all, holders_among
from ._known import framework_named, framework_of
from ._pool import Place, Pool, pool_at
from ._torch import TORCH

Nest = TypeVar("Nest")


class _Batch(NamedTuple):
    """The arrays of one framework that have to move, the devices that they lie on, and what they become."""

    source: Framework
    arrays: list[Any]
    dev_ids: set[int]
    result: Framework


def _arrays_by_framework(leaves: list[Any]) -> dict[Framework, list[Any]]:
    """Each array once. NumPy's arrays of text or objects count as other leaves."""
    distinct = list(dict(zip(map(id, leaves), leaves, strict=True)).values())
    owners = {kind: framework_of(kind) for kind in dict.fromkeys(map(type, distinct))}
    found = {
        framework: distinct if len(owners) == 1 else [x for x in distinct if owners[type(x)] is framework]
        for framework in dict.fromkeys(owners.values())
        if framework
    }
    if NUMPY in found:
        found[NUMPY] = [array for array in found[NUMPY] if array.dtype.kind not in "OSTU"]
    return found


def _result_of(source: Framework, dev_id: int, wanted: Framework | None) -> Framework:
    if source is TORCH:
        return TORCH
    return wanted or (XMEM if source is XMEM else numpy_alike(dev_id))


def _batch(source: Framework, arrays: list[Any], result: Framework, stay_on: int | None) -> _Batch:
    dev_ids = source.dev_ids(arrays)
    if result is source and stay_on in dev_ids:
        arrays = [array for array, dev_id in zip(arrays, dev_ids, strict=True) if dev_id != stay_on]
        dev_ids = source.dev_ids(arrays)
    return _Batch(source, arrays, set(dev_ids), result)


def _adopt(batch: _Batch, arrays: list[_core.Array], wholes: dict[int, _core.Array]) -> list[Any]:
    results = batch.result.adopt(arrays)
    if batch.result is TORCH:
        distinct = list(set(wholes.values()))
        storages = dict(zip(distinct, TORCH.adopt(distinct), strict=True))
        for place, whole in wholes.items():
            TORCH.share_storage(results[place], storages[whole])
    return TORCH.restore(batch.arrays, results) if batch.source is TORCH else results


def _move(batches: list[_Batch], pool: Pool) -> dict[int, Any]:
    """The copy of each array, by the array's id."""
    sources = tuple(itertools.chain.from_iterable(batch.source.lend(batch.arrays) for batch in batches))
    stream = settle(
        [(batch.result, pool._dev_id) for batch in batches]
        + [(batch.source, dev_id) for batch in batches for dev_id in batch.dev_ids]
    )
    arrays, wholes = _core.move(sources, pool, stream)
    new: dict[int, Any] = {}
    begin = 0
    for batch in batches:
        end = begin + len(batch.arrays)
        own_wholes = {place - begin: whole for place, whole in wholes.items() if begin <= place < end}
        new.update(zip(map(id, batch.arrays), _adopt(batch, arrays[begin:end], own_wholes), strict=True))
        begin = end
    return new


def flush(data: Nest, to: Place, *, framework: FrameworkName | None = None) -> Nest:
    """Returns the nest of lists, tuples and dicts with its arrays copied, as one block, to a device or a pool.

    The call returns when the data has arrived. Arrays that shared memory do so again. Those that are on the
    device already stay as they are, unless a pool is given. PyTorch's modules and optimizers are moved in
    place, all or nothing, and other leaves are left alone.

    PyTorch's tensors and xmem's keep their class. NumPy's and CuPy's become NumPy's on the host and CuPy's on
    a GPU, or xmem's if that is not installed. With `framework`, all but PyTorch's become that one's.
    """
    pool = pool_at(to)
    wanted = None if framework is None else framework_named(framework, pool._dev_id)
    leaves = _nest.leaves(data)
    holders = holders_among(leaves)
    for holder in holders:
        leaves += holder.tensors()
    found = _arrays_by_framework(leaves)

    unusual: list[Any] = []
    if TORCH in found and not TORCH.are_plain(found[TORCH]):
        tensors, found[TORCH] = found[TORCH], []
        for tensor in tensors:
            (found[TORCH] if TORCH.are_plain([tensor]) else unusual).append(tensor)

    stay_on = None if pool is to else pool._dev_id
    batches = [
        _batch(source, arrays, _result_of(source, pool._dev_id, wanted), stay_on) for source, arrays in found.items()
    ]
    new = _move([batch for batch in batches if batch.arrays], pool)
    new.update((id(tensor), TORCH.move_alone(tensor, pool.device)) for tensor in unusual)
    result = _nest.replace(data, new)
    commit_all(holders, new, pool.device)
    return cast(Nest, result)
