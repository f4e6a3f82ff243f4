"""What PyTorch has to do otherwise for offloaded models. Each change lasts, and leaves all else as it is."""

import functools
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .. import _bridge, _core
from . import calls, replicas, steps, tensors
from .session import session_of, sessions, sessions_of

# ---- optimizers: all of them, since a trainer may make its own ----


def _before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_compiling() or not sessions or not steps.is_separable(optimizer):
        return None
    owners = sessions_of(tensors.parameters_of(optimizer))
    if not owners:
        return None

    def keep_state(parameters: list[Any]) -> None:
        for session in owners:
            session.keep_state(optimizer, parameters)

    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    most = min(session.record.limit for session in owners) // 32
    return args[:1], kwargs | {"closure": steps.slicing_closure(optimizer, closure, most, keep_state)}


def _after_step(optimizer: Any, _args: object, _kwargs: object) -> None:
    if not torch.compiler.is_compiling() and sessions:
        for session in sessions_of(tensors.parameters_of(optimizer)):
            session.end_step(optimizer)


def _keep_loaded_state() -> None:
    """Loading would otherwise bring all of it to the device at once."""
    place = Optimizer._process_value_according_to_param_policy

    @functools.wraps(place)
    def place_and_keep(parameter: Any, *args: Any, **kwargs: Any) -> Any:
        value = place(parameter, *args, **kwargs)
        if value.dim() > 0 and (session := session_of([parameter])):
            session.keep([value])
        return value

    Optimizer._process_value_according_to_param_policy = staticmethod(place_and_keep)


# ---- tensors ----


def _preparing_export(export: Any) -> Any:
    @functools.wraps(export)
    def prepared(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(tensor, torch.Tensor):
            _bridge.offload().prepare_export(tensor)
        return export(tensor, *args, **kwargs)

    return prepared


def _prepare_exports() -> None:
    """They leave no mark on a storage, as NumPy's does."""
    torch.Tensor.__dlpack__ = _preparing_export(torch.Tensor.__dlpack__)
    torch.to_dlpack = torch.utils.dlpack.to_dlpack = _preparing_export(torch.utils.dlpack.to_dlpack)
    interface = torch.Tensor.__cuda_array_interface__.fget
    prepared = _preparing_export(interface)
    torch.Tensor.__cuda_array_interface__ = property(lambda x: prepared(x) if x.is_cuda else interface(x))


def _give_saved_leaves_back() -> None:
    """Custom functions may look for their attributes."""
    get_tensors = BackwardCFunction.saved_tensors.__get__
    BackwardCFunction.saved_tensors = property(
        functools.partial(_bridge.offload().with_own_leaves, get_tensors)
    )


def _refuse_data_parallel() -> None:
    replicate = torch.nn.Module._replicate_for_data_parallel

    @functools.wraps(replicate)
    def replicate_unless_offloaded(module: Any) -> Any:
        if calls.is_routed(module):
            raise _core.UnsupportedError(
                "DataParallel would copy all of an offloaded model to each GPU: "
                "use DistributedDataParallel, or show the process one GPU"
            )
        return replicate(module)

    torch.nn.Module._replicate_for_data_parallel = replicate_unless_offloaded


@functools.cache
def install() -> None:
    _give_saved_leaves_back()
    _prepare_exports()
    _keep_loaded_state()
    _refuse_data_parallel()
    replicas.adapt_replicas(session_of)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
