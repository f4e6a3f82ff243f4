"""A small model whose weights are twice the limit, and loops over it."""

import torch
from torch import nn

WIDTH, DEPTH = 128, 16
WEIGHT = WIDTH * WIDTH * 4  # bytes
WEIGHTS = DEPTH * WEIGHT
LIMIT = WEIGHTS // 2


class Block(nn.Linear):
    def __init__(self, width=WIDTH):
        super().__init__(width, width)

    def forward(self, x):
        return x + super().forward(x).tanh()


def net(width=WIDTH, depth=DEPTH):
    return nn.Sequential(nn.LayerNorm(width), *(Block(width) for _ in range(depth)))


def with_adamw(model=None, **options):
    model = net() if model is None else model
    return model, torch.optim.AdamW(model.parameters(), **options)


def batch(model, seed=0, shape=(8, WIDTH)):
    """On the model's device, and of its dtype."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(next(model.parameters()))


def loss_of(model, seed=0, shape=(8, WIDTH)):
    return model(batch(model, seed, shape)).square().mean()


def train(model, *optimizers, steps=3, loss_of=loss_of):
    """Returns the losses."""
    losses = []
    for step in range(steps):
        loss = loss_of(model, step)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.detach())
    return losses


@torch.no_grad()
def infer(model, passes=2):
    return [model(batch(model, seed)) for seed in range(passes)]


def size_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())
