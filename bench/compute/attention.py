"""Causal attention on views of one projection, forward and with its gradient, beside PyTorch's
scaled_dot_product_attention in float32."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from race import chosen_tables, has_torch, median_seconds, wrap
from xmem_ctypes import CPU, Tensor, axis_set, call, library, make

CAUSAL = 1
FORWARD_PRODUCTS, ALL_PRODUCTS = 2, 6


@dataclass
class Case:
    batch: int
    positions: int
    heads: int
    width: int
    in_tf32: bool = False

    def __str__(self) -> str:
        sizes = f"{self.batch} x {self.positions:,}, {self.heads} heads of {self.width}"
        return f"{sizes}, {'TF32' if self.in_tf32 else 'f32'}"

    def operations(self, products: int) -> int:
        """Without the scores that are hidden, and without any that are worked out again."""
        return products * self.batch * self.heads * self.positions * (self.positions + 1) * self.width


HOST_CASES = [Case(4, 256, 12, 64), Case(1, 1024, 12, 64)]
GPU_CASES = [
    Case(4, 1024, 12, 64, in_tf32=True),
    Case(4, 1024, 25, 64, in_tf32=True),
    Case(1, 8192, 12, 64, in_tf32=True),
    Case(64, 128, 12, 64, in_tf32=True),
    Case(4, 1024, 12, 128, in_tf32=True),
    Case(4, 1024, 12, 64),
    Case(4, 1024, 12, 128),
]


def our_result(projection: Tensor) -> Tensor:
    return make("xm_attention", *(make("xm_select", projection, 2, i) for i in range(3)), CAUSAL)


def our_gradient(projection: Tensor, d_result: Tensor) -> Tensor:
    tape = make("xm_tape_begin", [projection], 1)
    result = make("xm_reshape", our_result(projection), d_result.shape)
    gradient = Tensor()
    call("xm_backward", tape, make("xm_dot", result, d_result, axis_set([-1])), ctypes.byref(gradient))
    return gradient


def their_result(projection: Any) -> Any:  # noqa: ANN401
    import torch  # noqa: PLC0415

    q, k, v = (part.transpose(1, 2) for part in projection.unbind(2))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def their_gradient(projection: Any, d_result: Any) -> Any:  # noqa: ANN401
    source = projection.detach().requires_grad_()
    their_result(source).reshape(-1).dot(d_result).backward()
    return source.grad


def seconds(run: Callable[[], object], dev_id: int) -> float:
    def run_in_scope() -> None:
        scope = library.xm_scope_begin()
        run()
        library.xm_scope_end(Tensor(scope))

    return median_seconds(run_in_scope, partial(library.xm_sync, dev_id), 1 if dev_id == CPU else 20)


def lend(array: Any) -> Tensor:  # noqa: ANN401
    return wrap(array if array.is_cuda else array.numpy())


def print_case(case: Case, dev_id: int) -> None:
    import torch  # noqa: PLC0415

    randn = partial(torch.randn, device="cpu" if dev_id == CPU else "cuda")
    projection = randn(case.batch, case.positions, 3, case.heads, case.width)
    d_result = randn(projection.numel() // 3)
    side = 1024 if dev_id == CPU else 4096
    square = randn(side, side)
    scope = library.xm_scope_begin()
    library.xm_allow_tf32(case.in_tf32)
    torch.backends.cuda.matmul.allow_tf32 = case.in_tf32
    product_rate = 2 * side**3 / seconds(partial(torch.mm, square, square), dev_id)
    source = lend(projection)
    for name, products, ours, theirs in (
        ("forward", FORWARD_PRODUCTS, partial(our_result, source), partial(their_result, projection)),
        (
            "both",
            ALL_PRODUCTS,
            partial(our_gradient, source, lend(d_result)),
            partial(their_gradient, projection, d_result),
        ),
    ):
        expected = theirs()
        actual = expected.new_empty(expected.shape)
        call("xm_assign", lend(actual), ours())
        if not (actual - expected).norm() <= (2e-3 if case.in_tf32 else 5e-5) * expected.norm():
            sys.exit(f"{case}, {name}: xmem and its peer disagree")
        our_time, their_time = seconds(ours, dev_id), seconds(theirs, dev_id)
        rate = case.operations(products) / our_time
        print(
            f"| {case} | {name} | {our_time * 1e6:,.0f} | {their_time * 1e6:,.0f} "
            f"| {their_time / our_time:.2f} | {rate / 1e9:,.0f} "
            f"| {rate / product_rate:.0%} of {product_rate / 1e9:,.0f} |",
            flush=True,
        )
    library.xm_scope_end(Tensor(scope))


def print_table(title: str, dev_id: int, cases: list[Case]) -> None:
    print(f"## {title}\n\nMicroseconds. Both passes include a dot product as the loss, and its gradient.")
    print("Rates count only the products that the mathematics needs, beside that of a large square one.\n")
    print("| Case | Passes | xmem | PyTorch | Times PyTorch | GFLOP/s | Share of a product's rate |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in cases:
        print_case(case, dev_id)
    print()


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if on_host and has_torch():
        print_table("Attention on the host", CPU, HOST_CASES)
    elif on_host:
        print("The host's table is skipped: it needs PyTorch.", file=sys.stderr)
    if on_gpu:
        print_table("Attention on the GPU", 0, GPU_CASES)


if __name__ == "__main__":
    main()
