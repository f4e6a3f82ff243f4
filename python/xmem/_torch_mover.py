"""Moving PyTorch's tensors as .to() does. The bridge copies the plain ones, and the rest is done here."""

from typing import Any

import torch

from . import _bridge, _core
from ._bridge import Flushed
from ._devices import CPU
from ._pool import Target, Timing
from ._ties import Extent, Span
from ._torch_streams import flush_beside

SHORTAGES = (_core.OutOfMemoryError, torch.cuda.OutOfMemoryError)


class OutOfMemoryError(*SHORTAGES):  # type: ignore[misc]
    """Both xmem's error and PyTorch's."""

    @classmethod
    def like(cls, error: Exception, dev_id: int) -> "OutOfMemoryError":
        """Libraries that retry with a smaller batch look for PyTorch's own first words."""
        words = "DefaultCPUAllocator: can't allocate memory." if dev_id == CPU else "CUDA out of memory."
        return cls(f"{words} {str(error).removeprefix(words).lstrip()}")


class Flush(torch.autograd.Function):  # type: ignore[misc]
    """Leads gradients from a copy to its source. The copy is in a list, so autograd takes it for new."""

    @staticmethod
    def forward(context: Any, source: Any, copy: list[Any]) -> Any:
        context.device = source.device
        context.set_materialize_grads(False)  # an optimizer skips a gradient of None, but not one of zeros
        return copy[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return None if gradient is None else gradient.to(context.device), None


def views_of(data: Any, layouts: list[tuple[Any, Any, Any, int]]) -> list[Any]:
    """Tensors in a vector of bytes, each with a dtype, a shape, strides and an offset in bytes. All have one
    version counter, and to autograd those of one dtype are views of one tensor."""
    dtypes = {layout[0] for layout in layouts}
    with torch.enable_grad():  # autograd forbids some writes to views that were made without it
        bases = {dtype: data[: len(data) - len(data) % dtype.itemsize].view(dtype) for dtype in dtypes}
        return [
            bases[dtype].as_strided(shape, strides, (data.storage_offset() + offset) // dtype.itemsize)
            for dtype, shape, strides, offset in layouts
        ]


class TorchMover:
    def __init__(self, target: Target, *, always: bool) -> None:
        self._target = target
        self._always = always  # or only what is on another device
        self._may_queue = target.may_queue and not always

    def copy(self, arrays: list[Any]) -> list[Any]:
        dev_id = self._target.dev_id
        if dev_id != CPU:
            torch.cuda.init()
        try:
            results, refused, differentiable = (
                self._copy_plain(arrays)
                if dev_id == CPU or self._target.timing is Timing.BLOCKING
                else flush_beside(self._copy_plain, arrays, dev_id, may_refuse=self._may_queue)
            )
            for place in refused:
                results[place] = self._left_to_pytorch(arrays[place])
        except SHORTAGES as error:
            raise OutOfMemoryError.like(error, dev_id) from None
        for place in differentiable:
            results[place] = Flush.apply(arrays[place], [results[place]])
        return results

    def _copy_plain(self, arrays: list[Any]) -> Flushed:
        target = self._target
        pool = target.pool if target.named or target.dev_id == CPU else None
        return _bridge.tensors().flush(arrays, target.dev_id, pool, self._always)

    def _left_to_pytorch(self, tensor: Any) -> Any:
        device = self._target.pool.device
        moved = tensor.to(device, non_blocking=True) if self._may_queue else tensor.to(device)
        return tensor.clone() if moved is tensor and self._always else moved

    def extent(self, array: Any) -> Extent | None:
        facts = _bridge.tensors().extent(array)
        return Extent(*facts) if facts and (self._always or facts[0] != self._target.dev_id) else None

    def bytes_of(self, span: Span, members: list[Any]) -> Any:
        return _bridge.tensors().bytes_at(span.dev_id, span.begin, span.end - span.begin)

    def views(self, copy: Any, members: list[Any], offsets: list[int]) -> list[Any]:
        layouts = [(x.dtype, x.shape, x.stride(), offset) for x, offset in zip(members, offsets, strict=True)]
        return list(map(self._like, members, views_of(copy, layouts)))

    @staticmethod
    def _like(source: Any, view: Any) -> Any:
        with torch.enable_grad():
            view = view.conj() if source.is_conj() else view
            view = view._neg_view() if source.is_neg() else view
        return Flush.apply(source, [view]) if source.requires_grad and torch.is_grad_enabled() else view


class IntoPool(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, what Tensor.to gives on the pool's device is copied into the pool. Unless
    that is named, only a tensor that has stayed is."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._device = torch.device(target.pool.device)
        self._named = target.named
        self._mover = TorchMover(target, always=True)

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        has_arrived = function is torch.Tensor.to and result.device == self._device
        return self._mover.copy([result])[0] if has_arrived and (self._named or result is args[0]) else result
