"""PyTorch's tensors. Only their bytes pass through the extension, so all else is put back here."""

import functools
import math
import sys
from typing import Any

from . import _core
from ._devices import CPU, NO_DEVICE
from ._frameworks import NUMPY_DTYPES, Framework
from ._tensor import Sparse

# The dtypes that come back from DLPack as themselves.
_DTYPES = (*NUMPY_DTYPES, "bfloat16", "float8_e4m3fn", "float8_e5m2")
_DTYPES_OF_EXCHANGE = (
    "complex32",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
)


class Torch(Framework):
    name = "torch"

    @functools.cached_property
    def has_exchange(self) -> bool:
        """Whether it offers DLPack's table of C functions, which heeds neither streams nor autograd."""
        return type(getattr(self.module.Tensor, "__dlpack_c_exchange_api__", None)).__name__ == "PyCapsule"

    @functools.cached_property
    def _dtypes(self) -> set[Any]:
        names = _DTYPES + _DTYPES_OF_EXCHANGE if self.has_exchange else _DTYPES
        return {getattr(self.module, name, None) for name in names}

    def owns(self, kind: type) -> bool:
        return sys.modules.get("torch") is not None and issubclass(kind, self.module.Tensor)

    def dev_ids(self, arrays: list[Any]) -> list[int]:
        return list(map(self.module.Tensor.get_device, arrays))

    def survey(self, tensors: list[Any]) -> list[int]:
        """Their devices, but NO_DEVICE for any that may not be plain, or may need to be restored."""
        torch = self.module
        if not self.has_exchange:
            return [NO_DEVICE] * len(tensors)
        return _core.survey(tensors, torch.Tensor, (torch.uint8, torch.int8))

    def stream(self, gpu: int) -> int:
        torch = self.module
        if self.has_exchange and torch.cuda.is_initialized():
            return _core.current_stream(torch.Tensor, gpu)
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def is_plain(self, tensor: Any) -> bool:
        """Whether an address, a dtype, a shape and strides say where its values lie."""
        torch = self.module
        return (
            type(tensor) in (torch.Tensor, torch.nn.Parameter)
            and tensor.dtype in self._dtypes
            and tensor.layout is torch.strided
            and (tensor.is_cpu or tensor.is_cuda)
            and not tensor.is_nested
        )

    def move_alone(self, tensor: Any, device: str) -> Any:
        """Has PyTorch move a tensor that is not plain."""
        moved = tensor.to(device)
        if moved is not tensor and type(tensor) is self.module.nn.Parameter:
            return self.module.nn.Parameter(moved, tensor.requires_grad)
        return moved

    def lend(self, arrays: list[Any]) -> list[Any]:
        if self.has_exchange:
            return arrays
        return [_core.from_capsule(self.module.utils.dlpack.to_dlpack(tensor)) for tensor in arrays]

    def adopt(self, arrays: list[_core.Array]) -> list[Any]:
        """PyTorch has no read-only tensors, so the older struct will do even for those that are."""
        if not arrays:
            return []
        dev_id = arrays[0].dev_id
        stream = dev_id, 0 if dev_id == CPU else self.stream(dev_id)
        if self.has_exchange:
            return _core.to_objects(arrays, self.module.Tensor, stream)
        return [self.module.from_dlpack(_core.to_capsule(array, stream, False, False)) for array in arrays]

    def share_storage(self, view: Any, whole: Any) -> None:
        """Has PyTorch know that `view` lies in the memory of `whole`, as torch.save needs to."""
        storage = whole.untyped_storage()
        start = view.data_ptr() - storage.data_ptr()
        view.set_(storage, start // view.element_size(), view.shape, view.stride())

    def restore(self, original: Any, tensor: Any) -> Any:
        """Gives a copy of the original's bytes the original's flags, class and place in autograd."""
        if original.is_conj():
            tensor = tensor.conj().detach()
        if original.is_neg():
            tensor = tensor._neg_view().detach()
        if isinstance(original, self.module.nn.Parameter):
            parameter = self.module.nn.Parameter(tensor, original.requires_grad)
            vars(parameter).update(vars(original))
            return parameter
        return self._moved.apply(original, [tensor]) if original.requires_grad else tensor

    @functools.cached_property
    def _moved(self) -> Any:
        class Flush(self.module.autograd.Function):  # type: ignore[name-defined, misc]
            """The copy comes in a list, so that autograd takes it for new and not for a view of an input."""

            @staticmethod
            def forward(context: Any, original: Any, copy: list[Any]) -> Any:
                context.device = original.device
                return copy[0]

            @staticmethod
            def backward(context: Any, gradient: Any) -> tuple[Any, None]:
                return gradient.to(context.device), None

        return Flush

    def values_of(self, tensor: Any) -> Any:
        """A plain tensor whose bytes are its values, or a Sparse of two."""
        torch = self.module
        if tensor.layout != torch.strided and not tensor.is_nested and not tensor.is_mkldnn:
            return self._entries_of(tensor.detach())
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            tensor = tensor.as_subclass(torch.Tensor)
        if not self.is_plain(tensor) or str(tensor.dtype).removeprefix("torch.") not in _DTYPES:
            kind = "nested tensor" if tensor.is_nested else type(tensor).__name__
            raise _core.UnsupportedError(f"a {kind} of {tensor.dtype} on {tensor.device} cannot be saved")
        return tensor

    def _entries_of(self, tensor: Any) -> Sparse:
        torch = self.module
        entries = tensor.to_sparse().coalesce()
        keys = torch.zeros(entries.indices().shape[1], dtype=torch.int64, device=tensor.device)
        for length, indices in zip(tensor.shape, entries.indices(), strict=False):
            keys = keys * length + indices
        run = math.prod(tensor.shape[entries.sparse_dim() :])  # of dense elements for each index
        keys = keys[:, None] * run + torch.arange(run, device=tensor.device)
        return Sparse(tuple(tensor.shape), keys.flatten(), entries.values().flatten())

    def adopt_sparse(self, shape: tuple[int, ...], keys: _core.Array, values: _core.Array) -> Any:
        rest, stored = self.adopt([keys, values])
        indices = rest.new_empty((len(shape), len(rest)))
        for axis in reversed(range(len(shape))):
            indices[axis], rest = rest % shape[axis], rest // shape[axis]
        return self.module.sparse_coo_tensor(
            indices, stored, shape, is_coalesced=True, check_invariants=False
        )


TORCH = Torch()
