"""Scores with a Llama of 7B in a quarter of its weights' memory, and trains one of 3B in a quarter of its
own, beside PyTorch. It prints markdown, and fails if a limit was passed or changed a loss. It needs 80 GB on
the GPU and as much on the host."""

import argparse
import sys
from pathlib import Path

from bus import Bus, measure_bus
from floor import Phase, training_phases
from sample import Sample
from tables import introduce, list_peer, list_runs, runs_under
from workload import LLAMA_3B, LLAMA_7B, MIB, Point


def compare_scoring(sample: Sample, bus: Bus, theirs: list[Point]) -> None:
    free = sample.run("score")
    weights = 2 * free.parameters
    runs = runs_under(sample, "score", free, [weights // 4 // MIB])
    list_runs(runs, [Phase(free["time"], weights, 0)], bus, theirs)


def compare_training(sample: Sample, bus: Bus, theirs: list[Point]) -> None:
    free = sample.run("train")
    phases = training_phases(free["time"], sample.run("score")["time"], free.parameters, bus)
    sizes = [free["peak reserved"] / 4, *(point.reserved for point in theirs)]
    list_runs(runs_under(sample, "train", free, [int(size / MIB) for size in sizes]), phases, bus, theirs)


def measure_peer(command: str, steps: int) -> list[Point]:
    from llama_peer import score, train  # noqa: PLC0415
    from peer import NAME  # noqa: PLC0415

    return list_peer(NAME, score(LLAMA_7B, steps) if command == "score" else train(LLAMA_3B, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the sample, bin/llama")
    parser.add_argument("--only", choices=["score", "train"])
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--steps", type=int, default=3, choices=range(1, 100), metavar="N", help="warm ones")
    arguments = parser.parse_args()
    if not (bus := measure_bus()):
        print("The large Llamas' tables are skipped: they need a GPU.", file=sys.stderr)
        return
    for command, title, shape, compare in (
        ("score", "The 7B shape in bf16, scoring", LLAMA_7B, compare_scoring),
        ("train", "The 3B shape in bf16 over f32, training on", LLAMA_3B, compare_training),
    ):
        if arguments.only in {None, command}:
            introduce(f"{title} {shape.tokens}", bus, arguments.steps)
            theirs = [] if arguments.no_peer else measure_peer(command, arguments.steps)
            compare(Sample(arguments.program, shape, arguments.steps), bus, theirs)


if __name__ == "__main__":
    main()
