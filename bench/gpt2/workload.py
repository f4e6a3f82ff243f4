"""What both sides compute."""

from dataclasses import dataclass

MIB = 1 << 20
VOCABULARY, BATCH, CONTEXT = 50257, 4, 1024
RATE = 3e-4
COLD_STEPS = 5  # that the sample leaves out of its mean


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int


TRAINED = Size(12, 768, 12)
SCORED = Size(48, 1600, 25)


@dataclass(frozen=True)
class Point:
    """A warm step of training."""

    name: str
    milliseconds: float
    reserved: float  # bytes
