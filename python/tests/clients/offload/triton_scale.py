"""A layer whose weight only a Triton kernel reads."""

import torch
import triton
import triton.language as tl
from nets import WIDTH


@triton.jit
def multiply_rows(left, right, result, width: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(result + at, tl.load(left + at) * tl.load(right + at))


def multiply(left, right):
    result = torch.empty_like(left)
    multiply_rows[(len(left),)](left, right, result, WIDTH)
    return result


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx, left, right):
        ctx.save_for_backward(left, right)
        return multiply(left, right)

    @staticmethod
    def backward(ctx, slope):
        return tuple(multiply(slope.contiguous(), other) for other in reversed(ctx.saved_tensors))


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(1 + torch.randn(WIDTH, WIDTH) / 10)

    def forward(self, x):
        return Multiply.apply(x.repeat(WIDTH // len(x), 1), self.weight)
