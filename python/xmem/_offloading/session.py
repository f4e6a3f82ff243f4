"""One offloaded model, whose tensors it keeps in a pool."""

import contextlib
import itertools
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args

import torch

from .. import _bridge, _core
from .._devices import CPU, device_name
from .._pool import Kind, Pool, default_pool, ends_on_disk, spare_host_bytes, tiers_from
from . import calls, replicas, steps, tensors
from .interrupts import interrupts_deferred
from .passes import Passes
from .room import Room, prefer_expandable_segments

sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


def sessions_of(parameters: Iterable[Any]) -> list["Session"]:
    listed = list(parameters) if sessions else []
    return [session for session in sessions if any(map(session.owns, listed))]


def session_of(parameters: Iterable[Any]) -> "Session | None":
    return next(iter(sessions_of(parameters)), None)


def check_offloadable(model: Any, optimizer: Any, dev_id: int, *, may_be_meta: bool = False) -> None:
    given = tensors.parameters_of(optimizer) if optimizer else []
    for name, tensor in (
        *tensors.named_tensors(model),
        *(("a parameter of the optimizer", x) for x in given),
    ):
        tensors.check_movable(name, tensor, may_be_meta=may_be_meta)
        if any(not session.is_provisional for session in sessions_of([tensor])):
            raise _core.InUseError(f"{name} is offloaded already: close that first")
        if dev_id == CPU and tensors.is_shared(tensor):
            raise _core.UnsupportedError(f"{name} lies in shared memory, which other processes may be using")
    if dev_id != CPU:
        replicas.check_unreplicated(set(map(id, model.parameters())))


class _Hooked(NamedTuple):
    parameter: Any
    core: int  # which torch.utils.swap_tensors exchanges, hooks and all
    hook: Any  # on its gradient, if it has one


class Session:
    """The model's modules keep it alive, and it keeps neither them nor the optimizers.

    One that is provisional holds a model that has been loaded into a pool, until another takes that over. It
    never gathers the model in host memory, which may have no room for it.
    """

    def __init__(self, model: Any, optimizer: Any, limit: int | None, dev_id: int, spill_to: Pool) -> None:
        """The model, which has passed `check_offloadable`, stays as it is until `begin`."""
        self._dev_id = dev_id
        self.device = torch.device(device_name(dev_id))
        self._root = id(model)
        self._modules = weakref.WeakValueDictionary({id(model): model})  # all that have ever been in it
        self._given = weakref.WeakSet([optimizer] if optimizer else [])
        self._optimizers = self._given.copy()
        self._parameters = {id(x): _Hooked(x, 0, None) for x in model.parameters()}
        self._room = None if dev_id == CPU else Room(dev_id, limit)
        self.spill_to = spill_to
        self._open_pool(limit)
        self._hooks = self.record.pack, _bridge.offload().unpack
        self.passes = Passes(self.pool)
        self._counting = threading.RLock()  # of passes, since threads may share a model
        self.has_begun = self.is_closed = self.is_provisional = False

    def owns(self, parameter: Any) -> bool:
        return id(parameter) in self._parameters

    # ---- the beginning ----

    def _open_pool(self, limit: int | None) -> None:
        bridge = _bridge.offload()
        if self._room:
            torch.cuda.init()
            prefer_expandable_segments()
            _bridge.allocator().ask_before_failing(bridge.give_way)
        kind: Kind = "plain" if self._dev_id == CPU else "pinned"
        home = self.spill_to
        is_addressable = home._dev_id == CPU and (kind == "plain" or get_args(Kind)[home._kind] != "plain")
        parking = home
        if not is_addressable or home.folder is not None:
            parking = Pool("cpu", kind=kind, limit=spare_host_bytes() if ends_on_disk(home) else None)
        self.pool, self.record = bridge.new_pool(Pool, self._dev_id, limit or sys.maxsize, home, parking)
        if self._room and limit is None:
            self.record.set_limit(self._room.next_limit(0, 0))

    def begin(self, *, stays_provisional: bool = False) -> None:
        _bridge.offload().intercept_new_operators()
        predecessors = sessions_of(hooked.parameter for hooked in self._parameters.values())
        self.is_provisional = stays_provisional or bool(predecessors)
        if predecessors:
            self._take_over(predecessors)
        try:
            self._move_in(has_predecessors=bool(predecessors))
        except BaseException:
            if self.is_provisional:
                self._route(self._contents().modules)
            else:
                self.close()
            raise
        self.is_provisional = stays_provisional
        if ends_on_disk(self.spill_to):  # what the model has left should leave the process
            default_pool().trim()
            _core.trim_heap()

    def _take_over(self, predecessors: list["Session"]) -> None:
        """All the members of other pools that it can take as they lie, or after a failure none."""
        for predecessor in predecessors:
            self._optimizers |= predecessor._optimizers
        taken = [(group, self.record.take_over(group[0])) for group in self._groups_to_move()]
        with interrupts_deferred():
            for predecessor in predecessors:
                predecessor._retire()
            sessions.add(self)
            for group, data in taken:
                if data is not None:
                    with tensors.changing(group[0]):
                        tensors.point_at(group, data)

    def _move_in(self, *, has_predecessors: bool) -> None:
        self.has_begun = True
        sessions.add(self)
        for group in self._groups_to_move():
            if (
                group[0].device != self.device
                or tensors.needs_own_storage(group, self.record.limit // 4)
                or (has_predecessors and self.record.lies_in_another(group[0]))
            ):
                tensors.move(group, self._dev_id)
            self.keep(group)
        for module in self._contents().modules:
            if isinstance(module, torch.nn.RNNBase):  # as after .to(), since cuDNN wants one block
                module.flatten_parameters()
                self.keep(module.parameters())
        self._survey()

    # ---- the model's tensors, which the user may replace at any time ----

    def _contents(self) -> tensors.Contents:
        return tensors.Contents(*_bridge.offload().contents_of(self._modules.values()))

    def _own_parameters(self, found: list[Any]) -> dict[int, Any]:
        """By their ids. A functional call puts plain tensors in their places, which stay the caller's."""
        own = [x for x in found if id(x) in self._parameters or issubclass(type(x), torch.nn.Parameter)]
        return {id(x): x for x in itertools.chain(own, *map(tensors.parameters_of, self._given))}

    def _tensors(self, parameters: dict[int, Any], buffers: list[Any]) -> list[Any]:
        bridge = _bridge.offload()
        states = [
            state for each in self._optimizers for x, state in each.state.items() if id(x) in parameters
        ]
        gradients = bridge.gradients_of(parameters.values())
        return [*parameters.values(), *gradients, *buffers, *bridge.tensors_in(states)]

    def _groups_to_move(self) -> Iterator[list[Any]]:
        _, found, buffers = self._contents()
        counts = [x for each in self._optimizers for x in tensors.steps_beside_parameters(each)]
        known = {key: hooked.parameter for key, hooked in self._parameters.items()}
        listed = self._tensors(known | self._own_parameters(found), buffers) + counts
        return tensors.tied_groups(x for x in listed if not x.is_meta)

    def keep(self, found: Iterable[Any]) -> None:
        for group in tensors.tied_groups(self.record.keep(found)):
            if not tensors.is_shared(group[0]):
                tensors.move(group, self._dev_id)
                self.record.keep(group)

    def _route(self, modules: list[Any]) -> None:
        for module in itertools.filterfalse(calls.is_routed, modules):
            self._modules[id(module)] = module
            calls.route(module, self._begin_call, self._hooks)

    def _survey(self) -> None:
        modules, found, buffers = self._contents()
        self._route(modules)
        parameters = self._own_parameters(found)
        self._hook_gradients(parameters)
        self.keep(self._tensors(parameters, buffers))
        self.record.dismiss_leftovers()
        _bridge.offload().intercept_new_operators()

    def _hook_gradients(self, parameters: dict[int, Any]) -> None:
        """Of these parameters, and of no others."""
        hooked = self._parameters
        for key in hooked.keys() - parameters.keys():
            if hook := hooked.pop(key).hook:
                hook.remove()
        for key, x in parameters.items():
            _, core, hook = hooked.get(key) or hooked.setdefault(key, _Hooked(x, 0, None))
            if not hook and x.requires_grad and x.is_leaf:
                hook = x.register_post_accumulate_grad_hook(self.record.keep_gradient)
                hooked[key] = _Hooked(x, x._cdata, hook)
            elif hook and core != x._cdata:
                x._post_accumulate_grad_hooks = x._post_accumulate_grad_hooks
                hooked[key] = _Hooked(x, x._cdata, hook)

    # ---- passes ----

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _begin_call(self, module: Any) -> None:
        if self.is_closed or torch._C._are_functorch_transforms_active():
            return
        with self._counting:
            if self.passes.begins_round(id(module), is_root=id(module) == self._root):
                if self.passes.end_round():
                    if self._room:
                        self.record.set_limit(self._room.next_limit(self.record.limit, self.pool.live_bytes))
                    self.record.end_pass()
                self._survey()
            self.passes.note_call(id(module), has_gradients=torch.is_grad_enabled())

    def keep_state(self, optimizer: Any, parameters: Iterable[Any]) -> None:
        """A step must go on. What finds no room now fails the next pass, before that changes anything."""
        bridge, own = _bridge.offload(), list(filter(self.owns, parameters))
        strays = [] if self.record.addresses_homes else own + bridge.gradients_of(own)
        with contextlib.suppress(_core.OutOfMemoryError, _core.FileError):
            self.keep(bridge.tensors_in(map(optimizer.state.get, own)) + strays)

    def end_step(self, optimizer: Any) -> None:
        self._optimizers.add(optimizer)
        if not steps.is_separable(optimizer):
            self.keep_state(optimizer, tensors.parameters_of(optimizer))
        with self._counting:
            self.passes.note_step(id(optimizer))

    # ---- the end ----

    def _unroute(self) -> None:
        sessions.discard(self)
        for module in self._contents().modules:
            calls.restore(module)

    def close(self) -> None:
        with interrupts_deferred():
            if self.is_closed:
                return
            self._unroute()
            for group in self._groups_to_move():
                if group[0].is_cuda:
                    tensors.move(group, CPU)
            self.record.close()
            self._retire()
            for tier in tiers_from(self.spill_to):
                tier.trim()

    def _retire(self) -> None:
        """Members that no other session has taken over stay in the pool, where operators still find them."""
        self._unroute()
        self._hook_gradients({})
        self.is_closed = True
