"""Moving a nest of arrays in one transfer, with the results that .to() would give leaf by leaf."""

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Container, Iterator, MappingView
from typing import Any, NamedTuple, TypeVar, cast

from ._containers import has_own_to
from ._frameworks import NUMPY, Framework, FrameworkName
from ._holders import Holder, commit_all, holder_for
from ._known import framework_named, framework_of
from ._nest import Nest
from ._pool import Place, Target, Timing
from ._search import ATOMS, arrays_within

Data = TypeVar("Data")


class _Flush(NamedTuple):
    target: Target
    wanted: Framework | None

    @property
    def device(self) -> Any:
        torch = sys.modules.get("torch")
        return torch.device(self.target.pool.device) if torch else self.target.pool.device

    def refuse_hidden(self, nest: Nest, kinds: set[type], passed_over: Container[int]) -> None:
        """Raises if a leaf that is left alone holds an array that would have had to move."""
        opaque = {
            x for x in kinds - ATOMS if framework_of(x) is NUMPY or not (framework_of(x) or has_own_to(x))
        }
        target = self.target._replace(copies_all=False)
        for leaf in nest.leaves if opaque else ():
            for array in arrays_within([leaf], passed_over) if type(leaf) in opaque else ():
                framework = cast("Framework", framework_of(type(array)))
                if array is not leaf and not framework.stays(array, target, self.wanted):
                    raise TypeError(
                        f"{nest.describe(leaf)}, holds a {type(array).__name__} that would be left behind: "
                        "give it a .to(), make it a dataclass or a pytree, or flush it apart from its arrays"
                    )

    def move(self, leaves: list[Any], kinds: set[type], *, keep_ties: bool) -> list[Any]:
        """What each leaf comes back as. The arrays of one framework travel together."""
        owners = {kind: framework_of(kind) for kind in kinds}
        frameworks = set(owners.values())
        results = list(leaves)
        for framework in sorted(filter(None, frameworks), key=lambda framework: framework.name):
            if len(frameworks) == 1:
                return framework.flush(leaves, self.target, self.wanted, keep_ties)
            places = [place for place, leaf in enumerate(leaves) if owners[type(leaf)] is framework]
            copies = framework.flush([leaves[place] for place in places], self.target, self.wanted, keep_ties)
            for place, copy in zip(places, copies, strict=True):
                results[place] = copy
        movers = {kind for kind, framework in owners.items() if not framework and has_own_to(kind)}
        return [self._by_own_to(x) if type(x) in movers else x for x in results] if movers else results

    def _by_own_to(self, leaf: Any) -> Any:
        into_pool = contextlib.nullcontext()
        if self.target.takes_all and "torch" in sys.modules:
            into_pool = importlib.import_module("._torch_mover", __package__).IntoPool(self.target)
        with into_pool:
            if self.target.may_queue and _takes_non_blocking(type(leaf).to):
                return leaf.to(self.device, non_blocking=True)
            return leaf.to(self.device)

    def with_ties(self, nest: Nest, kinds: set[type], *, keep_all: bool) -> Any:
        """The holders' tensors keep their ties, and wherever else they are in the nest they are the same."""
        owners = {id(leaf): leaf for leaf in nest.leaves if holder_for(type(leaf))}
        holders = [cast("type[Holder]", holder_for(type(owner)))(owner) for owner in owners.values()]
        new = owners | {id(tensor): tensor for holder in holders for tensor in holder.kept}
        tied = {id(leaf): leaf for holder in holders for leaf in holder.nest.leaves}
        self.refuse_hidden(nest, kinds, new)
        for holder in holders:
            self.refuse_hidden(holder.nest, _kinds_of(holder.nest.leaves), new)
        if keep_all:
            tied |= {id(leaf): leaf for leaf in nest.leaves}
        sources = [leaf for key, leaf in tied.items() if key not in new]
        new.update(zip(map(id, sources), self.move(sources, _kinds_of(sources), keep_ties=True), strict=True))
        loose = [leaf for leaf in nest.leaves if id(leaf) not in new]
        copies = iter(self.move(loose, _kinds_of(loose), keep_ties=False))
        result = nest.with_leaves(
            [new[id(leaf)] if id(leaf) in new else next(copies) for leaf in nest.leaves]
        )
        commit_all(holders, new, self.device)
        return result


def _kinds_of(leaves: list[Any]) -> set[type]:
    return set(map(type, leaves))


@functools.lru_cache
def _takes_non_blocking(method: Any) -> bool:
    return inspect.isfunction(method) and "non_blocking" in inspect.signature(method).parameters


def flush(
    data: Data,
    device: Place,
    *,
    framework: FrameworkName | None = None,
    keep_ties: bool = False,
    non_blocking: bool = False,
) -> Data:
    """Returns a nest with its arrays copied to a device or pool, as .to() would copy each, in one transfer.

    The call returns when the data has arrived. Arrays that are on the device already stay as they are, unless
    a pool is given. With `keep_ties`, arrays that shared memory do so again. PyTorch's modules and optimizers
    are moved in place, all or nothing, and keep their ties. An object with a .to() gives what that gives, and
    any other that hides an array is a TypeError.

    PyTorch's tensors and xmem's keep their class. NumPy's and CuPy's become NumPy's on the host and CuPy's on
    a GPU, or xmem's if that is not installed. With `framework`, all but PyTorch's become that one's.

    With `non_blocking`, PyTorch's tensors go to a GPU without waiting for the work that is queued there, and
    are ready on the current stream. Sources may be freed at once, but pinned ones not yet written.
    """
    target = Target.at(device)
    if non_blocking:
        target = target._replace(timing=Timing.NON_BLOCKING)
    wanted = None if framework is None else framework_named(framework, target.dev_id)
    return flush_to(data, target, wanted, keep_ties=keep_ties)


def flush_to(data: Data, target: Target, wanted: Framework | None = None, *, keep_ties: bool = False) -> Data:
    job = _Flush(target, wanted)
    if isinstance(data, (Iterator, MappingView)) and not has_own_to(type(data)):
        raise TypeError(f"the arrays in a {type(data).__name__} would be left alone: give a list of them")
    nest = Nest(data, "data")
    kinds = _kinds_of(nest.leaves)
    if keep_ties or any(map(holder_for, kinds)):
        return cast("Data", job.with_ties(nest, kinds, keep_all=keep_ties))
    job.refuse_hidden(nest, kinds, ())
    return cast("Data", nest.with_leaves(job.move(nest.leaves, kinds, keep_ties=False)))
