"""PyTorch as a framework. Importing this imports PyTorch."""

import math
from typing import Any

import torch

from . import _bridge, _core
from ._arrays import ArrayMover, extent_of
from ._devices import CPU
from ._frameworks import NUMPY_DTYPES, Framework, settle
from ._pool import Target
from ._progress import Report
from ._tensor import BYTE, NARROW_FLOATS, DType, Sparse, Tensor, check_storage, dtype_name, name_of_dtype
from ._ties import copy_with_ties, overlapping
from ._torch_mover import SHORTAGES, OutOfMemoryError, TorchMover, views_of

# Those that both PyTorch and xmem have, by their names.
_DTYPES = {name: getattr(torch, name) for name in (*NUMPY_DTYPES, *NARROW_FLOATS) if hasattr(torch, name)}

# Older releases of PyTorch keep these out of DLPack, so they cross as bytes.
_FLOAT8 = {dtype: NARROW_FLOATS[name] for name, dtype in _DTYPES.items() if name.startswith("float8")}

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Torch(Framework):
    name = "torch"

    def dev_id(self, array: Any) -> int:
        return int(array.get_device())

    @staticmethod
    def dtype_of(dtype: DType) -> Any | None:
        return _DTYPES.get(name_of_dtype(dtype))

    def stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def _stream_on(self, dev_id: int) -> tuple[int, int]:
        return dev_id, 0 if dev_id == CPU else self.stream(dev_id)

    def stays(self, array: Any, target: Target, wanted: Framework | None) -> bool:
        return not target.takes_all and array.device == torch.device(target.pool.device)

    # ---- flushing ----

    def flush(
        self, arrays: list[Any], target: Target, wanted: Framework | None, keep_ties: bool
    ) -> list[Any]:
        mover = TorchMover(target, always=target.takes_all)
        return copy_with_ties(mover, arrays) if keep_ties else mover.copy(arrays)

    def receive(
        self, sources: list[_core.Array], target: Target, stream: tuple[int, int], keep_ties: bool
    ) -> list[Any]:
        mover, tensors = TorchMover(target, always=True), list(map(self._borrow, sources))
        return copy_with_ties(mover, tensors) if keep_ties else mover.copy(tensors)

    def _borrow(self, array: _core.Array) -> Any:
        """PyTorch has no read-only tensors, so DLPack's older struct will do even for those that are."""
        dtype = _DTYPES.get(dtype_name(array))
        if dtype in _FLOAT8:
            return self._borrow(array.view(0, BYTE, array.shape, array.strides)).view(dtype)
        if dtype is None:
            raise TypeError(f"PyTorch {torch.__version__} has no dtype for {dtype_name(array)}")
        return torch.from_dlpack(_core.to_capsule(array, self._stream_on(array.dev_id), False, False))

    # ---- loading ----

    def load(
        self, file: object, names: tuple[str, ...], target: Target, reread: bool, report: Report | None
    ) -> list[Any]:
        bridge, stream = _bridge.tensors(), settle([(self, target.dev_id)])
        pool = target.pool if target.named or target.dev_id == CPU else bridge.new_pool(target.dev_id)
        try:
            return _core.load(file, names, pool, stream, reread, report)
        except SHORTAGES as error:
            raise OutOfMemoryError.like(error, target.dev_id) from None

    def adopt(self, array: _core.Array) -> Any:
        """An array of a dtype that PyTorch lacks stays an xmem.Tensor."""
        dtype = _DTYPES.get(dtype_name(array))
        return _bridge.tensors().adopt(array, array.dev_id, dtype) if dtype else Tensor(array)

    def adopt_all(self, arrays: list[_core.Array]) -> list[Any]:
        known = {place: array for place, array in enumerate(arrays) if dtype_name(array) in _DTYPES}
        loans = [_core.to_capsule(x, self._stream_on(x.dev_id), True, False) for x in known.values()]
        spans = overlapping((place, extent_of(array)) for place, array in known.items())
        del loans  # which kept the addresses true
        tied: dict[int, Any] = {}
        for span in spans:
            members = [known[place] for place in span.addresses]
            data = self.adopt(ArrayMover.bytes_of(span, members))
            layouts = [
                (_DTYPES[dtype_name(x)], x.shape, x.strides, offset)
                for x, offset in zip(members, span.offsets, strict=True)
            ]
            tied.update(zip(span.addresses, views_of(data, layouts), strict=True))
        return [tied[place] if place in tied else self.adopt(array) for place, array in enumerate(arrays)]

    def adopt_sparse(self, shape: tuple[int, ...], keys: _core.Array, values: _core.Array) -> Any:
        rest = self._borrow(keys)
        indices = rest.new_empty((len(shape), len(rest)))
        for axis in reversed(range(len(shape))):
            indices[axis], rest = rest % shape[axis], rest // shape[axis]
        stored = self._borrow(values).clone()
        return torch.sparse_coo_tensor(
            indices, stored, shape, device=stored.device, is_coalesced=True, check_invariants=False
        )

    # ---- saving ----

    def values_of(self, array: Any) -> Any:
        if array.layout != torch.strided and not array.is_nested and not array.is_mkldnn:
            return self._entries_of(array.detach())
        if (
            type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            or array.dtype not in _DTYPES.values()
            or array.layout != torch.strided
            or array.is_nested
            or not (array.is_cpu or array.is_cuda)
        ):
            kind = "nested tensor" if array.is_nested else type(array).__name__
            raise _core.UnsupportedError(f"a {kind} of {array.dtype} on {array.device} cannot be saved")
        check_storage(array)
        if type(array) in _PLAIN and not (array.is_conj() or array.is_neg()):
            return array
        return array.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()

    def _entries_of(self, tensor: Any) -> Sparse:
        entries = tensor.to_sparse().coalesce()
        keys = torch.zeros(entries.indices().shape[1], dtype=torch.int64, device=tensor.device)
        for length, indices in zip(tensor.shape, entries.indices(), strict=False):
            keys = keys * length + indices
        run = math.prod(tensor.shape[entries.sparse_dim() :])  # of dense elements for each index
        keys = keys[:, None] * run + torch.arange(run, device=tensor.device)
        return Sparse(tuple(tensor.shape), keys.flatten(), entries.values().flatten())

    def _view_of_member(self, tensor: Any, data: Any, start: int) -> _core.Array:
        """Taking an offloaded tensor's address would move its data."""
        whole = data if isinstance(data, _core.Array) else self.lend(data)
        dtype = self.lend(torch.empty(0, dtype=tensor.dtype, device="cpu")).dtype
        offset = start + tensor.storage_offset() * tensor.element_size()
        return whole.view(offset, dtype, tuple(tensor.shape), tensor.stride())

    def lend(self, array: Any) -> _core.Array:
        if hasattr(array.untyped_storage(), "_xmem_member") and (
            lying := _bridge.offload().bytes_of_member(array)
        ):
            return self._view_of_member(array, *lying)
        if array.dtype in _FLOAT8:
            bits = self.lend(array.view(torch.uint8))
            return bits.view(0, _FLOAT8[array.dtype], bits.shape, bits.strides)
        return _core.from_capsule(torch._C._to_dlpack(array))


TORCH = Torch()
