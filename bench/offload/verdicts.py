"""The results on one model as markdown, and whether they are what was asked."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import tables
from bus import Bus
from contenders import Contender, Xmem
from floor import floor_of
from rows import Row
from tables import mib
from trial import Result
from workload import MIB

HOST_FACTOR, HOST_ALLOWANCE = 1.1, 512 * MIB  # times the bytes kept there, and beside those

COLUMNS = (
    *("Row", "Contender", "Limit", "ms a pass", "Floor, ms", "Times floor"),
    *("GPU, process", "Allocated", "Reserved", "Host", "Host, peak", "Kept there"),
    *("Down", "Up", "Misses", "Stalled, ms", "Outputs"),
)
LEGEND = (
    "Sizes are in MiB. Times, bytes moved, misses and stalls are means of warm passes. The GPU's memory is "
    "the peak of all passes: the whole process's, and what PyTorch has allocated and reserved of that. The "
    "host's is what is resident after the last pass, pinned memory included, and at most since the start. "
    "What xmem keeps there is the most at the end of any warm phase."
)


def line(*cells: str) -> None:
    tables.row(*cells, *[""] * (len(COLUMNS) - len(cells)))


def kept(result: Result) -> int:
    return max(counters.kept for counters in result.counters)


def traffic(result: Result) -> tuple[str, ...]:
    if not result.counters:
        return ("",) * 5
    first, last, passes = result.counters[0], result.counters[-1], result.passes
    return (
        mib(kept(result)),
        mib((last.down - first.down) / passes),
        mib((last.up - first.up) / passes),
        f"{(last.misses - first.misses) / passes:.1f}",
        f"{(last.stalled - first.stalled) / passes / 1e6:.1f}",
    )


@dataclass
class Standing:
    """The results in one row. The reference is PyTorch's, without offloading."""

    row: Row
    bus: Bus
    reference: Result
    results: list[Result] = field(default_factory=list)

    @property
    def limit(self) -> int:
        need = self.reference.weights
        if self.row.work.trains:  # on the CPU, nothing counts the activations
            need = self.reference.memory.allocated or 4 * need
        return int(self.row.share * need) // MIB * MIB

    def of(self, contender: type[Contender]) -> list[Result]:
        return [result for result in self.results if result.contender is contender]

    def floor(self, result: Result) -> float:
        return floor_of(self.reference.phases, result.limit, self.bus)

    def excess(self) -> int:
        """The GPU memory that xmem took beyond the thriftiest peer."""
        ours = self.of(Xmem)
        return ours[0].memory.gpu - min(result.memory.gpu for result in self.results) if ours else 0

    def same_bits(self, result: Result) -> list[bool]:
        pairs = zip(result.outputs, self.reference.outputs, strict=False)
        return [ours.tobytes() == theirs.tobytes() for ours, theirs in pairs]

    def likeness(self, result: Result) -> str:
        if result is self.reference:
            return "repeat" if result.repeats else "do not repeat"
        if all(self.same_bits(result)):
            return "same bits"
        pairs = zip(result.outputs, self.reference.outputs, strict=False)
        error = np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs])
        return f"off by {error:.1e}"

    def show(self, result: Result) -> None:
        memory, time, floor = result.memory, result.milliseconds, self.floor(result)
        is_ours = result.contender is Xmem
        line(
            *(self.row.name, result.contender.name, mib(result.limit) if is_ours else "", f"{time:.1f}"),
            *((f"{floor:.1f}", f"{time / floor:.2f}") if is_ours else ("", "")),
            *map(mib, (memory.gpu, memory.allocated, memory.reserved, memory.host, memory.host_peak)),
            *traffic(result),
            self.likeness(result),
        )

    def faults(self) -> Iterator[str]:
        """What must never happen. PyTorch repeats its first loss, even where it does not its gradients."""
        for result in self.of(Xmem):
            where = f"In {self.row.name}, at {mib(result.limit)} MiB,"
            if (held := result.counters[-1].held) > result.limit:
                yield f"{where} the pool has held {held - result.limit:,} bytes more than its limit."
            same = self.same_bits(result)[: None if self.reference.repeats else 1]
            if not all(same):
                yield f"{where} the output of pass {same.index(False) + 1} differs from PyTorch's."
            if not all(np.isfinite(output).all() for output in result.outputs):
                yield f"{where} an output is not finite."

    def verdicts(self) -> Iterator[tuple[str, str, bool]]:
        """What is asked, what was measured, and whether that meets it."""
        if not (ours := self.of(Xmem)):
            return
        ratio = ours[0].milliseconds / self.floor(ours[0])
        yield f"{self.row.times_floor} times the floor", f"{ratio:.3f}", ratio <= self.row.times_floor

        for peer, asked in self.row.leads:
            for theirs in self.of(peer):
                best = next((result for result in ours if result.memory.gpu <= theirs.memory.gpu), ours[-1])
                lead = theirs.milliseconds / best.milliseconds
                relation = "Ahead of" if asked == 1 else f"{asked} times as fast as"
                yield (
                    f"{relation} {peer.name}, in no more memory",
                    f"{lead:.2f} times, in {mib(best.memory.gpu)} MiB against {mib(theirs.memory.gpu)}",
                    lead > asked and best.memory.gpu <= theirs.memory.gpu,
                )

        above = ours[0].memory.host - self.reference.memory.host
        allowed = HOST_FACTOR * kept(ours[0]) + HOST_ALLOWANCE
        yield (
            f"Host memory above PyTorch's: {HOST_FACTOR} times what is kept, plus {mib(HOST_ALLOWANCE)} MiB",
            f"{mib(above)} MiB of {mib(allowed)}",
            above <= allowed,
        )


def list_verdicts(standings: list[Standing]) -> None:
    verdicts = [(standing.row.name, *verdict) for standing in standings for verdict in standing.verdicts()]
    if verdicts:
        tables.heading("Row", "Asked", "Measured", "Verdict")
        for name, asked, measured, met in verdicts:
            tables.row(name, asked, measured, "met" if met else "**missed**")
        print(flush=True)
