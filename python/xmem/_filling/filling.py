"""Giving a model's tensors their values. What lies in the file as the model needs it is loaded straight to
its place. All else passes through a staging pool, a few tensors at a time."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .. import _core
from .._offloading import tensors
from .._offloading.interrupts import interrupts_deferred
from .._pool import Target
from .._progress import Report
from .._torch import TORCH
from .matching import Entry, Match
from .places import Place, Places

_STAGED_BYTES = 32 << 20  # at once, unless one tensor has more


class Reader:
    """A file whose loads report their progress as one."""

    def __init__(self, file: object, report: Report | None) -> None:
        self._file = file
        self._report = report
        self._done = self._total = 0

    def begin(self, entries: list[Entry]) -> None:
        """Loading an entry that cannot be loaded raises the cause."""
        if unfit := tuple(entry.name for entry in entries if not all(entry.dtype)):
            TORCH.load(self._file, unfit, Target.at("cpu"), False, None)
        if foreign := next((entry for entry in entries if not TORCH.dtype_of(entry.dtype)), None):
            raise _core.UnsupportedError(f"PyTorch {torch.__version__} lacks the dtype of {foreign.name!r}")
        self._total = sum(entry.bytes for entry in entries)

    def arrays(self, entries: list[Entry], target: Target, *, rereads: bool = False) -> list[Any]:
        size = sum(entry.bytes for entry in entries)

        def report(done: int, total: int) -> None:
            if self._report and (overall := self._done + size * done // max(total, 1)) < self._total:
                self._report(overall, self._total)

        names = tuple(entry.name for entry in entries)
        loaded = TORCH.load(self._file, names, target, rereads, report) if names else []
        self._done += size
        return loaded

    def values(self, entries: list[Entry], target: Target) -> dict[str, Any]:
        loaded = self.arrays(entries, target)
        adopted = (TORCH.adopt(x) if isinstance(x, _core.Array) else TORCH.adopt_sparse(*x) for x in loaded)
        return {entry.name: value for entry, value in zip(entries, adopted, strict=True)}

    def end(self) -> None:
        if self._report:
            self._report(self._total, self._total)


class _Job(NamedTuple):
    """For tensors that overlap."""

    group: list[Any]
    dtype: Any
    entries: list[Entry]
    is_in_place: bool

    @property
    def is_direct(self) -> bool:
        if self.is_in_place or len(self.group) != 1 or not self.entries:
            return False
        tensor, entry = self.group[0], self.entries[0]
        is_plain = tensors.is_dense(tensor) and tensor.is_contiguous() and not entry.is_sparse
        return is_plain and TORCH.dtype_of(entry.dtype) == self.dtype


def _untied(jobs: Iterable[_Job]) -> Iterable[list[_Job]]:
    """Lists in which no two entries are tied, since one load would give those the same memory."""
    seen: Counter[str] = Counter()
    lists = defaultdict(list)
    for job in jobs:
        first = job.entries[0].tied_to or job.entries[0].name
        lists[seen[first]].append(job)
        seen[first] += 1
    return lists.values()


def _batches(jobs: Iterable[_Job]) -> Iterator[list[_Job]]:
    batch: list[_Job] = []
    size = 0
    for job in jobs:
        more = sum(entry.bytes for entry in job.entries)
        if batch and size + more > _STAGED_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(job)
        size += more
    yield batch


def _replace(tensor: Any, data: Any) -> None:
    """It stays the object that optimizers and other modules know, with its attributes and its hooks."""
    with tensors.changing(tensor):
        if tensor.is_meta:
            torch._C._swap_tensor_impl(tensor, data.data.requires_grad_(tensor.requires_grad))
            for hooks in filter(
                lambda name: getattr(tensor, name), ("_backward_hooks", "_post_accumulate_grad_hooks")
            ):
                setattr(tensor, hooks, getattr(tensor, hooks))
            return
        tensor.data = data
        if tensor.is_leaf and tensor.grad is not None:
            tensor.grad.data = tensor.grad.to(data.device, data.dtype)


class _Filling:
    """Tensors that have data get their values as those come, so that the old and the new are never both whole
    in memory. Those on the meta device get theirs at the end, as do all in a new session."""

    def __init__(self, match: Match, reader: Reader, *, is_atomic: bool) -> None:
        self._match = match
        self._reader = reader
        self._is_atomic = is_atomic
        self.pending: list[tuple[Any, Any]] = []

    def run(self, place: Place, jobs: list[_Job]) -> None:
        for direct in _untied(job for job in jobs if job.is_direct):
            arrays = self._reader.arrays(
                [job.entries[0] for job in direct], place.target, rereads=place.rereads
            )
            for job, array in zip(direct, arrays, strict=True):
                with tensors.changing(job.group[0]):
                    self._deliver(job, [place.adopt(array)])
        for batch in _batches(job for job in jobs if not job.is_direct):
            self._stage(place, batch)

    def _stage(self, place: Place, batch: list[_Job]) -> None:
        values = self._reader.values([entry for job in batch for entry in job.entries], place.staging)
        for job in batch:
            with tensors.changing(job.group[0]):
                if job.is_in_place:
                    self._write(job, job.group, values)
                elif tensors.is_dense(job.group[0]):
                    self._deliver(job, self._assemble(place, job, values))
                else:
                    self._deliver(job, [self._convert(place, job, values)])

    def _new_value(self, tensor: Any, values: dict[str, Any]) -> Any | None:
        entry = self._match.entries.get(id(tensor))
        value = values[entry.name] if entry else self._match.computed.get(id(tensor))
        if value is None or value.layout == tensor.layout:
            return value
        return value.to_dense() if tensor.layout == torch.strided else value.to_sparse(layout=tensor.layout)

    def _write(self, job: _Job, destinations: list[Any], values: dict[str, Any]) -> None:
        for tensor, destination in zip(job.group, destinations, strict=True):
            if (value := self._new_value(tensor, values)) is not None:
                destination.copy_(value)

    def _assemble(self, place: Place, job: _Job, values: dict[str, Any]) -> list[Any]:
        """New data with the group's strides and overlaps."""
        extents = list(map(tensors.extent_of, job.group))
        begin = min(x.address for x in extents) // extents[0].element_bytes
        end = max(x.address + x.bytes for x in extents) // extents[0].element_bytes

        def views_in(vector: Any) -> list[Any]:
            first = vector.storage_offset() - begin
            return [vector.as_strided(x.shape, x.stride(), first + x.storage_offset()) for x in job.group]

        vector = place.new_vector(end - begin, job.dtype)
        if len(job.group) > 1:  # some may get no values
            vector.zero_()
        for tensor, view in zip(job.group, views_in(vector), strict=True):
            if not tensor.is_meta and id(tensor) not in self._match.entries:
                steps = [
                    length if stride else 1 for length, stride in zip(view.shape, view.stride(), strict=True)
                ]
                distinct = tuple(map(slice, steps))  # an expanded tensor cannot be written as a whole
                view[distinct].copy_(tensor[distinct])
        self._write(job, views_in(vector), values)
        return views_in(place.keep(vector))

    def _convert(self, place: Place, job: _Job, values: dict[str, Any]) -> Any:
        """For a tensor that is sparse or empty."""
        value = self._new_value(job.group[0], values)
        return (job.group[0] if value is None else value).to(place.device, job.dtype, copy=True)

    def _deliver(self, job: _Job, data: list[Any]) -> None:
        if self._is_atomic or job.group[0].is_meta:
            self.pending += zip(job.group, data, strict=True)
        else:
            with interrupts_deferred():
                for tensor, new in zip(job.group, data, strict=True):
                    _replace(tensor, new)


def _job(group: list[Any], place: Place, match: Match, dtype: Any) -> _Job | None:
    """For tensors that overlap and have one dtype, unless they may stay as they are."""
    first = group[0]
    is_converted = dtype and first.is_floating_point() and any(id(x) in match.stored for x in group)
    entries = [match.entries[id(x)] for x in group if id(x) in match.entries]
    job = _Job(group, dtype if is_converted else first.dtype, entries, is_in_place=False)
    if first.is_meta:
        return job if entries or any(id(x) in match.computed for x in group) else None
    if job.dtype != first.dtype or (place.rereads and job.is_direct):
        return job
    if place.holds(first):
        return job._replace(is_in_place=True) if entries else None
    return job if entries or not place.gathers_the_rest else None


def _jobs(match: Match, places: Places, dtype: Any) -> dict[Place, list[_Job]]:
    jobs = defaultdict(list)
    for tied in match.groups:
        place = places.of(tied)
        for kind in dict.fromkeys(x.dtype for x in tied):
            if job := _job([x for x in tied if x.dtype == kind], place, match, dtype):
                jobs[place].append(job)
    return jobs


def _flatten_recurrent(model: Any, new: set[int]) -> None:
    """As after .to(), since cuDNN wants one block."""
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase) and new.intersection(map(id, module.parameters())):
            module.flatten_parameters()


def fill(model: Any, match: Match, reader: Reader, places: Places, dtype: Any) -> None:
    jobs = _jobs(match, places, dtype)
    extras = list(match.extras.values())
    reader.begin([entry for job in itertools.chain(*jobs.values()) for entry in job.entries] + extras)
    filling = _Filling(match, reader, is_atomic=places.new_session is not None)
    for place, listed in jobs.items():
        filling.run(place, listed)
    values = reader.values(extras, Target.at("cpu"))
    reader.end()
    with interrupts_deferred():
        for tensor, data in filling.pending:
            _replace(tensor, data)
        for x in itertools.chain(*match.groups) if dtype else ():
            if x.is_meta and x.is_floating_point() and id(x) in match.stored:
                _replace(x, x.detach().to(dtype))
        if places.new_session:
            places.new_session.begin(stays_provisional=True)
        elif places.is_ordinary:
            _flatten_recurrent(model, {id(tensor) for tensor, _ in filling.pending})
        if extras:
            model.load_state_dict({name: values[x.name] for name, x in match.extras.items()}, strict=False)
