"""Causal attention, forward and with its gradient, and decoding after a cache of keys, beside the fastest
back end of PyTorch's scaled_dot_product_attention."""

import ctypes
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from race import BF16, chosen_tables, has_torch, median_seconds, wrap
from xmem_ctypes import CPU, Tensor, call, library, make, to_c

CAUSAL = 1
FORWARD_PRODUCTS, ALL_PRODUCTS = 2, 6
TOLERANCES = {"f32": 5e-5, "TF32": 2e-3, "f16": 2e-3, "bf16": 1e-2}


@dataclass
class Case:
    batch: int
    positions: int
    heads: int
    key_heads: int
    width: int
    precision: str
    decodes: bool = False  # only the last position has a query

    def __str__(self) -> str:
        grouping = f" on {self.key_heads}" if self.key_heads < self.heads else ""
        sizes = f"{self.batch} x {self.positions:,}, {self.heads} heads of {self.width}{grouping}"
        return f"{sizes}, {self.precision}"

    def operations(self, products: int) -> int:
        """Without the scores that are hidden, and without any that are worked out again."""
        twice_the_scores = self.positions * (2 if self.decodes else self.positions + 1)
        return products * self.batch * self.heads * twice_the_scores * self.width


HOST_CASES = [
    Case(4, 256, 12, 12, 64, "f32"),
    Case(1, 1024, 12, 12, 64, "f32"),
    Case(1, 1024, 9, 3, 64, "f32"),
    Case(1, 1024, 9, 3, 64, "bf16"),
    *(
        Case(1, keys, 9, 3, 64, precision, decodes=True)
        for keys in (128, 2048)
        for precision in ("f32", "bf16")
    ),
]
GPU_CASES = [
    Case(4, 1024, 12, 12, 64, "bf16"),
    Case(4, 1024, 12, 12, 64, "f16"),
    Case(64, 128, 12, 12, 64, "bf16"),
    Case(8, 2048, 32, 8, 128, "bf16"),
    Case(8, 2048, 24, 8, 128, "bf16"),
    Case(1, 4096, 32, 8, 128, "bf16", decodes=True),
    Case(4, 1024, 12, 12, 64, "TF32"),
    Case(4, 1024, 25, 25, 64, "TF32"),
    Case(1, 8192, 12, 12, 64, "TF32"),
    Case(64, 128, 12, 12, 64, "TF32"),
    Case(4, 1024, 12, 12, 128, "TF32"),
    Case(4, 1024, 12, 12, 64, "f32"),
    Case(4, 1024, 12, 12, 128, "f32"),
]


def our_result(inputs: list[Tensor]) -> Tensor:
    return make("xm_attention", *inputs, CAUSAL)


def our_gradients(inputs: list[Tensor], d_result: Tensor) -> list[Tensor]:
    tape = make("xm_tape_begin", inputs, len(inputs))
    gradients: Any = to_c([Tensor()] * len(inputs))
    call("xm_backward_from", tape, our_result(inputs), d_result, ctypes.byref(gradients))
    return list(gradients)


def their_result(inputs: list[Any]) -> Any:  # noqa: ANN401
    """PyTorch's causal mask puts the first query at the first key, so a lone query goes without."""
    import torch  # noqa: PLC0415

    q, k, v = (part.transpose(1, 2) for part in inputs)
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=q.shape[2] > 1, enable_gqa=k.shape[1] < q.shape[1]
    ).transpose(1, 2)


def their_gradients(inputs: list[Any], d_result: Any) -> list[Any]:  # noqa: ANN401
    import torch  # noqa: PLC0415

    sources = [part.detach().requires_grad_() for part in inputs]
    return list(torch.autograd.grad(their_result(sources), sources, d_result))


def seconds(run: Callable[[], object], dev_id: int, calls: int) -> float:
    def run_in_scope() -> None:
        scope = library.xm_scope_begin()
        run()
        library.xm_scope_end(Tensor(scope))

    return median_seconds(run_in_scope, partial(library.xm_sync, dev_id), calls)


def their_best(run: Callable[[], object], dev_id: int, calls: int) -> tuple[float, str]:
    """The seconds and the name of the fastest fused back end that takes the case."""
    from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: PLC0415

    backends = {
        "flash": SDPBackend.FLASH_ATTENTION,
        "cuDNN": SDPBackend.CUDNN_ATTENTION,
        "efficient": SDPBackend.EFFICIENT_ATTENTION,
    }
    times = []
    for name, backend in backends.items():
        with sdpa_kernel(backend), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                run()
            except RuntimeError:
                continue
            times.append((seconds(run, dev_id, calls), name))
    return min(times) if times else (seconds(run, dev_id, calls), "plain")


def lend(array: Any) -> Tensor:  # noqa: ANN401
    if array.is_cuda:
        return wrap(array)
    if str(array.dtype) != "torch.bfloat16":
        return wrap(array.numpy())
    strides = np.array(array.stride(), np.int64)
    return make("xm_wrap", CPU, BF16, tuple(array.shape), strides, array.data_ptr(), None, None)


def agrees(ours: Tensor, theirs: Any, tolerance: float) -> bool:  # noqa: ANN401
    actual = theirs.new_empty(theirs.shape)
    call("xm_assign", lend(actual), ours)
    call("xm_sync", CPU)
    return bool((actual.float() - theirs.float()).norm() <= tolerance * theirs.float().norm())


def print_case(case: Case, dev_id: int) -> None:
    import torch  # noqa: PLC0415

    dtype = {"f16": torch.float16, "bf16": torch.bfloat16}.get(case.precision, torch.float32)
    randn = partial(torch.randn, dtype=dtype, device="cpu" if dev_id == CPU else "cuda")
    inputs = [
        randn(case.batch, 1 if case.decodes else case.positions, case.heads, case.width),
        *(randn(case.batch, case.positions, case.key_heads, case.width) for _ in "kv"),
    ]
    d_result = randn(inputs[0].shape)

    scope = library.xm_scope_begin()
    library.xm_allow_tf32(case.precision == "TF32")
    torch.backends.cuda.matmul.allow_tf32 = case.precision == "TF32"
    lent = [make("xm_clone", lend(part)) for part in inputs]  # a tape would copy borrowed memory
    races: list[tuple[str, int, Callable[[], list[Tensor]], Callable[[], list[Any]]]] = [
        (
            "decoding" if case.decodes else "forward",
            FORWARD_PRODUCTS,
            lambda: [our_result(lent)],
            lambda: [their_result(inputs)],
        ),
        (
            "both",
            ALL_PRODUCTS,
            partial(our_gradients, lent, lend(d_result)),
            partial(their_gradients, inputs, d_result),
        ),
    ]
    calls = 1 if dev_id == CPU and not case.decodes else 20
    for name, products, ours, theirs in races[: 1 if case.decodes else 2]:
        expected = theirs()
        if not all(agrees(a, b, TOLERANCES[case.precision]) for a, b in zip(ours(), expected, strict=True)):
            sys.exit(f"{case}, {name}: xmem and its peer disagree")
        our_time = seconds(ours, dev_id, calls)
        their_time, backend = their_best(theirs, dev_id, calls)
        print(
            f"| {case} | {name} | {our_time * 1e6:,.0f} | {their_time * 1e6:,.0f} | {backend} "
            f"| {their_time / our_time:.2f} | {case.operations(products) / our_time / 1e9:,.0f} |",
            flush=True,
        )
    library.xm_scope_end(Tensor(scope))


def print_table(title: str, dev_id: int, cases: list[Case]) -> None:
    print(f"## {title}\n\nMicroseconds. The rate counts only the products that the mathematics needs.")
    print("PyTorch's gradients need not repeat to the bit, and xmem's do.\n")
    print("| Case | Passes | xmem | PyTorch | Its back end | Times PyTorch | GFLOP/s |")
    print("|---|---|--:|--:|---|--:|--:|")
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
