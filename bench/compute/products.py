"""A layer's products and normal numbers on the host, beside PyTorch on as many threads."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from race import BF16, chosen_tables, has_torch
from xmem_ctypes import CODES, CPU, Tensor, call, library, make, to_c

Run = Callable[[], object]

DTYPES = {"f32": ("float32", CODES[np.dtype("f4")]), "bf16": ("bfloat16", BF16)}
WEIGHTS = [(4096, 4096), (576, 1536)]  # a layer's of Llama 7B and of SmolLM2 135M
ROWS = [1, 16, 256]
NORMALS = 1 << 22

TURNS = 2
TURN_SECONDS = 0.06
SPINNING_SECONDS = 0.03


def wrap(tensor: Any, dtype: str) -> Tensor:  # noqa: ANN401
    strides = np.array(tensor.stride(), np.int64)
    return make("xm_wrap", CPU, DTYPES[dtype][1], tuple(tensor.shape), strides, tensor.data_ptr(), None, None)


def time_calls(run: Run) -> list[float]:
    """Each library's threads spin for a while after a call, and would hold up the other's."""
    time.sleep(SPINNING_SECONDS)
    run()
    samples: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end or len(samples) <= 1:
        run()
        samples.append(time.perf_counter() - start)
    return samples


def median_seconds(ours: Run, peer: Run) -> tuple[float, float]:
    """The two take turns, so that the machine's other work touches both alike."""
    our_samples, peer_samples = [], []
    for _ in range(TURNS):
        our_samples += time_calls(ours)
        peer_samples += time_calls(peer)
    return statistics.median(our_samples), statistics.median(peer_samples)


def race_product(x: Any, weight: Any, dtype: str) -> tuple[float, float]:  # noqa: ANN401
    scope = library.xm_scope_begin()
    a, b = wrap(x, dtype), wrap(weight, dtype)
    expected = x @ weight
    actual = expected.new_empty(expected.shape)
    call("xm_assign", wrap(actual, dtype), make("xm_matmul", a, b))
    if not (actual - expected).abs().max() <= (1e-4 if dtype == "f32" else 2e-2) * expected.abs().max():
        sys.exit(f"{dtype} {tuple(x.shape)} by {tuple(weight.shape)}: xmem and PyTorch disagree")
    multiply, release = library["xm_matmul"], library["xm_release"]
    multiply.restype = Tensor
    seconds = median_seconds(lambda: release(multiply(a, b)), lambda: x @ weight)
    library.xm_scope_end(Tensor(scope))
    return seconds


def print_products(torch: Any) -> None:  # noqa: ANN401
    print("Microseconds a call with its result's allocation, and xmem's time over PyTorch's. The weight lies")
    print("as [k, n], or as [n, k] like that of a Llama.\n")
    print("| Type | Rows | k, n | [k, n]: xmem | PyTorch | Ratio | [n, k]: xmem | PyTorch | Ratio |")
    print("|---|--:|---|--:|--:|--:|--:|--:|--:|")
    for dtype, (name, _) in DTYPES.items():
        for k, n in WEIGHTS:
            weight = torch.rand(k, n).sub_(0.5).to(getattr(torch, name))
            for rows in ROWS:
                x = torch.randn(rows, k).to(weight.dtype)
                races = [race_product(x, lying, dtype) for lying in (weight, weight.view(n, k).T)]
                cells = [f"{1e6 * ours:,.0f} | {1e6 * peer:,.0f} | {ours / peer:.2f}" for ours, peer in races]
                print(f"| {dtype} | {rows} | {k}, {n} | {' | '.join(cells)} |", flush=True)
    print()


def race_normals(values: Any, dtype: str) -> list[float]:  # noqa: ANN401
    """Nanoseconds for each number: xmem's on all threads and on one, and PyTorch's."""
    arguments = [to_c(argument) for argument in (wrap(values, dtype), 0.0, 1.0, 1)]

    def fill() -> None:
        call("xm_fill_normal", *arguments)

    shared, peer = median_seconds(fill, values.normal_)
    call("xm_set_thread_count", 1)
    alone = statistics.median(time_calls(fill))
    call("xm_set_thread_count", 0)
    if not abs(values.float().std() - 1) < 0.01:  # noqa: PLR2004
        sys.exit(f"{dtype}: xmem's normal numbers have another deviation than 1")
    return [1e9 * seconds / NORMALS for seconds in (shared, alone, peer)]


def print_normals(torch: Any) -> None:  # noqa: ANN401
    print(f"Nanoseconds for each of {NORMALS:,} normal numbers.\n")
    print("| Type | xmem | On one thread | PyTorch | Ratio |\n|---|--:|--:|--:|--:|")
    for dtype, (name, _) in DTYPES.items():
        ours, alone, peer = race_normals(torch.empty(NORMALS, dtype=getattr(torch, name)), dtype)
        print(f"| {dtype} | {ours:.2f} | {alone:.2f} | {peer:.2f} | {ours / peer:.2f} |", flush=True)
    print()


def main() -> None:
    on_host, _ = chosen_tables(__doc__)
    if not on_host:
        return
    if not has_torch():
        print("The host's products are skipped: they need PyTorch.", file=sys.stderr)
        return
    threads = library.xm_thread_count()
    import torch  # noqa: PLC0415

    torch.set_num_threads(threads)
    torch.manual_seed(1)
    limit = f", up to {os.environ['XMEM_ISA']} for xmem" if os.environ.get("XMEM_ISA") else ""
    print(f"## Products and normal numbers on the host\n\nThreads: {threads}{limit}. ", end="")
    print_products(torch)
    print_normals(torch)


if __name__ == "__main__":
    main()
