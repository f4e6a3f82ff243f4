"""Step time against memory, in colours that read on both light and dark pages."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from workload import MIB, Point

INK, OURS, THEIRS = "#7d8590", "#2f81f7", "#db6d28"
STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "xmem",  # so that equal figures give equal files
}


def coordinates(points: list[Point]) -> tuple[list[float], list[float]]:
    ordered = sorted(points, key=lambda point: point.reserved)
    return [point.reserved / MIB for point in ordered], [point.milliseconds for point in ordered]


def draw(path: Path, title: str, ours: list[Point], floors: list[Point], theirs: list[Point]) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7, 3.6), layout="constrained")
        axes = figure.add_subplot()
        axes.plot(*coordinates(theirs), "s", color=THEIRS, label="PyTorch")
        axes.plot(*coordinates(ours), "o-", color=OURS, label="xmem")
        axes.plot(*coordinates(floors), "--", color=INK, linewidth=1, label="the floor", zorder=1)
        for point in theirs:
            place = point.reserved / MIB, point.milliseconds
            axes.annotate(point.name, place, (0, 7), textcoords="offset points", ha="center", color=THEIRS)

        memory, time = coordinates(ours + theirs)
        axes.set(xlim=(0, 1.08 * max(memory)), ylim=(0, 1.15 * max(time)))
        axes.set(xlabel="GPU memory reserved, MiB", ylabel="ms a step")
        axes.set_title(title, fontsize="medium")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.grid(axis="y", color=INK, alpha=0.2)
        axes.legend(loc="upper left")
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
