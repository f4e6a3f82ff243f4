"""Trains GPT-2 124M in mixed precision, without a limit and under several, beside PyTorch at its best. It
prints markdown, and fails if a limit was passed or changed a loss."""

import argparse
import sys
from pathlib import Path

from bus import measure_bus
from floor import training_phases
from sample import Sample
from tables import introduce, list_peer, list_runs, runs_under
from workload import GPT2, MIB

TITLE = f"GPT-2 124M, {GPT2.tokens}, bf16 over f32, AdamW"
SHARES = [0.75, 0.5, 0.25]  # of the memory that it takes without a limit


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the sample, bin/gpt2")
    parser.add_argument("--only", choices=["torch", "xmem"])
    parser.add_argument("--steps", type=int, default=20, help="warm ones in each run")
    parser.add_argument(
        "--limits",
        type=int,
        nargs="*",
        default=[],
        metavar="MIB",
        help="beside PyTorch's sizes and some shares",
    )
    parser.add_argument("--plot", type=Path, help="an SVG file, which is written if both sides are measured")
    arguments = parser.parse_args()
    if min([arguments.steps, *arguments.limits]) < 1:
        parser.error("--steps and --limits must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if not (bus := measure_bus()):
        print("GPT-2's tables are skipped: they need a GPU.", file=sys.stderr)
        return
    introduce(TITLE, bus, arguments.steps)
    theirs = []
    if arguments.only != "xmem":
        from gpt2_peer import measure_peer  # noqa: PLC0415
        from peer import NAME  # noqa: PLC0415

        theirs = list_peer(NAME, measure_peer(GPT2, arguments.steps))
    if arguments.only == "torch":
        return

    sample = Sample(arguments.program, GPT2, arguments.steps)
    free = sample.run("train")
    phases = training_phases(free["time"], sample.run("score")["time"], free.parameters, bus)
    sizes = [point.reserved for point in theirs] + [share * free["peak reserved"] for share in SHARES]
    limits = arguments.limits + [int(size / MIB) for size in sizes]
    ours, floors = list_runs(runs_under(sample, "train", free, limits), phases, bus, theirs)
    if arguments.plot and theirs:
        from plot import draw  # noqa: PLC0415

        draw(arguments.plot, f"{TITLE}, on an {bus.gpu}", ours, floors, theirs)


if __name__ == "__main__":
    main()
