"""Finding the passes of a loop that nobody marks.

A round is what happens from an outermost call until a step has been taken, or that call comes again. Most
loops repeat one round. Some take turns with a few, as in accumulation, or with a generator and a critic, and
then a pass is one turn of each.
"""

from collections import Counter, deque
from typing import NamedTuple

from .._pool import Pool, tier_over_disk

_LONGEST = 16  # rounds in a pass. A rarer one disturbs the schedule for less than it would take to learn
_OVERDUE = 4  # calls of each module, without the first one


class Counts(NamedTuple):
    bytes_in: int = 0
    bytes_out: int = 0
    misses: int = 0
    stall_nanoseconds: int = 0
    disk_read: int = 0
    disk_written: int = 0


class Period:
    """Of a sequence, by the longest stretch at its end that repeats at least once in whole."""

    def __init__(self) -> None:
        self._latest: deque[object] = deque([None] * _LONGEST, _LONGEST)
        self._matches = [0] * _LONGEST  # at each distance

    def after(self, item: object) -> int:
        pairs = zip(self._matches, self._latest, strict=True)
        self._matches = [count + 1 if earlier == item else 0 for count, earlier in pairs]
        self._latest.appendleft(item)
        whole = [count if count > place else 0 for place, count in enumerate(self._matches)]
        return whole.index(max(whole)) + 1


class Passes:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._over_disk = tier_over_disk(pool)
        self._period = Period()
        self._calls: list[tuple[int, bool]] = []  # of this round: each module, and whether it had gradients
        self._modules: Counter[int] = Counter()
        self._steps: set[int] = set()
        self._rounds = 0  # in this pass
        self._at_start = self._totals()
        self._last: Counts | None = None

    def _totals(self) -> Counts:
        pool, last = self._pool, self._over_disk
        own = pool.spill_in_bytes, pool.spill_out_bytes, pool.spill_misses, pool.stall_nanoseconds
        return Counts(*own, last.spill_in_bytes, last.spill_out_bytes) if last else Counts(*own)

    def _of_this_round(self) -> Counts:
        return Counts(*(now - then for now, then in zip(self._totals(), self._at_start, strict=True)))

    def latest(self) -> Counts:
        """Of the latest round that is known to be whole, if there is one."""
        return self._last if self._last and not self._steps else self._of_this_round()

    def note_step(self, optimizer: int) -> None:
        self._steps.add(optimizer)

    def begins_round(self, module: int, *, is_root: bool) -> bool:
        """The first call may never come again, as an encoder's does not while its decoder runs. Another then
        takes its place, but not one that many layers share."""
        if not self._calls or self._steps or module == self._calls[0][0]:
            return True
        mean = len(self._calls) / len(self._modules)
        return module in self._modules and (
            is_root or (mean >= _OVERDUE and self._modules[module] <= 2 * mean)
        )

    def end_round(self) -> bool:
        """Returns whether that ends a pass."""
        has_happened = bool(self._calls or self._steps)
        self._last = self._of_this_round() if has_happened else None
        self._at_start = self._totals()
        self._rounds += has_happened
        is_over = has_happened and self._rounds >= self._period.after((self._calls, self._steps))
        self._rounds *= not is_over
        self._calls, self._modules, self._steps = [], Counter(), set()
        return is_over

    def note_call(self, module: int, *, has_gradients: bool) -> None:
        self._calls.append((module, has_gradients))
        self._modules[module] += 1
