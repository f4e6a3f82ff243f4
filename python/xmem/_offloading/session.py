"""One offloaded model: keeping its tensors in the pool, and finding the ends of its passes."""

import contextlib
import functools
import itertools
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import _bridge, _core
from .._devices import CPU, device_name
from .._pool import Kind, Pool
from . import replicas, steps, tensors
from .interrupts import interrupts_deferred
from .room import Room, prefer_expandable_segments

_CALL = "_compiled_call_impl"  # a module calls this in place of its own `_call_impl`, if it has one

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Counts(NamedTuple):
    bytes_in: int = 0
    bytes_out: int = 0
    misses: int = 0
    stall_nanoseconds: int = 0


class _Call(functools.partial[Any]):
    """What a module's call goes through. Copies and pickles of the module get None in its place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Session:
    """The model's modules keep it alive, and it keeps neither them nor the optimizers."""

    def __init__(
        self, model: Any, optimizer: Any, limit: int | None, dev_id: int, spill_to: Pool | None
    ) -> None:
        self._bridge = _bridge.offload()
        self._model = weakref.ref(model)
        self._given = weakref.WeakSet([optimizer] if optimizer else [])
        self._optimizers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._parameters: dict[int, tuple[Any, Any]] = {}  # with their hooks
        self._dev_id = dev_id
        self.device = torch.device(device_name(dev_id))
        self._check(model)

        self._room = None if dev_id == CPU else Room(dev_id, limit)
        self._open_pool(limit, spill_to)
        self._hooks = functools.partial(self._bridge.pack, self._record), self._bridge.unpack
        self._called: set[int] = set()  # the modules that have had an outermost call in this pass
        self._awaits_step = False
        self._counts = Counts()
        self.last_pass: Counts | None = None
        self.is_closed = False
        try:
            self._begin(optimizer)
        except BaseException:
            self.close()
            raise

    def limits(self) -> tuple[int, int]:
        """The one in force, and the lowest that would have done so far."""
        return self._bridge.limits(self._record)

    def parked_bytes(self, count: int) -> Any:
        return self._bridge.parked_bytes(self._record, count)

    def owns(self, parameter: Any) -> bool:
        return id(parameter) in self._parameters

    # ---- the beginning ----

    def _check(self, model: Any) -> None:
        for name, parameter in model.named_parameters():
            tensors.check_movable(f"the parameter {name}", parameter)
            if _session_of([parameter]):
                raise _core.InUseError(f"the parameter {name} is offloaded already: close that first")
        for name, buffer in model.named_buffers():
            tensors.check_movable(f"the buffer {name}", buffer)
        for optimizer in self._given:
            for parameter in tensors.parameters_of(optimizer):
                tensors.check_movable("a parameter of the optimizer", parameter)
        if self._dev_id != CPU:
            replicas.check_unreplicated(set(map(id, model.parameters())))

    def _open_pool(self, limit: int | None, spill_to: Pool | None) -> None:
        if self._room:
            torch.cuda.init()
            prefer_expandable_segments()
            _bridge.allocator().ask_before_failing(self._bridge.give_way)
        kind: Kind = "plain" if self._dev_id == CPU else "pinned"
        home = self._spill_to = spill_to or Pool("cpu", kind=kind)
        is_addressable = home._dev_id == CPU and (kind == "plain" or get_args(Kind)[home._kind] != "plain")
        parking = home if is_addressable else Pool("cpu", kind=kind)
        self.pool, self._record = self._bridge.new_pool(
            Pool, self._dev_id, limit or sys.maxsize, home, parking
        )
        if self._room and limit is None:
            self._bridge.set_limit(self._record, self._room.next_limit(0, 0))

    def _begin(self, optimizer: Any) -> None:
        _watch_optimizers()
        replicas.adapt_replicas(_session_of)
        _sessions.add(self)
        if optimizer:
            self._enrol(optimizer)
        self._bridge.end_survey(self._record, False)
        for group in self._groups_to_move():
            if group[0].device != self.device or tensors.is_excerpt(group, self.limits()[0] // 4):
                tensors.move(group, self._dev_id)
            self._keep(group)
        self._flatten_recurrent_layers()
        self._survey()

    def _flatten_recurrent_layers(self) -> None:
        """As .to() has them do, since cuDNN wants their weights in one block."""
        for module in self._modules():
            if isinstance(module, torch.nn.RNNBase) and self._dev_id != CPU:
                module.flatten_parameters()
                self._keep(module.parameters())

    # ---- the model's tensors, which the user may replace at any time ----

    def _modules(self) -> list[Any]:
        model = self._model()
        return [] if model is None else tensors.modules_of(model)

    def _own_parameters(self, modules: list[Any]) -> dict[int, Any]:
        """By their ids. A functional call puts plain tensors in their places, which stay the caller's."""
        found = [x for module in modules for x in module._parameters.values()]
        own = [x for x in found if issubclass(type(x), torch.nn.Parameter)]
        return {id(x): x for x in itertools.chain(own, *map(tensors.parameters_of, self._given))}

    def _tensors(self, modules: list[Any], parameters: dict[int, Any]) -> list[Any]:
        buffers = [x for module in modules for x in module._buffers.values() if x is not None]
        states = [
            state for each in self._optimizers for x, state in each.state.items() if id(x) in parameters
        ]
        return [
            *parameters.values(),
            *tensors.gradients_of(parameters.values()),
            *buffers,
            *tensors.tensors_in(states),
        ]

    def _groups_to_move(self) -> Iterator[list[Any]]:
        modules = self._modules()
        counts = [x for each in self._optimizers for x in tensors.steps_beside_parameters(each)]
        return tensors.tied_groups(self._tensors(modules, self._own_parameters(modules)) + counts)

    def _keep(self, found: Iterable[Any]) -> None:
        for group in tensors.tied_groups(self._bridge.keep(self._record, found)):
            tensors.move(group, self._dev_id)
            self._bridge.keep(self._record, group)

    def _survey(self) -> None:
        modules = self._modules()
        for module in modules:
            former = module.__dict__.get(_CALL)
            if type(former) is not _Call:
                call = self._bridge.call_module
                module.__dict__[_CALL] = _Call(
                    call, self._begin_call, self._hooks, weakref.ref(module), former
                )
        parameters = self._own_parameters(modules)
        self._hook_gradients(parameters.values())
        self._keep(self._tensors(modules, parameters))
        self._bridge.end_survey(self._record, False)

    def _hook_gradients(self, parameters: Iterable[Any]) -> None:
        """Of these parameters, and of no others."""
        former, self._parameters = self._parameters, {}
        keep_gradient = functools.partial(self._bridge.keep_gradient, self._record)
        for parameter in parameters:
            _, hook = former.pop(id(parameter), (None, None))
            if not hook and parameter.requires_grad and parameter.is_leaf:
                hook = parameter.register_post_accumulate_grad_hook(keep_gradient)
            self._parameters[id(parameter)] = parameter, hook
        for _, hook in former.values():
            if hook:
                hook.remove()

    # ---- passes ----

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _begin_call(self, module: Any) -> None:
        """A step ends a pass of training. Any other has ended when its first call comes again."""
        if torch._C._are_functorch_transforms_active():
            return
        self._awaits_step |= torch.is_grad_enabled() and bool(self._optimizers)
        if id(module) in self._called and not self._awaits_step:
            self._end_pass()
        if not self._called:
            if self._room:
                self._bridge.set_limit(
                    self._record, self._room.next_limit(self.limits()[0], self.pool.live_bytes)
                )
            self._survey()
        self._called.add(id(module))

    def _end_pass(self) -> None:
        self._called.clear()
        self._awaits_step = False
        self._bridge.end_pass(self._record)
        pool, before = self.pool, self._counts
        self._counts = Counts(
            pool.spill_in_bytes, pool.spill_out_bytes, pool.spill_misses, pool.stall_nanoseconds
        )
        self.last_pass = Counts(*(now - then for now, then in zip(self._counts, before, strict=True)))

    # ---- optimizers ----

    def _enrol(self, optimizer: Any) -> None:
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = optimizer.register_load_state_dict_pre_hook(self._receive_state)

    def _receive_state(self, optimizer: Any, saved: dict[str, Any]) -> dict[str, Any]:
        """Loading would bring all of the state to the device at once."""
        keys = (key for group in saved["param_groups"] for key in group["params"])
        state = dict(saved["state"])
        for key, parameter in zip(keys, tensors.parameters_of(optimizer), strict=False):
            if key in state and self.owns(parameter):
                state[key] = {name: self._received(name, x, parameter) for name, x in state[key].items()}
        return saved | {"state": state}

    def _received(self, name: str, value: Any, parameter: Any) -> Any:
        if name == "step" or not isinstance(value, torch.Tensor):
            return value
        value = value.to(self.device, parameter.dtype if parameter.is_floating_point() else None).detach()
        self._keep([value])
        return value

    def keep_state(self, optimizer: Any, parameters: Iterable[Any]) -> None:
        """A step must go on. What finds no room now fails the next pass, before that changes anything."""
        with contextlib.suppress(_core.OutOfMemoryError):
            self._keep(tensors.tensors_in(optimizer.state.get(x) for x in parameters if self.owns(x)))

    def end_step(self, optimizer: Any) -> None:
        self._enrol(optimizer)
        if not steps.is_separable(optimizer):
            self.keep_state(optimizer, tensors.parameters_of(optimizer))
        self._end_pass()

    # ---- the end ----

    def close(self) -> None:
        with interrupts_deferred():
            if not self.is_closed:
                self._unhook()
                self._move_to_host()
                self._bridge.end_survey(self._record, True)
                self.is_closed = True
                self._spill_to.trim()

    def _unhook(self) -> None:
        _sessions.discard(self)
        for module in self._modules():
            call = module.__dict__.get(_CALL)
            if type(call) is _Call and (former := module.__dict__.pop(_CALL).args[-1]):
                module.__dict__[_CALL] = former
        self._hook_gradients([])
        for hook in self._optimizers.values():
            hook.remove()

    def _move_to_host(self) -> None:
        for group in self._groups_to_move():
            if group[0].is_cuda:
                tensors.move(group, CPU)


def _sessions_of(parameters: Iterable[Any]) -> list[Session]:
    listed = list(parameters) if _sessions else []
    return [session for session in _sessions if any(map(session.owns, listed))]


def _session_of(parameters: Iterable[Any]) -> Session | None:
    return next(iter(_sessions_of(parameters)), None)


def _before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_compiling() or not _sessions or not steps.is_separable(optimizer):
        return None
    sessions = _sessions_of(tensors.parameters_of(optimizer))
    if not sessions:
        return None

    def keep_state(parameters: list[Any]) -> None:
        for session in sessions:
            session.keep_state(optimizer, parameters)

    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    most = min(session.limits()[0] for session in sessions) // 32
    return args[:1], kwargs | {"closure": steps.slicing_closure(optimizer, closure, most, keep_state)}


def _after_step(optimizer: Any, _args: object, _kwargs: object) -> None:
    if not torch.compiler.is_compiling() and _sessions:
        for session in _sessions_of(tensors.parameters_of(optimizer)):
            session.end_step(optimizer)


@functools.cache
def _watch_optimizers() -> None:
    """All of them, since a trainer may make its own."""
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
