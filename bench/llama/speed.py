"""The work that all contenders do, and how fast one did it."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Work:
    """One sequence: a prompt, and then the likeliest token again and again."""

    folder: Path
    dtype: str
    prompt: list[int]
    tokens: int  # that are fed after the prompt
    threads: int
    runs: int


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    prompt: float
    generation: float


def median_speed(runs: Iterable[Speed]) -> Speed:
    speeds = list(runs)
    return Speed(statistics.median(s.prompt for s in speeds), statistics.median(s.generation for s in speeds))
