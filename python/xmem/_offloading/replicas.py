"""DistributedDataParallel over an offloaded model. Its buckets are as large as all the gradients, and are
written and read once a step, so they are parked in host memory."""

import functools
import gc
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _core

if TYPE_CHECKING:
    from .session import Session


class _Parking(TorchDispatchMode):  # type: ignore[misc]
    """While it is entered, new vectors on the session's device are parked."""

    def __init__(self, session: "Session") -> None:
        super().__init__()
        self._session = session

    def __torch_dispatch__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.ops.aten.empty.memory_format and kwargs.get("device") == self._session.device:
            shape, dtype = args[0], kwargs.get("dtype") or torch.get_default_dtype()
            if len(shape) == 1 and shape[0] > 0 and not kwargs.get("pin_memory"):
                storage = self._session.record.parked_bytes(shape[0] * dtype.itemsize).untyped_storage()
                return function([0], **kwargs).set_(storage)
        return function(*args, **kwargs)


def adapt_replicas(session_of: Callable[[Any], "Session | None"]) -> None:
    """The reducer offers no hook on its allocations, so this wraps the methods that lead to them."""

    def wrap(name: str, is_due: Callable[[Any], bool]) -> None:
        method = getattr(DistributedDataParallel, name)

        @functools.wraps(method)
        def parking(replica: Any, *args: Any, **kwargs: Any) -> Any:
            is_wanted = not torch.compiler.is_compiling() and is_due(replica)
            session = session_of(replica.module.parameters()) if is_wanted else None
            if not session:
                return method(replica, *args, **kwargs)
            with _Parking(session):
                return method(replica, *args, **kwargs)

        setattr(DistributedDataParallel, name, parking)

    def get_broadcast_size(replica: Any) -> int:
        """The weights are broadcast in flat copies, which lie outside the pool."""
        size: int = vars(replica)["broadcast_bucket_size"]
        session = session_of(replica.module.parameters())
        return min(size, session.record.limit // 8 + 1) if session else size

    def set_broadcast_size(replica: Any, size: int) -> None:
        vars(replica)["broadcast_bucket_size"] = size

    DistributedDataParallel.broadcast_bucket_size = property(get_broadcast_size, set_broadcast_size)
    wrap("_ddp_init_helper", lambda _replica: True)
    wrap("_pre_forward", lambda replica: not replica._has_rebuilt_buckets)


def check_unreplicated(parameters: Container[int]) -> None:
    """Buckets that exist already can neither follow the model to a GPU nor leave one."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    for replica in (x for x in gc.get_objects() if issubclass(type(x), DistributedDataParallel)):
        if any(id(parameter) in parameters for parameter in replica.parameters()):
            raise _core.UnsupportedError(
                "the model is wrapped in DistributedDataParallel, whose buckets cannot follow it: "
                "on a GPU, offload it first and wrap it afterwards"
            )
