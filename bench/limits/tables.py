"""Runs under limits beside their floors and their peers, as markdown."""

from collections.abc import Iterable

from bus import Bus
from floor import Phase, floor_of
from sample import Run, Sample
from workload import MIB, Point


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def mib(size: float) -> str:
    return f"{size / MIB:,.0f}"


def introduce(title: str, bus: Bus, steps: int) -> None:
    print(f"## {title}\n\nOn an {bus.gpu}, means of {steps} warm passes. {bus}\n")


def list_peer(name: str, points: Iterable[Point]) -> list[Point]:
    heading(name, "ms a pass", "MiB reserved")
    listed = []
    for point in points:
        row(point.name, f"{point.milliseconds:.1f}", mib(point.reserved))
        listed.append(point)
    print()
    return listed


def rival(theirs: list[Point], limit: int) -> str:
    """The peer's best time in at most so many MiB, or in any without a limit."""
    times = [point.milliseconds for point in theirs if not limit or point.reserved <= limit * MIB]
    return f"{min(times):.1f}" if times else ""


def runs_under(sample: Sample, command: str, free: Run, limits: Iterable[int]) -> Iterable[Run]:
    yield free
    for limit in sorted({limit for limit in limits if limit * MIB < free["peak reserved"]}, reverse=True):
        yield sample.run_like(free, command, limit)


def list_runs(
    runs: Iterable[Run], phases: list[Phase], bus: Bus, theirs: list[Point]
) -> tuple[list[Point], list[Point]]:
    """Returns their points, and those of their floors."""
    heading(
        *("xmem's limit, MiB", "ms a pass", "MiB reserved", "PyTorch in as much, ms"),
        *("Floor, ms", "Times floor", "MiB down", "MiB up", "Stalled, ms"),
    )
    ours, floors = [], []
    for run in runs:
        time, reserved = run["time"], run["peak reserved"]
        floor = floor_of(phases, run.limit * MIB, bus) if run.limit else time
        row(
            *(
                f"{run.limit:,}" if run.limit else "None",
                f"{time:.1f}",
                mib(reserved),
                rival(theirs, run.limit),
            ),
            *(f"{floor:.1f}", f"{time / floor:.2f}"),
            *(mib(run["spilled"]), mib(run["brought back"]), f"{run['stalled']:.1f}"),
        )
        ours.append(Point("", time, reserved))
        floors.append(Point("", floor, reserved))
    print()
    return ours, floors
