"""Trains GPT-2 under memory limits beside PyTorch's ways to offload, and scores with a model of four times
its limit. It prints markdown, and fails if a limit was passed or changed a loss."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from bus import Bus, measure_bus
from sample import Run, faults_of, run_sample
from workload import BATCH, CONTEXT, MIB, SCORED, TRAINED, Point

TOKENS = f"{BATCH} x {CONTEXT:,} tokens"
TITLE = f"GPT-2 124M, {TOKENS}, TF32, AdamW"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def mib(size: float) -> str:
    return f"{size / MIB:,.0f}"


def traffic(run: Run) -> list[str]:
    return [mib(run["spilled"]), mib(run["brought back"]), f"{run['stalled']:.1f}"]


def floor_of(limit: int, free: Run, bus: Bus) -> float:
    """In ms: the unlimited step, or the time to move the excess out and back if that is longer."""
    return max(free["time"], 2 * (free["peak live"] - limit * MIB) / bus.both * 1e3)


def compare_torch(steps: int) -> list[Point]:
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")  # FSDP's group is this one process
    from peer import VERSION, measure_peer  # noqa: PLC0415

    points = list(measure_peer(steps))
    heading(f"PyTorch {VERSION}", "ms a step", "MiB reserved")
    for point in points:
        row(point.name, f"{point.milliseconds:.1f}", mib(point.reserved))
    print()
    return points


def compare_training(arguments: argparse.Namespace, bus: Bus, theirs: list[Point]) -> list[str]:
    train = partial(run_sample, arguments.program, "train", TRAINED, arguments.steps)
    if not (free := train(0)):
        return ["It does not train without a limit."]
    notes = dict.fromkeys(arguments.limits, "") | {int(0.9 * free["peak live"] / MIB): ", 90% of the peak"}
    rivals = {0: theirs[0], int(theirs[-1].reserved / MIB): theirs[-1]} if theirs else {}
    notes |= {limit: ", as PyTorch with both" for limit in rivals if limit}

    heading(
        *("xmem's limit, MiB", "ms a step", "MiB reserved", "Times unlimited", "Times PyTorch's speed"),
        *("Floor, ms", "Times floor", "MiB down", "MiB up", "Stalled, ms"),
    )
    faults, ours, floors = [], [], []
    for limit in (0, *sorted(notes, reverse=True)):
        if not (run := train(limit) if limit else free):
            faults.append(f"At {limit:,} MiB it does not train.")
            continue
        time, reserved = run["time"], run["peak reserved"]
        floor = floor_of(limit, free, bus) if limit else time
        row(
            f"{limit:,}{notes[limit]}" if limit else f"None; {mib(free['peak live'])} live at the peak",
            *(f"{time:.1f}", mib(reserved), f"{time / free['time']:.2f}"),
            f"{rivals[limit].milliseconds / time:.2f}" if limit in rivals else "",
            *(f"{floor:.1f}", f"{time / floor:.2f}", *traffic(run)),
        )
        faults += faults_of(run, free) if limit else []
        ours.append(Point("", time, reserved))
        floors.append(Point("", floor, reserved))
    print()
    if arguments.plot and theirs and not faults:
        from plot import draw  # noqa: PLC0415

        draw(arguments.plot, f"{TITLE}, on an {bus.gpu}", ours, floors, theirs)
    return faults


def compare_scoring(arguments: argparse.Namespace, bus: Bus) -> list[str]:
    score = partial(run_sample, arguments.program, "score", SCORED, arguments.steps)
    free = score(0)
    tight = score(free.weight_bytes // 4 // MIB) if free else None
    if not free or not tight:
        return ["It does not score."]
    print(f"Scoring {TOKENS} a pass with {mib(free.weight_bytes)} MiB of weights. ", end="")
    print("The bound is the longer of the unlimited pass and the uploads at the bus's one-way rate.\n")
    heading(
        *("xmem's limit, MiB", "ms a pass", "MiB reserved", "MiB up", "Uploads, ms", "Times bound"),
        *("Stalled, ms", "Bytes down after the first pass"),
    )
    for name, run in ("None", free), (f"{tight.limit:,}, a quarter of the weights", tight):
        uploads = run["brought back"] / bus.up * 1e3
        row(
            *(name, f"{run['time']:.1f}", mib(run["peak reserved"]), mib(run["brought back"])),
            *(f"{uploads:.1f}", f"{run['time'] / max(free['time'], uploads):.2f}"),
            *(f"{run['stalled']:.1f}", f"{run['spilled after the first']:,.0f}"),
        )
    print()
    return faults_of(tight, free)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the sample, bin/gpt2")
    parser.add_argument(
        "--only", choices=["torch", "xmem", "training", "scoring"], help="xmem is the last two"
    )
    parser.add_argument("--steps", type=int, default=6, help="warm ones in each run")
    parser.add_argument(
        "--limits", type=int, nargs="*", default=[3072, 2560, 2048, 1536, 1024], metavar="MIB"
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
    print(
        f"## Training under a limit\n\n{TITLE}, on an {bus.gpu}: means of {arguments.steps} warm steps. ",
        end="",
    )
    print(
        f"The bus moves {bus.up / 1e9:.1f} GB/s up, {bus.down / 1e9:.1f} down, and {bus.both / 1e9:.1f} ",
        end="",
    )
    print(
        "both ways at once. The floor is the longer of the unlimited step and the time to move the ", end=""
    )
    print("excess, the unlimited peak of live bytes less the limit, out and back at that last rate.\n")

    theirs = compare_torch(arguments.steps) if arguments.only in {None, "torch"} else []
    faults = compare_training(arguments, bus, theirs) if arguments.only in {None, "xmem", "training"} else []
    faults += compare_scoring(arguments, bus) if arguments.only in {None, "xmem", "scoring"} else []
    if faults:
        sys.exit("\n".join(faults))
    if arguments.only != "torch":
        print(
            "Under each limit, reserved bytes stayed within it, and every loss was the same to the last bit."
        )


if __name__ == "__main__":
    main()
