"""What the benchmarks of operations share. They call xmem through ctypes, so that it and its peer are timed
in one process on the same memory."""

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from xmem_ctypes import CODES, CPU, Tensor, library, make, to_c

MIB = 1 << 20
BF16 = 13


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def chosen_tables(description: str | None) -> tuple[bool, bool]:
    """From the command line: whether to print the host's tables, and the GPU's."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=["host", "gpu"])
    only = parser.parse_args().only
    has_gpu = library.xm_gpu_count() > 0 and has_torch()
    if only != "host" and not has_gpu:
        print("The GPU's table is skipped: it needs a GPU and PyTorch.", file=sys.stderr)
    return only != "gpu", only != "host" and has_gpu


def median_seconds(run: Callable[[], object], wait: Callable[[], object], calls: int) -> float:
    """Of one call among `calls` in a row. The first of five samples warms the pools."""
    samples = []
    for _ in range(5):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        samples.append((time.perf_counter() - start) / calls)
    return statistics.median(samples[1:])


def wrap(array: Any) -> Tensor:  # noqa: ANN401
    """A tensor over the memory of a NumPy array, or of a PyTorch tensor on the GPU."""
    if isinstance(array, np.ndarray):
        strides = np.array(array.strides, np.int64) // array.itemsize
        return make("xm_wrap", CPU, CODES[array.dtype], array.shape, strides, array, None, None)
    name = str(array.dtype).removeprefix("torch.")
    code = BF16 if name == "bfloat16" else CODES[np.dtype(name)]
    strides = np.array(array.stride(), np.int64)
    return make("xm_wrap", 0, code, tuple(array.shape), strides, array.data_ptr(), None, None)


@dataclass
class Race:
    """xmem's function with its arguments, among which the peer's arrays stand for tensors; and the peer's way
    to the same result."""

    name: str
    function: str
    arguments: tuple[object, ...]
    peer: Callable[[], Any]
    random: bool = False  # so that only the results' means agree


def is_array(argument: object) -> bool:
    return hasattr(argument, "nbytes")


def check(race: Race, ours: Tensor, expected: Any) -> None:  # noqa: ANN401
    actual = (
        np.empty_like(expected) if isinstance(expected, np.ndarray) else expected.new_empty(expected.shape)
    )
    if library.xm_assign(wrap(actual), ours) != 0:
        sys.exit(f"{race.name}: {library.xm_last_error().decode()}")
    if race.random:
        actual, expected = actual.mean(), expected.mean()
    tolerance = 2e-2 if expected.itemsize == 2 else 1e-3 if race.random else 1e-4  # noqa: PLR2004
    close = actual == expected
    if not close.all():
        close |= abs(actual - expected) <= tolerance * (abs(expected) + abs(expected).mean())
    if not close.all():
        sys.exit(f"{race.name}: xmem and its peer disagree")


def run_race(race: Race, dev_id: int) -> tuple[int, float, float]:
    """The bytes that must be read and written, and the seconds of xmem and of the peer."""
    scope = library.xm_scope_begin()
    arguments = [to_c(wrap(argument) if is_array(argument) else argument) for argument in race.arguments]
    expected = race.peer()
    expected = np.asarray(expected) if dev_id == CPU else expected
    check(race, make(race.function, *arguments), expected)
    moved = sum(getattr(argument, "nbytes", 0) for argument in (*race.arguments, expected))

    function = library[race.function]
    function.restype = Tensor
    wait, calls = partial(library.xm_sync, dev_id), 1 if dev_id == CPU else 20
    ours = median_seconds(lambda: library.xm_release(function(*arguments)), wait, calls)
    theirs = median_seconds(race.peer, wait, calls)
    library.xm_scope_end(Tensor(scope))
    return moved, ours, theirs


def print_races(title: str, dev_id: int, races: Iterable[Race], copy: Callable[[], Any]) -> None:
    """`copy` makes a plain copy of the size that the races are about."""
    peer = "NumPy" if dev_id == CPU else "PyTorch"
    copy_speed = 2 * copy().nbytes / median_seconds(copy, partial(library.xm_sync, dev_id), 20)
    print(f"## {title}\n\nGB/s read plus written, with the new result's allocation. ", end="")
    print(f"{peer}'s plain copy makes {copy_speed / 1e9:,.1f}.\n")
    print(f"| Case | xmem | {peer} | Share of copy | Times {peer} |\n|---|--:|--:|--:|--:|")
    for race in races:
        moved, ours, theirs = run_race(race, dev_id)
        speeds = f"{moved / ours / 1e9:,.1f} | {moved / theirs / 1e9:,.1f}"
        print(
            f"| {race.name} | {speeds} | {moved / ours / copy_speed:.0%} | {theirs / ours:.2f} |", flush=True
        )
    print()
