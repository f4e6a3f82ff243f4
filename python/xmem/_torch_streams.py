"""Moving PyTorch's tensors beside the work on its current stream, and handing them to other streams."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _bridge
from ._bridge import Flushed
from ._search import arrays_within

_BY_ROWS = ("crow_indices", "col_indices", "values")
_BY_COLUMNS = ("ccol_indices", "row_indices", "values")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), _BY_ROWS),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), _BY_COLUMNS),
}


@functools.cache
def _side_stream(gpu: int) -> Any:
    """There is one, since PyTorch caches memory by stream. Its priority gets a gather past queued work."""
    return torch.cuda.Stream(gpu, priority=-1)


def flush_beside(
    flush: Callable[[list[Any]], Flushed], tensors: list[Any], gpu: int, *, may_refuse: bool
) -> Flushed:
    """Calls the bridge's `flush` on a side stream, so that it waits for its own bytes alone.

    Queued work may yet write a source on a GPU or in pinned memory. It waits for that work, unless it
    `may_refuse` such sources, for a .to() on the current stream.
    """
    with torch.cuda.device(gpu):
        if torch.cuda.is_current_stream_capturing():
            return flush(tensors)  # which says why it cannot
        stream = torch.cuda.current_stream()
        exposed, are_tracked = ([], True) if stream.query() else _bridge.tensors().exposed(tensors)
        if exposed and may_refuse and are_tracked:
            tensors = list(tensors)
            for place in exposed:
                tensors[place] = None
        elif exposed:
            stream.record_event().synchronize()
        with torch.cuda.stream(_side_stream(gpu)):
            results, refused, differentiable = flush(tensors)
    for source, result in zip(tensors, results, strict=True):
        if result is not source:
            result.record_stream(stream)
    return results, refused, differentiable


def _storages_in(roots: Any) -> Iterator[Any]:
    for tensor in arrays_within(roots):
        if not isinstance(tensor, torch.Tensor):
            continue
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            yield from _storages_in(vars(tensor).values())
        elif tensor.layout in _SPARSE_PARTS:
            yield from _storages_in([getattr(tensor.detach(), x)() for x in _SPARSE_PARTS[tensor.layout]])
        elif tensor.is_cuda:
            yield tensor.untyped_storage()


class Mark:
    """The work so far on a GPU's current stream."""

    def __init__(self, gpu: int) -> None:
        self._stream = torch.cuda.current_stream(gpu)
        self._event = self._stream.record_event()

    def hand_over(self, data: Any) -> None:
        """Gives the tensors in `data`, which that work has made, to the stream that is current now."""
        stream = torch.cuda.current_stream(self._stream.device)
        if stream == self._stream:
            return
        stream.wait_event(self._event)
        for storage in _storages_in([data]):  # not every kind of tensor has a record_stream
            torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).record_stream(stream)
