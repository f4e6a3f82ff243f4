"""Products and solves, beside direct calls of cuBLAS and cuSOLVER and beside PyTorch; on the host, beside
NumPy. The direct calls are in bench/cuda/direct/linalg.c."""

import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from race import chosen_tables, is_array, median_seconds, wrap
from xmem_ctypes import CPU, Array, Tensor, XmemError, axis_set, call, library, make, to_c

Run = Callable[[], Any]

SAMPLE_SECONDS = 1.5e-3
SPINNING_SECONDS = 0.2
TURNS = 3

# The dtype, its cudaDataType_t and cublasComputeType_t, and the most relative error of a right result.
PRECISIONS = {
    "f32": ("float32", 0, 68, 1e-4),
    "TF32": ("float32", 0, 77, 2e-3),
    "bf16": ("bfloat16", 14, 68, 2e-2),
    "f64": ("float64", 1, 70, 1e-11),
}


class Batch(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("table", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class Problem(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("type", "compute", "count", "m", "n", "k")),
        *((name, ctypes.c_double) for name in ("alpha", "beta")),
        *((name, Batch) for name in ("a", "b", "result", "factors")),
    )


class OurProduct(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_void_p) for name in ("multiply", "release", "a", "b"))


@cache
def direct_library() -> ctypes.CDLL:
    calls = ctypes.CDLL(
        str(Path(os.environ.get("XMEM_LIBRARY", "build/libxmem.so")).with_name("libdirect.so"))
    )
    calls.direct_open()
    return calls


@dataclass
class Way:
    """One way to a result: `run` is timed, and `answer` runs it too and gives the result."""

    run: Run
    answer: Run


@dataclass
class Case:
    name: str
    precision: str
    ours: Way
    peer: Way
    direct: list[Way] = field(default_factory=list)
    slack: float = 1  # on the error; Jacobi's method rounds each element many times


@dataclass
class Maker:
    """Makes cases in one precision, from the arrays of NumPy or PyTorch."""

    xp: Any
    precision: str

    @property
    def on_gpu(self) -> bool:
        return self.xp is not np

    def random(self, *shape: int) -> Any:  # noqa: ANN401
        dtype = getattr(self.xp, PRECISIONS[self.precision][0])
        return (
            self.xp.randn(shape, dtype=dtype, device="cuda")
            if self.on_gpu
            else np.random.default_rng(shape).standard_normal(shape, dtype)
        )

    def definite(self, count: int, n: int) -> Array:
        root = self.random(count, n, 2 * n)
        squares: Array = root @ root.swapaxes(-1, -2)
        return squares

    def fetch(self, tensor: Tensor) -> Array:
        values: Array = self.random(*tensor.shape)
        call("xm_assign", wrap(values), tensor)
        return values

    def ours(self, name: str, *arguments: object) -> Way:
        """For a function that returns a tensor."""
        converted = [to_c(wrap(argument) if is_array(argument) else argument) for argument in arguments]
        function, release = library[name], library.xm_release
        function.restype = Tensor
        return Way(
            lambda: release(function(*converted)), lambda: (arguments, self.fetch(make(name, *converted)))[1]
        )

    def direct(self, name: str, sizes: tuple[float, ...], answer: Run, **arrays: Any) -> Way:  # noqa: ANN401
        """`sizes` fills a Problem from its count on, and `arrays` its batches."""
        problem = Problem(*PRECISIONS[self.precision][1:3], *sizes)
        tables = []
        for key, array in arrays.items():
            step = array.nbytes // problem.count
            tables.append(array.data_ptr() + step * self.xp.arange(problem.count, device="cuda"))
            setattr(problem, key, Batch(array.data_ptr(), tables[-1].data_ptr(), array.nbytes))
        run = partial(direct_library()[f"direct_{name}"], ctypes.byref(problem))
        return Way(run, lambda: (arrays, tables, run(), answer())[-1])

    def case(self, name: str, count: int, ours: Way, peer: Run) -> Case:
        return Case(
            f"{name}{f', {count:,} of them' if count > 1 else ''}", self.precision, ours, Way(peer, peer)
        )

    def product(self, count: int, m: int, n: int, k: int) -> Case:
        batch = (count,) if count > 1 else ()
        a, b, c = self.random(*batch, m, k), self.random(*batch, k, n), self.random(*batch, m, n)
        case = self.case(f"Product {m}x{k} by {k}x{n}", count, self.ours("xm_matmul", a, b), lambda: a @ b)
        if self.on_gpu:
            case.direct = [self.direct("product", (count, m, n, k, 1, 0), lambda: c, a=a, b=b, result=c)]
            fields = library.xm_matmul, library.xm_release, wrap(a), wrap(b)
            ours = OurProduct(*(ctypes.cast(field, ctypes.c_void_p) for field in fields))
            case.ours.run = partial(direct_library().our_product, ctypes.byref(ours))
        return case

    def gemm(self, count: int, n: int) -> Case:
        a, b, first = (self.random(count, n, n) for _ in range(3))
        c = first.copy() if isinstance(first, np.ndarray) else first.clone()

        def from_first(run: Run) -> Way:
            def answer() -> Array:
                c[...] = first
                run()
                return c + 0

            return Way(run, answer)

        ours = partial(library.xm_gemm, *map(to_c, (wrap(c), wrap(a), wrap(b), 2.0, 0.5)))
        direct = self.direct("product", (count, n, n, n, 2, 0.5), lambda: c, a=a, b=b, result=c)
        peer = partial(self.xp.baddbmm, c, a, b, beta=0.5, alpha=2, out=c)
        case = self.case(f"C = 2AB + C/2, {n}x{n}", count, from_first(ours), peer)
        case.peer, case.direct = from_first(peer), [from_first(direct.run)]
        return case

    def einsum(self, spec: str, a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> Case:
        a, b = self.random(*a_shape), self.random(*b_shape)
        peer = (
            partial(self.xp.einsum, spec, a, b)
            if self.on_gpu
            else partial(np.einsum, spec, a, b, optimize=True)
        )
        name = f"Einsum {spec}, {'x'.join(map(str, a_shape))}"
        return self.case(name, 1, self.ours("xm_einsum", spec, a, b), peer)

    def cholesky(self, count: int, n: int) -> Case:
        a, out = self.definite(count, n), self.random(count, n, n)
        peer = partial(self.xp.linalg.cholesky, a)
        case = self.case(f"Cholesky {n}x{n}", count, self.ours("xm_cholesky", a), peer)
        if self.on_gpu:
            answers = {"rows": lambda: self.xp.tril(out), "columns": lambda: self.xp.tril(out.swapaxes(1, 2))}
            case.direct = [
                self.direct(f"cholesky_by_{order}", (count, n, n), answer, a=a, result=out)
                for order, answer in answers.items()
            ]
        return case

    def cholesky_solve(self, count: int, n: int, k: int) -> Case:
        factor = self.xp.linalg.cholesky(self.definite(count, n)).contiguous()
        b, x = self.random(count, n, k), self.random(count, n, k)
        ours, peer = self.ours("xm_cholesky_solve", factor, b), partial(self.xp.cholesky_solve, b, factor)
        case = self.case(f"Cholesky solve {n}x{n} for {n}x{k}", count, ours, peer)
        solve = partial(self.direct, sizes=(count, n, n, k), a=factor, result=x)
        case.direct = [
            solve("solve_by_rows", answer=lambda: x, b=b),
            solve("solve_by_columns", answer=lambda: x.view(count, k, n).mT, b=b.mT.contiguous()),
        ]
        return case

    def lstsq(self, count: int, m: int, n: int, k: int) -> Case:
        a, b = self.random(count, m, n), self.random(count, m, k)
        name, ours = f"Least squares {m}x{n} for {m}x{k}", self.ours("xm_lstsq", a, b)
        if not self.on_gpu:

            def by_qr() -> Array:
                q, r = np.linalg.qr(a)
                return np.linalg.solve(r, q.swapaxes(1, 2) @ b)

            return self.case(name, count, ours, by_qr)
        case = self.case(name, count, ours, lambda: self.xp.linalg.lstsq(a, b).solution)
        x = self.random(count, k, m)
        columns = {
            key: self.xp.transpose(array, 1, 2).contiguous() for key, array in {"a": a, "b": b}.items()
        }
        answer = partial(x[..., :n].swapaxes, 1, 2)
        case.direct = [self.direct("lstsq", (count, m, n, k), answer, result=x, factors=a + 0, **columns)]
        return case

    def decomposition(self, name: str, count: int, m: int, n: int) -> Case:
        """QR or SVD. The factors are not unique, so their product is what is checked."""
        a = self.random(count, m, n)
        factors = [Tensor() for _ in range(2 if name == "QR" else 3)]
        decompose = partial(library[f"xm_{name.lower()}"], wrap(a), *map(ctypes.byref, factors))
        theirs = partial(self.xp.linalg.qr, a) if name == "QR" else partial(self.xp.linalg.svd, a, False)

        def product(parts: list[Array]) -> Array:
            return (parts[0] if name == "QR" else parts[0] * parts[1][:, None]) @ parts[-1]

        def run() -> None:
            decompose()
            for factor in factors:
                library.xm_release(factor)

        def answer() -> Array:
            if decompose() != 0:
                raise XmemError
            return product([self.fetch(factor) for factor in factors])

        case = self.case(f"{name} {m}x{n}", count, Way(run, answer), theirs)
        case.peer.answer = lambda: a
        case.slack = 10 if name == "SVD" else 1
        return case

    def dot(self, length: int) -> Case:
        a, b = abs(self.random(length)), abs(self.random(length))
        return self.case(
            f"Dot product of {length:,}", 1, self.ours("xm_dot", a, b, axis_set([0])), lambda: a @ b
        )

    def norm(self, length: int) -> Case:
        a = self.random(length)
        ours, peer = self.ours("xm_norm", a, axis_set([0]), 2), partial(self.xp.linalg.norm, a)
        return self.case(f"Norm of {length:,}", 1, ours, peer)


def gpu_cases(torch: Any) -> Iterator[Case]:  # noqa: ANN401
    f32, f64 = Maker(torch, "f32"), Maker(torch, "f64")
    for maker in f32, f64:
        yield maker.product(10_000, 32, 32, 32)
        yield maker.cholesky(10_000, 32)
        yield maker.lstsq(10_000, 64, 16, 1)
        yield maker.cholesky_solve(10_000, 32, 1)
        yield maker.cholesky_solve(10_000, 32, 8)
    for precision in PRECISIONS:
        yield Maker(torch, precision).product(1, 4096, 4096, 4096)
    yield Maker(torch, "TF32").product(1, 4096, 768, 3072)
    yield f32.product(1, 64, 64, 64)
    yield f32.product(1, 512, 512, 512)
    yield f32.product(1, 64, 64, 65_536)
    yield f32.product(256, 128, 128, 128)
    yield f32.gemm(1, 2048)
    yield f32.gemm(10_000, 32)
    yield f32.einsum("bhqd,bhkd->bhqk", (4, 12, 1024, 64), (4, 12, 1024, 64))
    yield f32.einsum("bi,bi->b", (65_536, 512), (65_536, 512))
    yield f32.einsum("ij,ij->ij", (4096, 4096), (4096, 4096))
    for count, n in (60_000, 8), (100, 32), (500, 128), (4, 1024), (1, 2048):
        yield f32.cholesky(count, n)
    for count, n, k in (100, 32, 1), (500, 128, 32), (1, 2048, 1), (1, 2048, 256):
        yield f32.cholesky_solve(count, n, k)
    for count, m, n, k in (10_000, 64, 16, 8), (100, 64, 16, 1), (500, 256, 64, 1), (1, 4096, 512, 16):
        yield f32.lstsq(count, m, n, k)
    for count, m, n in (200, 64, 16), (1, 2048, 512):
        yield f32.decomposition("QR", count, m, n)
    for count, m, n in (1000, 32, 32), (8, 64, 64), (1, 512, 512):
        yield f32.decomposition("SVD", count, m, n)
    for maker in f32, f64:
        yield maker.dot(1 << 26)
        yield maker.norm(1 << 26)


def host_cases() -> Iterator[Case]:
    maker = Maker(np, "f64")
    yield maker.product(1, 1024, 1024, 1024)
    yield maker.product(2000, 32, 32, 32)
    yield maker.cholesky(2000, 32)
    yield maker.cholesky(1, 1024)
    yield maker.lstsq(2000, 64, 16, 1)
    yield maker.decomposition("SVD", 100, 32, 32)
    yield maker.dot(1 << 23)
    yield maker.norm(1 << 23)


def check(case: Case) -> None:
    expected = case.peer.answer()
    tolerance = case.slack * PRECISIONS[case.precision][3] * abs(expected).max()
    for way in case.ours, *case.direct:
        if not abs(way.answer() - expected).max() <= tolerance:
            sys.exit(f"{case.name}: {'xmem' if way is case.ours else 'a direct call'} and the peer disagree")


def seconds_of(ways: list[Way], wait: Run) -> list[float]:
    """The ways take turns, so that a GPU's changing clock touches all alike."""
    calls = []
    for way in ways:
        way.run()
        wait()
        start = time.perf_counter()
        way.run()
        wait()
        calls.append(SAMPLE_SECONDS / (time.perf_counter() - start))
    turns = [
        [median_seconds(way.run, wait, 1 + int(count)) for way, count in zip(ways, calls, strict=True)]
        for _ in range(TURNS if min(calls) > 0.1 else 1)  # noqa: PLR2004
    ]
    return [statistics.median(samples) for samples in zip(*turns, strict=True)]


def seconds_alone(way: Way) -> float:
    """On the host. Each library's threads spin for a while after a call, and would hold up the other's."""
    time.sleep(SPINNING_SECONDS)
    way.run()
    return median_seconds(way.run, lambda: None, 1)


def measured(
    cases: Iterable[Case], dev_id: int, allow_tf32: Callable[[bool], object]
) -> Iterator[tuple[Case, list[float]]]:
    """Each case with the microseconds of xmem, the peer and any direct calls."""
    scope = library.xm_scope_begin()
    for case in cases:
        allow_tf32(case.precision == "TF32")
        check(case)
        ways, wait = [case.ours, case.peer, *case.direct], partial(library.xm_sync, dev_id)
        seconds = list(map(seconds_alone, ways)) if dev_id == CPU else seconds_of(ways, wait)
        allow_tf32(False)
        library.xm_scope_end(Tensor(scope))
        scope = library.xm_scope_begin()
        yield case, [1e6 * each for each in seconds]
    library.xm_scope_end(Tensor(scope))


def print_host_table() -> None:
    print("## Linear algebra on the host\n\nMicroseconds a call, in f64.\n")
    print("| Case | xmem | NumPy | Times NumPy's speed |\n|---|--:|--:|--:|")
    for case, (ours, peer) in measured(host_cases(), CPU, library.xm_allow_tf32):
        print(f"| {case.name} | {ours:,.0f} | {peer:,.0f} | {peer / ours:.2f} |", flush=True)
    print()


def print_gpu_table() -> None:
    import torch  # noqa: PLC0415

    def allow_tf32(allowed: bool) -> None:
        library.xm_allow_tf32(allowed)
        torch.set_float32_matmul_precision("high" if allowed else "highest")

    print("## Linear algebra on the GPU\n")
    print("Microseconds a call. xmem and PyTorch allocate their results. The direct calls have theirs, and")
    print("their handles, workspace and pointer tables, beforehand. They may take and leave column-major")
    print("matrices, and a Cholesky factor without its zeros. A slower row-major way is in brackets.\n")
    print("| Case | Type | xmem | Direct | PyTorch | Over direct | Times PyTorch's speed |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case, (ours, peer, *direct) in measured(gpu_cases(torch), 0, allow_tf32):
        best, over = (f"{min(direct):,.1f}", f"{ours / min(direct) - 1:+.1%}") if direct else ("", "")
        if direct and direct[0] > 1.03 * min(direct):
            best += f" ({direct[0]:,.1f})"
        times = f"{ours:,.1f} | {best} | {peer:,.1f}"
        print(f"| {case.name} | {case.precision} | {times} | {over} | {peer / ours:.2f} |", flush=True)
    print()


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if on_gpu:
        print_gpu_table()
    if on_host:
        print_host_table()


if __name__ == "__main__":
    main()
