"""GPT-2 in PyTorch at its best: bf16 by autocast, its own attention, each block and the loss compiled, a
padded vocabulary, fused AdamW, expandable segments, and the whole step as one CUDA graph."""

from collections.abc import Iterator

import torch
from peer import measure, offload, on_the_gpu, random_tokens, release_memory
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from workload import RATE, Point, Shape


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.heads = shape.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


def summed_loss(x: Tensor, words: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, words).float(), labels, reduction="sum")


compiled_loss = torch.compile(summed_loss, dynamic=False)


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape, *, recomputes: bool, loss_parts: int) -> None:
        super().__init__()
        self.recomputes, self.loss_parts = recomputes, loss_parts
        self.words = nn.Parameter(0.02 * torch.randn(-(-shape.vocabulary // 128) * 128, shape.width))
        self.places = nn.Parameter(0.02 * torch.randn(shape.positions, shape.width))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)
        for block in self.blocks:
            block.compile(dynamic=False)

    def forward(self, windows: Tensor) -> Tensor:
        x = functional.embedding(windows[:, :-1], self.words) + self.places
        for block in self.blocks:
            x = (
                checkpoint(block, x, use_reentrant=False, preserve_rng_state=False)
                if self.recomputes
                else block(x)
            )
        x, labels = self.norm(x).flatten(0, 1), windows[:, 1:].flatten()
        if self.loss_parts == 1:
            return compiled_loss(x, self.words, labels) / len(labels)
        losses = [
            checkpoint(compiled_loss, rows, self.words, some, use_reentrant=False, preserve_rng_state=False)
            for rows, some in zip(x.chunk(self.loss_parts), labels.chunk(self.loss_parts), strict=True)
        ]
        return torch.stack(losses).sum() / len(labels)


# Each saves more memory than the one before. FSDP2 takes its steps on the host, and so has no graph.
WAYS = ["compiled", "blocks recomputed", "and the loss in parts", "and FSDP2's offloading"]


def train(shape: Shape, way: int, steps: int) -> Point:
    offloads = way > 2  # noqa: PLR2004
    with torch.device("cuda"):
        model = Model(shape, recomputes=way > 0, loss_parts=4 if way > 1 else 1)
    if offloads:
        offload([*model.blocks, model])
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True, capturable=not offloads)
    windows = random_tokens(shape)

    def take_step() -> None:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(windows)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return measure(WAYS[way], take_step, steps, as_graph=not offloads)


def measure_peer(shape: Shape, steps: int) -> Iterator[Point]:
    with on_the_gpu():
        for way in range(len(WAYS)):
            release_memory()
            yield train(shape, way, steps)
