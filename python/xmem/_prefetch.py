"""Flushing the items of an iterable ahead of the loop that takes them."""

import atexit
import contextlib
import contextvars
import functools
import operator
import threading
import weakref
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, SupportsIndex, TypeVar, cast, overload

from . import _core
from ._delivery import Delivery
from ._devices import CPU
from ._flush import flush_to
from ._pool import Place, Target, Timing
from ._thread_state import dismiss_openmp_team, half_an_openmp_team, random_states, settings_of_this_thread

Item = TypeVar("Item", covariant=True)  # noqa: PLC0105

_PATIENCE_SECONDS = 1.0  # for a source to return, once its items are no longer wanted


class _Plan(NamedTuple):
    target: Target
    depth: int
    shares_iterator: bool  # with the iterable's next pass, as a DataLoader with persistent workers does


class _Reader:
    """A thread that answers each request with a flushed item, and works ahead. It ends with an exception.

    An item is moved before the next is read, so the source may reuse its buffers. All of the source's code
    runs on this thread, since a generator may hold a lock or one of its thread's modes across a yield.
    """

    def __init__(self, source: Iterator[Any], plan: _Plan) -> None:
        self.source = source
        self._plan = plan
        self._requests: SimpleQueue[None] = SimpleQueue()
        self._replies: SimpleQueue[Delivery | BaseException] = SimpleQueue()
        self._is_moving = self._is_stopped = False
        settings = settings_of_this_thread()
        if plan.target.dev_id != CPU:
            dismiss_openmp_team()
            settings.append(half_an_openmp_team())
        run = functools.partial(contextvars.copy_context().run, self._run, settings)
        self._thread = threading.Thread(target=run, name="xmem prefetch", daemon=True)
        atexit.register(self.stop)  # a thread that is cut off inside a library takes the process with it
        self._thread.start()

    def ask(self) -> Delivery | BaseException:
        if not self._thread.is_alive() and self._replies.empty():
            raise _core.UnsupportedError("a prefetch's thread does not outlast a fork: begin another pass")
        self._requests.put(None)
        return self._replies.get()

    def stop(self) -> None:
        """If the source blocks, the thread is left to end when that returns. Any thread may call this."""
        if self._is_stopped:
            return
        self._is_stopped = True
        self._requests.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE_SECONDS)
            if self._is_moving or self._plan.shares_iterator:
                self._thread.join()
        with contextlib.suppress(Empty):
            while True:
                self._replies.get_nowait()
        self._replies.put(StopIteration())  # for another thread that is waiting
        atexit.unregister(self.stop)

    # ---- on the thread ----

    def _run(self, settings: list[AbstractContextManager[Any]]) -> None:
        with contextlib.ExitStack() as entered:
            try:
                for setting in settings:
                    entered.enter_context(setting)
                self._read()
            except BaseException as error:
                self._reply(error)
            if self._is_stopped:
                self.source = iter(())

    def _read(self) -> None:
        """A source's draws from a global generator would race with the loop's. So it is read only while the
        loop waits, until it gives an item without any."""
        is_ahead, unasked = False, 0
        while True:
            if unasked > 0:
                unasked -= 1
            else:
                self._requests.get()
            if self._is_stopped:
                return
            before = None if is_ahead else random_states()
            item = next(self.source)
            if not is_ahead and random_states() == before:
                is_ahead, unasked = True, self._plan.depth
            self._move(item)
            del item

    def _move(self, item: Any) -> None:
        self._is_moving = True
        try:
            if not self._is_stopped:
                self._reply(Delivery(flush_to(item, self._plan.target), self._plan.target.dev_id))
        finally:
            self._is_moving = False

    def _reply(self, reply: Delivery | BaseException) -> None:
        if not self._is_stopped:
            self._replies.put(reply)


class _Pass(Iterator[Item]):
    """Nothing is read before the first item is asked for. It goes on after an error, if the source does."""

    def __init__(self, source: Iterator[Item], plan: _Plan) -> None:
        self._source: Iterator[Item] | None = source  # while no reader has it
        self._reader: _Reader | None = None
        self._plan = plan

    def __next__(self) -> Item:
        if self._source is not None:
            self._reader, self._source = _Reader(self._source, self._plan), None
        reader = self._reader
        reply = reader.ask() if reader else StopIteration()
        if isinstance(reply, Delivery):
            return cast("Item", reply.take())
        if reader and not isinstance(reply, StopIteration):
            self._source, self._reader, reader.source = reader.source, None, iter(())
            reader.stop()
        else:
            self.close()
        try:
            raise reply
        finally:
            del reply  # whose traceback holds this frame

    def close(self) -> None:
        """Ends the pass, and frees the items that were moved ahead. Dropping it does the same."""
        reader, self._source, self._reader = self._reader, None, None
        if reader:
            reader.stop()
            reader.source = iter(())

    __del__ = close


class _SizedPass(_Pass[Item]):
    def __init__(self, source: Iterator[Item], plan: _Plan) -> None:
        super().__init__(source, plan)
        self._sized = cast("Sized", source)

    def __len__(self) -> int:
        return len(self._sized)


class _Prefetch(Generic[Item]):
    def __init__(self, iterable: Iterable[Item], plan: _Plan) -> None:
        self._iterable, self._plan = iterable, plan
        self._passes: weakref.WeakSet[_Pass[Item]] = weakref.WeakSet()

    def __iter__(self) -> _Pass[Item]:
        for earlier in self._passes if self._plan.shares_iterator else ():
            earlier.close()
        latest = _Pass(iter(self._iterable), self._plan)
        self._passes.add(latest)
        return latest


class _SizedPrefetch(_Prefetch[Item]):
    def __len__(self) -> int:
        return len(cast("Sized", self._iterable))


class _SizedIterable(Iterable[Item], Sized, Protocol): ...


@overload
def prefetch(iterable: Iterator[Item], device: Place, *, depth: int = 2) -> _Pass[Item]: ...
@overload
def prefetch(iterable: _SizedIterable[Item], device: Place, *, depth: int = 2) -> _SizedPrefetch[Item]: ...
@overload
def prefetch(iterable: Iterable[Item], device: Place, *, depth: int = 2) -> Iterable[Item]: ...
def prefetch(iterable: Iterable[Item], device: Place, *, depth: int = 2) -> Iterable[Item]:
    """Gives each item as `flush` would, while a thread reads and moves up to `depth` of the next ones.

    An item is ready on the stream that is current when it is taken. The result has the iterable's length, if
    that has one, and can be iterated again, if that can; an iterator gives an iterator. Exceptions are raised
    in their items' places. A pass stops when its iterator is dropped or closed.

    A source that draws from a global random generator is not read ahead until an item needs no draw.
    Arrays that are on the device already are copied too, unless the iterable is a list or a tuple.
    """
    if not isinstance(iterable, Iterable) and not hasattr(type(iterable), "__getitem__"):
        raise TypeError(f"the iterable is a {type(iterable).__name__}, which cannot be iterated")
    if not isinstance(depth, SupportsIndex):
        raise TypeError(f"the depth is {depth!r}, and must be a whole number of items")
    if depth < 1:
        raise _core.ArgumentError(f"the depth is {depth}, and must be at least 1")
    target = Target.at(device)._replace(timing=Timing.AHEAD, copies_all=type(iterable) not in (list, tuple))
    plan = _Plan(target, operator.index(depth), getattr(iterable, "persistent_workers", False) is True)
    if isinstance(iterable, Iterator):
        return (_SizedPass if isinstance(iterable, Sized) else _Pass)(iterable, plan)
    return (_SizedPrefetch if isinstance(iterable, Sized) else _Prefetch)(iterable, plan)
