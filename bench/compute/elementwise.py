"""Element-wise operations: at 64 MiB beside NumPy, at 256 MiB beside PyTorch, and a small addition."""

import os
import subprocess
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from race import BF16, MIB, Race, chosen_tables, print_races
from xmem_ctypes import CODES, CPU, Array


def common_races(module: Any, name: str, a: Array, b: Array) -> Iterator[Race]:  # noqa: ANN401
    """For matrices of floats, with NumPy or PyTorch as the module."""
    keep = a > b
    yield Race(f"{name} add", "xm_add", (a, b), lambda: a + b)
    yield Race(f"{name} divide", "xm_divide", (a, b), lambda: a / b)
    yield Race(f"{name} add a row", "xm_add", (a, b[0]), lambda: a + b[0])
    yield Race(f"{name} scale", "xm_scale", (a, 0.5), lambda: a * 0.5)
    yield Race(f"{name} greater", "xm_greater", (a, b), lambda: a > b)
    yield Race(f"{name} where", "xm_where", (keep, a, b), partial(module.where, keep, a, b))
    for function in ("exp", "log", "tanh"):
        yield Race(f"{name} {function}", f"xm_{function}", (a,), partial(getattr(module, function), a))


def layout_races(module: Any, a: Array, b: Array) -> Iterator[Race]:  # noqa: ANN401
    """For square matrices of f32."""
    odd, column = a.reshape(-1)[: (len(a) - 1) ** 2].reshape(len(a) - 1, -1), b[:, 0] + 0
    triples = a.reshape(-1)[: len(a) ** 2 // 3 * 3].reshape(-1, 3)
    for name, x, y in [
        ("multiply by a column", a, column[:, None]),
        ("multiply rows of odd length by one", odd, column[1:]),
        ("multiply rows of 3 by one", triples, column[:3]),
        ("multiply slices", a[:, 1:], b[:, :-1]),
        ("multiply by a transpose", a, b.T),
    ]:
        yield Race(f"f32 {name}", "xm_multiply", (x, y), partial(module.multiply, x, y))
    yield Race("f32 clip", "xm_clip", (a, 0.6, 0.9), partial(module.clip, a, 0.6, 0.9))
    yield Race("f32 power", "xm_power", (a, b), lambda: a**b)
    for function in ("sqrt", "sin"):
        yield Race(f"f32 {function}", f"xm_{function}", (a,), partial(getattr(module, function), a))


def host_races() -> Iterator[Race]:
    def pair(dtype: str, scale: float = 1) -> tuple[Array, Array]:
        shape = (2, 4096, 64 * MIB // 4096 // np.dtype(dtype).itemsize)
        a, b = ((np.random.default_rng(1).random(shape, np.float32) + 0.5) * scale).astype(dtype)
        return a, b

    yield from common_races(np, "f32", *pair("float32"))
    yield from layout_races(np, *pair("float32"))
    yield from common_races(np, "f64", *pair("float64"))
    for name, dtype in [("u8", "uint8"), ("i32", "int32"), ("f16", "float16"), ("c64", "complex64")]:
        a, b = pair(dtype, 80)
        yield Race(f"{name} multiply", "xm_multiply", (a, b), partial(np.multiply, a, b))
    a, _ = pair("float32", 80)
    for name, dtype in [("u8", "uint8"), ("i32", "int32"), ("f16", "float16"), ("f64", "float64")]:
        yield Race(f"f32 to {name}", "xm_cast", (a, CODES[np.dtype(dtype)]), partial(a.astype, dtype))


def gpu_races() -> Iterator[Race]:
    import torch  # noqa: PLC0415

    def pair(dtype: torch.dtype, scale: float = 1) -> tuple[Any, Any]:
        a, b = ((torch.rand(2, 8192, 256 * MIB // 8192 // dtype.itemsize, device="cuda") + 0.5) * scale).to(
            dtype
        )
        return a, b

    for name, dtype in [("f32", torch.float32), ("bf16", torch.bfloat16), ("f64", torch.float64)]:
        a, b = pair(dtype)
        yield from common_races(torch, name, a, b)
        for function in ("relu", "sigmoid", "gelu"):
            yield Race(
                f"{name} {function}",
                f"xm_{function}",
                (a,),
                partial(getattr(torch.nn.functional, function), a),
            )
        yield Race(
            f"{name} dropout", "xm_dropout", (a, 0.1, 1), partial(torch.dropout, a, 0.1, True), random=True
        )
    yield from layout_races(torch, *pair(torch.float32))
    for name, dtype in [
        ("u8", torch.uint8),
        ("i32", torch.int32),
        ("i64", torch.int64),
        ("f16", torch.float16),
        ("c64", torch.complex64),
    ]:
        a, b = pair(dtype, 80)
        yield Race(f"{name} multiply", "xm_multiply", (a, b), partial(torch.multiply, a, b))
    for name, source, dtype, code in [
        ("f32 to bf16", torch.float32, torch.bfloat16, BF16),
        ("f32 to f64", torch.float32, torch.float64, CODES[np.dtype("f8")]),
        ("f32 to i32", torch.float32, torch.int32, CODES[np.dtype("i4")]),
        ("bf16 to f32", torch.bfloat16, torch.float32, CODES[np.dtype("f4")]),
        ("u8 to f32", torch.uint8, torch.float32, CODES[np.dtype("f4")]),
    ]:
        a, _ = pair(source, 80)
        yield Race(name, "xm_cast", (a, code), partial(a.to, dtype))


def nanoseconds(program: str) -> list[float]:
    path = Path(os.environ.get("XMEM_BIN", "bin"), program)
    return list(map(float, subprocess.run([path], check=True, capture_output=True).stdout.split()))


def print_small_addition(on_host: bool, on_gpu: bool) -> None:
    rows = []
    if on_host:
        a = np.arange(64, dtype=np.float32)
        seconds = timeit.repeat("a + b", number=20000, repeat=15, globals={"a": a, "b": 2 * a})
        rows.append(
            ("Host", nanoseconds("bench-add-host")[0], "NumPy", float(np.median(seconds)) / 20000 * 1e9)
        )
    if on_gpu:
        ours, bare = nanoseconds("bench-add-gpu")
        rows.append(("GPU", ours, "A bare launch", bare))
    print("## A small addition\n\nNanoseconds for 64 f32 with a new result, released.\n")
    print("| Device | xmem | Beside | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for device, ours, peer, theirs in rows:
        print(f"| {device} | {ours:,.0f} | {peer} | {theirs:,.0f} | {ours / theirs:.2f} |")
    print()


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    print_small_addition(on_host, on_gpu)
    if on_gpu:
        import torch  # noqa: PLC0415

        print_races("Element-wise on the GPU", 0, gpu_races(), torch.rand(64 * MIB, device="cuda").clone)
    if on_host:
        print_races("Element-wise on the host", CPU, host_races(), np.ones(16 * MIB, np.float32).copy)


if __name__ == "__main__":
    main()
