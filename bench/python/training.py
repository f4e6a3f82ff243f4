"""The models that allocator.py trains, and their batches, whose shapes vary from step to step."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

Batch = tuple[Tensor, Tensor]


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // 64
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):  # type: ignore[misc]
    """GPT-2's architecture."""

    def __init__(self, layers: int, width: int, words: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(words, width))
        self.places = nn.Parameter(0.02 * torch.randn(1024, width))
        self.layers = nn.Sequential(*(Layer(width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens, self.words) + self.places[: tokens.shape[1]]
        return functional.linear(self.layers(x), self.words).flatten(0, 1)


def convolve(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.main = nn.Sequential(convolve(before, after, 3, stride), nn.ReLU(), convolve(after, after, 3))
        self.side = convolve(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.main(x) + self.side(x))


class ResNet18(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
        stem = convolve(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        self.body = nn.Sequential(*stem, *map(Residual, widths, widths[1:]))
        self.head = nn.Linear(512, 1000)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images).mean((2, 3)))


def text(words: int, most_rows: int, most_tokens: int, shapes: random.Random) -> Batch:
    shape = shapes.randint(most_rows // 2, most_rows), shapes.randint(most_tokens // 8, most_tokens) + 1
    tokens = torch.randint(words, shape, device="cuda")
    return tokens[:, :-1], tokens[:, 1:].flatten()


def pictures(count: int, shapes: random.Random) -> Batch:
    side = shapes.randrange(128, 257, 32)
    return torch.randn(count, 3, side, side, device="cuda"), torch.randint(1000, (count,), device="cuda")


@dataclass(frozen=True)
class Workload:
    title: str
    model: Callable[[], nn.Module]
    batch: Callable[[random.Random], Batch]


WORKLOADS = {
    "gpt2": Workload(
        "GPT-2 124M, 4 to 8 rows of 128 to 1,024 tokens",
        partial(Transformer, 12, 768, 50257),
        partial(text, 50257, 8, 1024),
    ),
    "small": Workload(
        "4 layers of width 128, 2 to 4 rows of 8 to 64 tokens",
        partial(Transformer, 4, 128, 1000),
        partial(text, 1000, 4, 64),
    ),
    "resnet": Workload("ResNet-18, 128 pictures of 128 to 256 pixels", ResNet18, partial(pictures, 128)),
}


class Training:
    """A run that gives the same losses every time, to the last bit."""

    def __init__(self, workload: Workload) -> None:
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        torch.set_float32_matmul_precision("high")
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.model = workload.model()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        self.batch = workload.batch

    def steps(self, count: int) -> list[float]:
        """The losses on new batches, whose shapes are the same at every call."""
        shapes = random.Random(0)
        losses = []
        for _ in range(count):
            inputs, targets = self.batch(shapes)
            loss = functional.cross_entropy(self.model(inputs), targets)
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(loss.detach())
        return list(torch.stack(losses).tolist())
