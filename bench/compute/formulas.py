"""Fused formulas: on the host beside the separate calls and numexpr; on a GPU beside the separate calls, a
plain copy, torch.compile and cupy.fuse. A peer that is not installed, or lacks the dtype, has a dash."""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from race import Race, check, has_torch, wrap
from xmem_ctypes import CPU, Tensor, library, make, to_c

Run = Callable[[], Any]

# Each as xm_eval and numexpr read it, and for a module with the functions.
FORMULAS: dict[str, Callable[..., Any]] = {
    "(a - b) * tanh(c) * 0.5 + a + 2": lambda m, a, b, c: (a - b) * m.tanh(c) * 0.5 + a + 2,
    "(a + b) * (a - c) + b * c - a": lambda m, a, b, c: (a + b) * (a - c) + b * c - a,
    "where(a > b, a * c, exp(b) - c) + 2": lambda m, a, b, c: m.where(a > b, a * c, m.exp(b) - c) + 2,
    "sin(a) * cos(b) + sqrt(c) * a": lambda m, a, b, c: m.sin(a) * m.cos(b) + m.sqrt(c) * a,
}
TANH, ARITHMETIC, CHOICE, WAVES = FORMULAS

# From three square matrices.
LAYOUTS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "": lambda a, b, c: (a, b, c),
    "row and column": lambda a, b, c: (a, b[0], c[0][:, None]),
    "transposed": lambda a, b, c: (a, b.T, c),
    "odd slices": lambda a, b, c: (a[:, 1:], b[:, :-1], c[:, 1:]),
    "odd and transposed": lambda a, b, c: (a[1:, 1:], b[1:, 1:].T, c[1:, 1:]),
    "rows of 4": lambda a, b, c: (a.reshape(-1, 4), b[0, :4], c.reshape(-1, 4)),
}


@dataclass
class Case:
    name: str
    dtype: str
    formula: str
    layout: str = ""


CASES = [
    Case("f32 tanh", "float32", TANH),
    Case("f32 arithmetic", "float32", ARITHMETIC),
    Case("f32 choice", "float32", CHOICE),
    Case("f32 waves", "float32", WAVES),
    *(Case(f"f32 {layout}", "float32", TANH, layout) for layout in LAYOUTS if layout),
    Case("f64 tanh", "float64", TANH),
    Case("f64 arithmetic", "float64", ARITHMETIC),
    Case("bf16 tanh", "bfloat16", TANH),
    Case("bf16 arithmetic", "bfloat16", ARITHMETIC),
    Case("bf16 row and column", "bfloat16", TANH, "row and column"),
    Case("bf16 transposed", "bfloat16", TANH, "transposed"),
    Case("bf16 odd and transposed", "bfloat16", TANH, "odd and transposed"),
]


class Separate:
    """A tensor whose operators, and whose class's functions, are xmem's separate calls. Each value is
    released as soon as it has been used."""

    def __init__(self, tensor: Tensor, is_owned: bool = True) -> None:
        self.tensor, self.is_owned = tensor, is_owned

    def __del__(self) -> None:
        if self.is_owned:
            library.xm_release(self.tensor)

    @staticmethod
    def call(name: str, *arguments: "Separate | float") -> "Separate":
        return Separate(
            make(f"xm_{name}", *(it.tensor if isinstance(it, Separate) else float(it) for it in arguments))
        )

    def __add__(self, other: "Separate | float") -> "Separate":
        return (
            self.call("add", self, other)
            if isinstance(other, Separate)
            else self.call("affine", self, 1, other)
        )

    def __sub__(self, other: "Separate") -> "Separate":
        return self.call("subtract", self, other)

    def __mul__(self, other: "Separate | float") -> "Separate":
        return self.call("multiply" if isinstance(other, Separate) else "scale", self, other)

    def __gt__(self, other: "Separate") -> "Separate":
        return self.call("greater", self, other)

    tanh, exp, sin, cos, sqrt, where = map(
        partial(partial, call), ["tanh", "exp", "sin", "cos", "sqrt", "where"]
    )


def numexpr_run(case: Case, operands: tuple[Any, ...]) -> Run:
    """Into memory that is mapped already, as a pool's is, and with numbers that do not widen f32."""
    import numexpr  # noqa: PLC0415

    numexpr.set_num_threads(min(library.xm_thread_count(), numexpr.MAX_THREADS))
    a, b, c = operands
    names = {"a": a, "b": b, "c": c, "half": a.dtype.type(0.5)}
    return partial(
        numexpr.evaluate, case.formula.replace("0.5", "half"), names, out=np.ones(a.shape, a.dtype)
    )


def torch_run(case: Case, operands: tuple[Any, ...]) -> Run:
    import torch  # noqa: PLC0415

    torch.compiler.reset()
    return partial(torch.compile(FORMULAS[case.formula], dynamic=False, fullgraph=True), torch, *operands)


def cupy_run(case: Case, operands: tuple[Any, ...]) -> Run | None:
    import cupy  # noqa: PLC0415

    if case.dtype == "bfloat16":
        return None
    fused = cupy.fuse(kernel_name="formula")(lambda a, b, c: FORMULAS[case.formula](cupy, a, b, c))
    return partial(fused, *map(cupy.from_dlpack, operands))


# For each: its module, whether it is for a GPU, and how it runs a case.
PEERS: dict[str, tuple[str, bool, Callable[[Case, tuple[Any, ...]], Run | None]]] = {
    "numexpr": ("numexpr", False, numexpr_run),
    "torch.compile": ("triton", True, torch_run),
    "cupy.fuse": ("cupy", True, cupy_run),
}


def least_seconds(runs: list[Run], dev_id: int) -> list[float]:
    """Of one call of each. They take turns, so that a busy moment is unlikely to spoil all samples of one."""
    calls, turns = (1, 9) if dev_id == CPU else (20, 4)
    least = [float("inf")] * len(runs)
    for _ in range(turns):
        for i, run in enumerate(runs):
            if dev_id != CPU:
                run()
            library.xm_sync(dev_id)
            start = time.perf_counter()
            for _ in range(calls):
                run()
            library.xm_sync(dev_id)
            least[i] = min(least[i], (time.perf_counter() - start) / calls)
    return least


def matrices(dtype: str, dev_id: int) -> Any:  # noqa: ANN401
    if dev_id == CPU:
        return (np.random.default_rng(1).random((3, 4096, 4096), np.float32) + 0.5).astype(dtype)
    import torch  # noqa: PLC0415

    return (torch.rand(3, 8192, 8192, device="cuda") + 0.5).to(getattr(torch, dtype))


def row(case: Case, dev_id: int, peers: list[str]) -> Iterator[str]:
    module = np if dev_id == CPU else importlib.import_module("torch")
    whole = matrices(case.dtype, dev_id)
    operands = LAYOUTS[case.layout](*whole)
    if case.dtype == "bfloat16":  # which is rounded only once
        expected = FORMULAS[case.formula](module, *(it.float() for it in operands)).bfloat16()
    else:
        expected = FORMULAS[case.formula](module, *operands)
    tensors = list(map(wrap, operands))
    check(Race(case.name, "xm_eval", (), lambda: None), make("xm_eval", case.formula, tensors, 3), expected)
    moved = sum(it.nbytes for it in (*operands, expected))

    library.xm_eval.restype = Tensor
    arguments = list(map(to_c, (case.formula, tensors, 3)))
    source, target = whole[:2], whole[:2] + 0
    installed = {
        name: PEERS[name][2](case, operands) for name in peers if importlib.util.find_spec(PEERS[name][0])
    }
    present = {name: run for name, run in installed.items() if run}
    ours, separate, copy, *theirs = least_seconds(
        [
            lambda: library.xm_release(library.xm_eval(*arguments)),
            partial(FORMULAS[case.formula], Separate, *(Separate(it, is_owned=False) for it in tensors)),
            partial(library.xm_assign, wrap(target), wrap(source))
            if dev_id == CPU
            else partial(target.copy_, source),
            *present.values(),
        ],
        dev_id,
    )
    yield from (case.name, f"{ours * 1e3:.3g}", f"{moved / ours / 1e9:,.1f}")
    yield from (f"{moved / ours / (2 * source.nbytes / copy):.0%}", f"{separate / ours:.2f}")
    times = dict(zip(present, theirs, strict=True))
    yield from (f"{times[name] / ours:.2f}" if name in times else "-" for name in peers)


def print_table(dev_id: int, cases: list[Case], chosen_peers: list[str]) -> None:
    peers = [name for name in chosen_peers if PEERS[name][1] == (dev_id != CPU)]
    print(f"## Fused formulas on the {'host' if dev_id == CPU else 'GPU'}\n")
    mebibytes = 64 if dev_id == CPU else 256
    print(f"Six operations on f32 matrices of {mebibytes} MiB, and on others of their shape.\n")
    columns = ["ms", "GB/s", "Share of copy", "Times separate calls", *(f"Times {name}" for name in peers)]
    print(f"| Case | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for case in cases:
        if dev_id != CPU or case.dtype != "bfloat16":
            scope = library.xm_scope_begin()
            print(f"| {' | '.join(row(case, dev_id, peers))} |", flush=True)
            library.xm_scope_end(Tensor(scope))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["host", "gpu"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--cases", nargs="+", default=[""], metavar="WORDS", help="those whose names hold any"
    )
    options = parser.parse_args()
    cases = [case for case in CASES if any(words in case.name for words in options.cases)]
    if options.only != "host" and library.xm_gpu_count() > 0 and has_torch():
        print_table(0, cases, options.peers)
    elif options.only != "host":
        print("The GPU's table is skipped: it needs a GPU and PyTorch.", file=sys.stderr)
    if options.only != "gpu":
        print_table(CPU, cases, options.peers)


if __name__ == "__main__":
    main()
