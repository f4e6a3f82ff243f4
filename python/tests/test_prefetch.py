"""Prefetching with NumPy alone: order, depth, exceptions, random draws, and every way to stop."""

import contextvars
import itertools
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
from test_process import output_of

import xmem

PATIENCE = 30  # seconds, for what must happen


def readers() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == "xmem prefetch"]


@pytest.fixture(autouse=True)
def no_thread_is_left() -> Iterator[None]:
    yield
    assert not readers()


class Counter:
    """An endless source of arrays, which counts those that have been asked for."""

    def __init__(self) -> None:
        self.count = 0
        self._changed = threading.Condition()

    def __iter__(self) -> Iterator[Any]:
        for value in itertools.count():
            with self._changed:
                self.count += 1
                self._changed.notify()
            yield np.full(100, value)

    def reaches(self, count: int, seconds: float = PATIENCE) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.count >= count, seconds)


def test_items_come_in_order_as_a_flush_gives_them() -> None:
    pool, items = xmem.Pool(), [{"x": np.full(3, value), "name": str(value)} for value in range(9)]
    moved = list(xmem.prefetch(items, pool))
    assert [(x["x"].tolist(), x["name"]) for x in moved] == [([value] * 3, str(value)) for value in range(9)]
    assert pool.live_blocks == len(items)
    assert all(x["x"] is item["x"] for x, item in zip(xmem.prefetch(items, "cpu"), items, strict=True))
    others = [None, StopIteration(), ValueError]
    assert list(xmem.prefetch(others, pool)) == others
    assert not list(xmem.prefetch([], pool))


@pytest.mark.parametrize("depth", [1, 3])
def test_it_reads_as_far_ahead_as_its_depth(depth: int) -> None:
    source = Counter()
    items = iter(xmem.prefetch(source, xmem.Pool(), depth=depth))
    assert (source.count, readers()) == (0, [])
    for taken in 1, 2, 3:
        assert next(items)[0] == taken - 1
        assert source.reaches(taken + depth)
        assert not source.reaches(taken + depth + 1, 0.01)


def test_the_length_is_the_iterables() -> None:
    items = [1, 2]
    prefetched: Any = xmem.prefetch(items, "cpu")
    items.append(3)
    assert (len(prefetched), list(prefetched), list(prefetched)) == (3, items, items)
    assert not hasattr(xmem.prefetch(Counter(), "cpu"), "__len__")
    assert not hasattr(xmem.prefetch(iter(items), "cpu"), "__len__")


def test_an_iterator_gives_an_iterator_that_loses_nothing() -> None:
    items = xmem.prefetch(iter(range(9)), "cpu")
    assert (next(items), list(itertools.islice(items, 2)), list(items)) == (0, [1, 2], [3, 4, 5, 6, 7, 8])
    assert next(items, None) is None


@pytest.mark.parametrize("named", [False, True])
def test_a_source_may_reuse_its_buffer(named: bool) -> None:
    def source() -> Iterator[Any]:
        batch = {"x": np.empty(1000)}
        for value in range(9):
            batch["x"][:] = value
            yield batch

    moved = list(xmem.prefetch(source(), xmem.Pool() if named else "cpu"))
    assert [set(batch["x"]) for batch in moved] == [{value} for value in range(9)]


def test_what_a_flush_leaves_alone_is_not_refused() -> None:
    class Opaque:
        def __init__(self) -> None:
            self.array = np.ones(3)

    items = [Opaque()]
    assert list(xmem.prefetch(iter(items), "cpu")) == items
    with pytest.raises(TypeError, match="left behind"):
        list(xmem.prefetch(iter(items), xmem.Pool()))


def test_exceptions_keep_their_place_and_the_rest_follows() -> None:
    def make(size: int) -> Any:
        return np.ones(size)

    items = xmem.prefetch(map(make, [1, -1, 2, 1 << 20, 3]), xmem.Pool(limit=1 << 20), depth=4)
    assert len(next(items)) == 1
    with pytest.raises(ValueError, match="negative") as caught:
        next(items)
    assert (caught.traceback[-1].name, readers()) == ("ones", [])
    assert len(next(items)) == 2
    with pytest.raises(xmem.OutOfMemoryError):
        next(items)
    assert list(map(len, items)) == [3]


@pytest.mark.parametrize("way", ["break", "raise", "close"])
def test_an_abandoned_pass_leaves_nothing(way: str) -> None:
    pool, threads = xmem.Pool(), []

    def source() -> Iterator[Any]:
        threads.append(threading.current_thread())
        try:
            yield from Counter()
        finally:
            threads.append(threading.current_thread())

    if way == "break":
        for _ in xmem.prefetch(source(), pool):
            break
        del _
    elif way == "raise":
        with pytest.raises(ZeroDivisionError):
            sum(1 // (len(item) - 100) for item in map(list, xmem.prefetch(source(), pool)))
    else:
        items = xmem.prefetch(source(), pool)
        next(items)
        items.close()
        assert next(items, None) is None
    assert (pool.live_bytes, readers()) == (0, [])
    assert threads == [threads[0]] * 2


def test_a_source_that_blocks_holds_nothing_up(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("xmem._prefetch._PATIENCE_SECONDS", 0.01)
    pool, is_blocked, gate = xmem.Pool(), threading.Event(), threading.Event()

    def source() -> Iterator[Any]:
        yield from np.ones((3, 100))
        is_blocked.set()
        assert gate.wait(PATIENCE)
        yield np.ones(100)

    items = xmem.prefetch(source(), pool)
    next(items), next(items)
    assert is_blocked.wait(PATIENCE)
    del items
    assert pool.live_bytes == 0
    (reader,) = readers()
    gate.set()
    reader.join(PATIENCE)
    assert pool.live_bytes == 0


def test_an_interrupt_a_fork_and_the_exit_with_passes_under_way() -> None:
    program = """
        xmem._prefetch._PATIENCE_SECONDS = 0.05
        def blocking():
            yield 1
            threading.Event().wait()

        blocked = xmem.prefetch(blocking(), "cpu")
        busy = xmem.prefetch(iter(lambda: [source], 0), xmem.Pool())
        next(blocked), next(busy)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            next(blocked)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        if os.fork() == 0:
            try:
                next(blocked)
            except xmem.UnsupportedError:
                raise SystemExit(sum(xmem.prefetch([3, 4], "cpu")))
        print(os.waitstatus_to_exitcode(os.wait()[1]), len(next(busy)))
    """
    assert output_of(program).split() == ["interrupted", "7", "1"]


@pytest.mark.parametrize("generator", [random, np.random], ids=["Python", "NumPy"])
@pytest.mark.parametrize("draws", [1, 9], ids=["a seed", "every item"])
def test_random_draws_keep_their_order(generator: Any, draws: int) -> None:
    def run(wrap: Callable[[Any], Any]) -> list[Any]:
        generator.seed(1)
        source = (generator.random() if place < draws else place for place in range(9))
        return [(item, generator.random()) for item in wrap(source)]

    assert run(lambda source: xmem.prefetch(source, "cpu")) == run(iter)


def test_a_source_is_read_ahead_once_it_stops_drawing() -> None:
    source = Counter()
    items = xmem.prefetch((x if x[0] else random.random() for x in source), "cpu")
    next(items)
    assert not source.reaches(2, 0.01)
    next(items)
    assert source.reaches(4)


def test_the_source_sees_the_context_variables() -> None:
    variable = contextvars.ContextVar[int]("variable")
    variable.set(7)
    assert list(xmem.prefetch((variable.get() for _ in range(2)), "cpu")) == [7, 7]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"iterable": 3}, TypeError, "iterable"),
        ({"device": "disk"}, xmem.ArgumentError, "no device"),
        ({"depth": 0}, xmem.ArgumentError, "depth"),
        ({"depth": 1.5}, TypeError, "depth"),
    ],
)
def test_bad_arguments_are_refused_by_name(
    change: dict[str, Any], error: type[Exception], words: str
) -> None:
    arguments: dict[str, Any] = {"iterable": [], "device": "cpu"} | change
    with pytest.raises(error, match=words):
        xmem.prefetch(**arguments)
