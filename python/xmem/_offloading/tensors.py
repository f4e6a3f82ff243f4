"""Finding the tensors of a model and its optimizers, and moving them one by one."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .. import _bridge, _core
from .._devices import device_name
from .._ties import Extent, overlapping
from .._torch_mover import views_of


class Contents(NamedTuple):
    modules: list[Any]
    parameters: list[Any]
    buffers: list[Any]


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def steps_beside_parameters(optimizer: Any) -> list[Any]:
    groups = [group for group in optimizer.param_groups if group.get("fused") or group.get("capturable")]
    steps = [optimizer.state.get(x, {}).get("step") for group in groups for x in group["params"]]
    return [step for step in steps if isinstance(step, torch.Tensor)]


def named_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """As messages call them."""
    yield from ((f"the parameter {name}", x) for name, x in model.named_parameters())
    yield from ((f"the buffer {name}", x) for name, x in model.named_buffers())


def check_movable(name: str, tensor: Any, *, may_be_meta: bool = False) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        raise _core.ArgumentError(f"{name} is lazy and not yet initialized: call the model once first")
    if tensor.is_meta and not may_be_meta:
        raise _core.ArgumentError(f"{name} is on the meta device, and has no values: see xmem.load_model")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _core.UnsupportedError(f"{name} is a {type(tensor).__name__}, which keeps its data to itself")
    if not (tensor.is_cpu or tensor.is_cuda or tensor.is_meta):
        raise _core.UnsupportedError(f"{name} lies on {tensor.device}, which is neither the host nor a GPU")


def is_dense(tensor: Any) -> bool:
    return bool(
        tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested) and tensor.numel()
    )


def is_shared(tensor: Any) -> bool:
    """With other processes. PyTorch calls a private mapping of a file shared too."""
    if not (tensor.is_cpu and is_dense(tensor) and tensor.is_shared()):
        return False
    storage = tensor.untyped_storage()
    with contextlib.suppress(RuntimeError):  # it is shared by name, and has no descriptor
        return bool(storage._get_shared_fd() >= 0 or storage.filename)
    return True


def extent_of(tensor: Any) -> Extent:
    """Within its storage, whose address it would be a use to ask for."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return Extent(0, tensor.storage_offset() * tensor.itemsize, span * tensor.itemsize, tensor.itemsize)


def tied_groups(tensors: Iterable[Any]) -> Iterator[list[Any]]:
    """Each of them once, together with those that it overlaps."""
    by_storage = defaultdict(list)
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        by_storage[tensor.untyped_storage()._cdata if is_dense(tensor) else id(tensor)].append(tensor)
    for sharers in by_storage.values():
        spans = overlapping(enumerate(map(extent_of, sharers))) if len(sharers) > 1 else []
        tied = {place for span in spans for place in span.addresses}
        yield from ([sharers[place] for place in span.addresses] for span in spans)
        yield from ([tensor] for place, tensor in enumerate(sharers) if place not in tied)


def needs_own_storage(group: list[Any], most: int) -> bool:
    """Whether others have the address of theirs, or it is larger than they are and than so many bytes, as
    that of a loaded file may be."""
    storage = group[0].untyped_storage() if is_dense(group[0]) else None
    return storage is not None and (
        not storage.resizable() or storage.nbytes() > max(most, sum(x.nbytes for x in group))
    )


@contextlib.contextmanager
def changing(tensor: Any) -> Iterator[None]:
    """For writing to it, or making its new data, behind autograd's back."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        yield


def move(group: list[Any], dev_id: int) -> None:
    """Gives tied tensors a new storage on the device. They keep their identity, strides and ties."""
    with changing(group[0]):
        _move(group, dev_id)


def _move(group: list[Any], dev_id: int) -> None:
    if not is_dense(group[0]):
        group[0].data = group[0].data.to(device_name(dev_id))
        return
    extents = list(map(extent_of, group))
    begin, end = min(x.address for x in extents), max(x.address + x.bytes for x in extents)
    begin -= begin % max(x.element_bytes for x in extents)
    source = torch.empty(0, dtype=torch.uint8, device=group[0].device)
    copy = _bridge.offload().copy_bytes(
        source.set_(group[0].untyped_storage(), begin, (end - begin,)), dev_id
    )
    point_at(group, copy, begin)


def point_at(group: list[Any], copy: Any, begin: int = 0) -> None:
    """Gives tied tensors a copy of their storage's bytes from `begin` on."""
    layouts = [(x.dtype, x.shape, x.stride(), extent_of(x).address - begin) for x in group]
    for tensor, view in zip(group, views_of(copy, layouts), strict=True):
        tensor.data = view.conj() if tensor.is_conj() else view
