"""What is measured, and what is asked of xmem there."""

from dataclasses import dataclass, replace

from contenders import Accelerate, Contender, Diffusers, Fsdp2, TrainStream
from workload import LLAMA_3B, LLAMA_7B, Shape
from works import Forward, Generation, Training, Work

LLAMA_500M = Shape(16, 1536, 12, 32000, 8, 1024, inner=4096, key_heads=4, tied=True)
TINY = Shape(12, 256, 4, 512, 1, 32, inner=768, key_heads=2)


@dataclass(frozen=True)
class Row:
    name: str
    work: type[Work]
    share: float  # the limit over the weights or, in training, over PyTorch's peak of allocated bytes
    times_floor: float  # at most
    leads: tuple[tuple[type[Contender], float], ...] = ()  # how many times as fast as each peer, at least


@dataclass(frozen=True)
class Model:
    name: str
    shape: Shape
    passes: int  # warm ones
    rows: tuple[Row, ...]

    def shrunk(self) -> "Model":
        return replace(self, name=f"{self.name}, shrunk", shape=replace(TINY, tied=self.shape.tied), passes=1)


MODELS = (
    Model("0.5B", LLAMA_500M, 10, (Row("fit-small", Training, 2, 1.05),)),
    Model(
        "7B",
        LLAMA_7B,
        3,
        (
            Row("forward", Forward, 0.25, 1.1, ((Accelerate, 1), (Diffusers, 1))),
            Row("generate", Generation, 0.25, 1.1, ((Accelerate, 4), (Diffusers, 1))),
        ),
    ),
    Model(
        "3B",
        LLAMA_3B,
        3,
        (Row("fit", Training, 2, 1.05), Row("train", Training, 0.25, 1.2, ((Fsdp2, 1), (TrainStream, 1)))),
    ),
)
