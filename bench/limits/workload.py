"""What both sides compute."""

from dataclasses import dataclass

MIB = 1 << 20
RATE = 3e-4
COLD_STEPS = 5  # that the samples leave out of their means


@dataclass(frozen=True)
class Shape:
    """The fields are options of the samples. Those that are 0 or false are left out."""

    layers: int
    width: int
    heads: int
    vocabulary: int
    batch: int
    positions: int
    inner: int = 0
    key_heads: int = 0
    tied: bool = False

    @property
    def tokens(self) -> str:
        return f"{self.batch} x {self.positions:,} tokens"


GPT2 = Shape(12, 768, 12, 50257, 4, 1024)
LLAMA_7B = Shape(32, 4096, 32, 32000, 8, 2048, inner=14336, key_heads=8)
LLAMA_3B = Shape(28, 3072, 24, 32000, 8, 2048, inner=8192, key_heads=8, tied=True)


@dataclass(frozen=True)
class Point:
    """A warm pass."""

    name: str
    milliseconds: float
    reserved: float  # bytes
