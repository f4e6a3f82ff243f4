"""Runs and trains transformers' Llama under xmem.offload, beside PyTorch without offloading and beside the
peers. It prints markdown, and fails if xmem does, passes its limit, or changes a bit that PyTorch repeats.

Where xmem takes more of the GPU than a peer, it runs again under a limit that is lower by as much.
If that is most of the limit, the excess is in gaps between blocks, and PyTorch's allocator is capped."""

import argparse
import importlib.util
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np
from apart import apart
from bus import Bus, measure_bus
from contenders import Contender, PyTorch, Xmem
from rows import MODELS, Model, Row
from tables import heading
from trial import Result, Trial
from verdicts import COLUMNS, LEGEND, Standing, line, list_verdicts
from workload import MIB

ROWS = [row for model in MODELS for row in model.rows]
PEERS = [peer for row in ROWS for peer, _ in row.leads]
CONTENDERS: dict[str, type[Contender]] = {"xmem": Xmem} | {peer.name.lower(): peer for peer in PEERS}
MARGIN = 128 * MIB  # below a peer's memory, since a process does not shrink by exactly what its limit does
SLACK = 0.03  # of a capped allocator, for the gaps between its blocks


@dataclass
class Comparison:
    """On one model."""

    trial: Trial
    bus: Bus
    chosen: list[type[Contender]]
    seconds: float  # for each process
    faults: list[str] = field(default_factory=list)

    def results(
        self, kind: type[Contender], limit: int, rows: list[Row], cap: int = 0
    ) -> Iterator[tuple[Row, Result]]:
        """From one process. The rows that it leaves without a result get a line that says why."""
        left, start, reason = list(rows), time.perf_counter(), "failed"
        if kind.needs_gpu and self.trial.device != "cuda":
            reason = "needs a GPU"
        elif not importlib.util.find_spec(kind.package):
            reason = "not installed"
        else:
            works = list(dict.fromkeys(row.work for row in rows))
            for result in apart(partial(self.trial.run, kind, limit, works, cap), self.seconds):
                work = works.pop(0)
                yield from ((row, result) for row in left if row.work is work)
                left = [row for row in left if row.work is not work]
            print(f"The process of {kind.name} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
        for row in left:
            line(row.name, kind.name, reason)
            if kind in {PyTorch, Xmem}:
                self.faults.append(f"In {row.name}, {kind.name} has failed.")

    def enter(self, kind: type[Contender], limit: int, standings: list[Standing], cap: int = 0) -> None:
        by_row = {standing.row: standing for standing in standings}
        for row, result in self.results(kind, limit, list(by_row), cap):
            by_row[row].results.append(result)
            by_row[row].show(result)

    def compare_under(self, limit: int, standings: list[Standing]) -> None:
        for kind in self.chosen:
            if entered := [each for each in standings if kind is Xmem or kind in dict(each.row.leads)]:
                self.enter(kind, limit, entered)
        larger = [standing for standing in standings if standing.excess() > 0]
        excess = max((standing.excess() for standing in larger), default=0)
        if 0 < excess < limit // 2:
            self.enter(Xmem, limit - excess - MARGIN, larger)
            return
        for standing in larger:
            memory = standing.of(Xmem)[0].memory
            cap = memory.reserved - standing.excess() - 16 * MIB
            lower = limit - max(memory.allocated - int(cap * (1 - SLACK)), 0)
            if lower > 0:
                self.enter(Xmem, lower, [standing], cap)

    def run(self, rows: list[Row]) -> None:
        heading(*COLUMNS)
        standings = []
        for row, reference in self.results(PyTorch, 0, rows):
            standings.append(Standing(row, self.bus, reference))
            standings[-1].show(reference)
        for limit, alike in groupby(standings, lambda standing: standing.limit):
            self.compare_under(limit, list(alike))
        print()
        list_verdicts(standings)
        self.faults += (fault for standing in standings for fault in standing.faults())


def find_bus(device: str) -> Iterator[Bus | None]:
    """On the CPU, a copy within the host stands for it."""
    if device == "cuda":
        yield measure_bus()
        return
    source, target = np.ones((2, 32 * MIB), np.uint8)
    start = time.perf_counter()
    target[:] = source
    rate = source.nbytes / (time.perf_counter() - start)
    yield Bus("CPU", rate, rate, rate, 2 * rate)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [row.name for row in ROWS]
    parser.add_argument("--rows", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--only",
        nargs="*",
        choices=list(CONTENDERS),
        default=list(CONTENDERS),
        help="beside PyTorch, which gives the limits and the floors",
    )
    parser.add_argument("--passes", type=int, choices=range(1, 100), metavar="N", help="warm ones")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for each process")
    parser.add_argument(
        "--deterministic", action="store_true", help="slower kernels, with which every loss can be compared"
    )
    parser.add_argument("--tiny", action="store_true", help="tiny models on the CPU, to try the benchmark")
    arguments = parser.parse_args()
    if not arguments.timeout > 0:
        parser.error("--timeout must be more than 0")
    return arguments


def chosen_models(arguments: argparse.Namespace) -> Iterator[Model]:
    for model in map(Model.shrunk, MODELS) if arguments.tiny else MODELS:
        if rows := tuple(row for row in model.rows if row.name in arguments.rows):
            yield replace(model, rows=rows, passes=arguments.passes or model.passes)


def main() -> None:
    arguments = parse_arguments()
    device = "cpu" if arguments.tiny else "cuda"
    if not (buses := list(apart(partial(find_bus, device), arguments.timeout))):
        sys.exit("The bus could not be measured.")
    if not (bus := buses[0]):
        print("The tables of xmem.offload are skipped: they need a GPU, or --tiny.", file=sys.stderr)
        return
    print(f"## xmem.offload: {bus.gpu}\n\n{bus} {LEGEND}\n", flush=True)
    chosen = [kind for name, kind in CONTENDERS.items() if name in arguments.only]
    faults = []
    for model in chosen_models(arguments):
        print(f"### {model.name}, {model.shape.tokens}\n", flush=True)
        trial = Trial(model.shape, device, model.passes, arguments.deterministic)
        comparison = Comparison(trial, bus, chosen, arguments.timeout)
        comparison.run(list(model.rows))
        faults += comparison.faults
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
