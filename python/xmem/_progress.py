"""Showing how far a long load or save has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

Report: TypeAlias = Callable[[int, int], object]
Progress: TypeAlias = Report | bool | None


class _Line:
    """One line on stderr. A terminal has it rewritten, and a log gets a new one now and then."""

    def __init__(self, action: str) -> None:
        self._action = action
        self._rewrites = sys.stderr.isatty()
        self._begun = self._shown = time.monotonic()
        self._is_open = False

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done < total and now - self._shown < (0.1 if self._rewrites else 10):
            return
        self._shown, self._is_open = now, self._rewrites
        share = done * 100 // total if total else 100
        text = f"{self._action}: {share}% of {total / 2**20:,.0f} MiB in {now - self._begun:.1f} s"
        print(f"\r{text}" if self._rewrites else f"{text}\n", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._is_open:
            print(file=sys.stderr)


@contextlib.contextmanager
def reporting(progress: Progress, action: str) -> Iterator[Report | None]:
    """What to call with the bytes done and their total, for a `progress` argument."""
    if progress is True:
        with contextlib.closing(_Line(action)) as line:
            yield line
    elif progress is None or progress is False:
        yield None
    elif callable(progress):
        yield progress
    else:
        raise TypeError(f"progress is True, or a callable that takes done and total, and not {progress!r}")
