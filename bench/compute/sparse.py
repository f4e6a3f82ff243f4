"""Building, moving, converting and multiplying sparse matrices of f32, beside PyTorch, and beside SciPy on
the host or cuSPARSE on a GPU. Each peer takes its fastest format, mostly CSR with 32-bit indices."""

# The peers have no types here, and their methods must be looked up late.
# ruff: noqa: ANN401, PLW0108

import ctypes
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cusparse
import numpy as np
from cusparse import Ways
from race import chosen_tables, has_torch, median_seconds, wrap
from xmem_ctypes import CODES, CPU, Csr, Tensor, call, library, make, to_c

# The length of a side and the keys that are drawn for each row.
HOST_SIZES = [(1 << 20, 2), (1 << 18, 16), (1 << 13, 82)]
GPU_SIZES = [(1 << 22, 2), (1 << 20, 16), (1 << 14, 164), (1 << 12, 16)]
LONGEST_DENSE_SIDE = 1 << 14
COLUMNS = 64
PAIRS = {CPU: 1 << 22, 0: 1 << 24}  # of entries, that meet in a product of two sparse matrices
EXPONENT = 0.8  # of the power law: the share of the k-th fullest row or column falls as k to this power
SPINNING_SECONDS = 0.02
SAMPLE_SECONDS, MOST_CALLS = 0.003, 50

library.xm_pool.restype = ctypes.c_void_p


def pool(dev_id: int) -> ctypes.c_void_p:
    return ctypes.c_void_p(library.xm_pool(dev_id))


def lend(tensor: Any) -> Tensor:
    return wrap(tensor if tensor.is_cuda else tensor.numpy())


class Matrix:
    """One random matrix, as each library holds it. It is given by keys in any order, of which some repeat."""

    def __init__(self, torch: Any, side: int, keys: Any) -> None:
        self.keys, self.values = keys, torch.rand(len(keys), device=keys.device) + 0.5
        self.indices = torch.stack([keys // side, keys % side])
        self.shape = (side, side)
        self.coo = torch.sparse_coo_tensor(self.indices, self.values, self.shape).coalesce()
        wide = self.coo.to_sparse_csr()
        self.csr = torch.sparse_csr_tensor(
            wide.crow_indices().int(), wide.col_indices().int(), wide.values(), self.shape
        )
        self.ours = make("xm_from_coo", lend(keys), lend(self.values), self.shape)


def random_matrix(torch: Any, device: str, side: int, per_row: int, power_law: bool) -> Matrix:
    def draw() -> Any:
        unit = torch.rand(side * per_row, dtype=torch.float64, device=device)
        top = side ** (1 - EXPONENT)
        ranks = (1 + unit * (top - 1)) ** (1 / (1 - EXPONENT)) - 1 if power_law else unit * side
        return torch.randperm(side, device=device)[ranks.long().clamp(max=side - 1)]

    keys = draw() * side + draw()
    keys[::16] = keys[1::16].flip(0)
    return Matrix(torch, side, keys)


def scipy_of(csr: Any) -> Any:
    from scipy import sparse  # noqa: PLC0415

    starts, columns, values = (array.numpy() for array in cusparse.arrays(csr))
    return sparse.csr_array((values, columns, starts), csr.shape)


@dataclass
class Case:
    """xmem's way gives its new tensors, of which the first is the result unless they are those of CSR."""

    name: str
    ours: Callable[[], list[Tensor]]
    torch: Ways
    scipy: Callable[[], Any] | None = None
    cusparse: Callable[[], Ways] = field(default=dict)


def calling(name: str, *arguments: object) -> Callable[[], list[Tensor]]:
    function, converted = library[name], [to_c(argument) for argument in arguments]
    function.restype = Tensor
    return lambda: [function(*converted)]


def to_csr(matrix: Tensor) -> list[Tensor]:
    parts = (Tensor * 3)()
    call("xm_to_csr", matrix, parts)
    return list(parts)


def flushed(matrix: Tensor, to: ctypes.c_void_p) -> list[Tensor]:
    clone = make("xm_clone", matrix)
    call("xm_flush", [clone], 1, to)
    return [clone]


def building(torch: Any, a: Matrix, host: Any) -> Iterator[Case]:
    """`host` is SciPy's form of the matrix, or None on a GPU."""
    device = a.keys.device
    keys, indices, values = a.keys.cpu(), a.indices.cpu(), a.values.cpu()
    here = pool(CPU if host is not None else 0)

    def coalesce(indices: Any, values: Any) -> Ways:
        return {
            "": lambda: torch.sparse_coo_tensor(indices.to(device), values.to(device), a.shape).coalesce()
        }

    arrays = (values.numpy(), tuple(indices.int().numpy()))
    build = calling(
        "xm_sparse", here, CODES[np.dtype("f4")], a.shape, len(keys), keys.numpy(), values.numpy()
    )
    yield Case("build from the host", build, coalesce(indices, values), lambda: type(host)(arrays, a.shape))
    if host is None:
        build = calling("xm_from_coo", lend(a.keys), lend(a.values), a.shape)
        yield Case("build on the GPU", build, coalesce(a.indices, a.values))
        on_host, source = flushed(a.ours, pool(CPU))[0], a.csr.cpu()
        yield Case("flush from the host", partial(flushed, on_host, here), {"": lambda: source.to(device)})
    else:
        library.xm_pool_new.restype = ctypes.c_void_p
        other = ctypes.c_void_p(library.xm_pool_new(CPU, None))
        yield Case("flush to another pool", partial(flushed, a.ours, other), {"": a.csr.clone}, host.copy)
        call("xm_pool_free", other)


def converting(torch: Any, a: Matrix, host: Any) -> Iterator[Case]:
    """All give arrays of their own."""
    coo: Any = host.tocoo() if host is not None else None

    def compress() -> Any:
        view = a.coo.to_sparse_csr()
        return torch.sparse_csr_tensor(
            view.crow_indices(), view.col_indices().clone(), view.values().clone(), a.shape
        )

    yield Case("to CSR", partial(to_csr, a.ours), {"": compress}, lambda: coo.tocsr(copy=True))
    ours = calling("xm_from_csr", Csr(*map(lend, cusparse.arrays(a.csr))), a.shape[1])
    yield Case("from CSR", ours, {"": a.csr.to_sparse_coo}, lambda: host.tocoo(copy=True))
    ours = calling("xm_contiguous", make("xm_transpose", a.ours, 0, 1))
    ways = {"CSR": lambda: a.csr.to_sparse_csc().t(), "COO": lambda: a.coo.t().coalesce()}
    yield Case("transpose", ours, ways, lambda: host.T.tocsr(), partial(cusparse.transposes, a.csr))
    if a.shape[0] <= LONGEST_DENSE_SIDE:
        ways = {"CSR": a.csr.to_dense, "COO": a.coo.to_dense}
        yield Case(
            "to dense",
            calling("xm_to_dense", a.ours),
            ways,
            lambda: host.toarray(),
            partial(cusparse.to_dense, a.csr),
        )
        dense = a.coo.to_dense()
        ours, ways = calling("xm_to_sparse", lend(dense)), {"COO": dense.to_sparse}
        yield Case(
            "from dense",
            ours,
            ways,
            lambda: type(coo)(dense.numpy()),
            partial(cusparse.from_dense, dense, a.csr),
        )


def multiplying(torch: Any, a: Matrix, b: Matrix, host: Any) -> Iterator[Case]:
    side, device = a.shape[0], a.keys.device
    for name, shape in ("by a vector", (side,)), (f"by {COLUMNS} columns", (side, COLUMNS)):
        dense = torch.rand(shape, device=device)
        ours = calling("xm_matmul", a.ours, lend(dense))
        direct = partial(cusparse.products, a.csr, dense, torch.empty_like(dense))
        yield Case(
            name, ours, {"": partial(a.csr.matmul, dense)}, partial(lambda x: host @ x.numpy(), dense), direct
        )

    left = torch.rand((COLUMNS, side), device=device)
    ours = calling("xm_matmul", lend(left), a.ours)
    direct = partial(cusparse.products, a.csr, left.T, torch.empty_like(left).T, transposed=True)
    yield Case(f"{COLUMNS} rows by it", ours, {"": lambda: left @ a.csr}, lambda: left.numpy() @ host, direct)

    other: Any = scipy_of(b.csr) if host is not None else None
    pairs = b.csr.crow_indices().diff()[a.coo.indices()[1]].cumsum(0)
    enough = int(torch.searchsorted(pairs, PAIRS[CPU if host is not None else 0]))
    starts, columns, values = cusparse.arrays(a.csr)
    rows = min(int(torch.searchsorted(starts, enough)), side)
    parts = starts[: rows + 1], columns[: int(starts[rows])], values[: int(starts[rows])]
    top = torch.sparse_csr_tensor(*parts, (rows, side))
    ours = calling("xm_sparse_matmul", make("xm_from_csr", Csr(*map(lend, parts)), side), b.ours)
    first: Any = scipy_of(top) if host is not None else None
    yield Case("by a sparse matrix", ours, {"": lambda: top @ b.csr}, lambda: in_order(first @ other))

    ways = {"CSR": lambda: a.csr + b.csr, "COO": lambda: (a.coo + b.coo).coalesce()}
    yield Case(
        "plus a sparse matrix",
        calling("xm_add", a.ours, b.ours),
        ways,
        lambda: host + other,
        partial(cusparse.sums, a.csr, b.csr),
    )
    if host is not None:  # on a GPU, PyTorch 2.11 dies of SIGFPE here, and cuSPARSE has no such product
        ours, ways = calling("xm_multiply", a.ours, b.ours), {"COO": lambda: a.coo * b.coo}
        yield Case("times a sparse matrix", ours, ways, lambda: host * other)
    row = torch.rand(side, device=device)
    ours = calling("xm_multiply", a.ours, lend(row))
    yield Case("times a dense row", ours, {"COO": lambda: a.coo * row}, lambda: host * row.numpy())
    yield Case("negate", calling("xm_negate", a.ours), {"CSR": a.csr.neg}, lambda: -host)


def in_order(csr: Any) -> Any:
    csr.sort_indices()
    return csr


def check(torch: Any, case: Case, side: int) -> None:
    """Sparse results are compared by their products with a vector."""
    made, expected = case.ours(), next(iter(case.torch.values()))()
    if not made[0]:
        sys.exit(f"{case.name}: {library.xm_last_error().decode()}")
    ours = made[0] if len(made) == 1 else make("xm_from_csr", Csr(*made), side)
    if expected.layout != torch.strided:
        probe = torch.rand(side, device=expected.device)
        coo = expected.to_sparse_coo().coalesce()
        rows, columns = coo.indices()
        expected = probe.new_zeros(len(coo)).index_add_(0, rows, coo.values() * probe[columns])
        ours = make("xm_matmul", ours, lend(probe))
    actual = torch.empty_like(expected)
    call("xm_assign", lend(actual), ours)
    library.xm_sync(0 if expected.is_cuda else CPU)
    if not torch.allclose(actual, expected, rtol=1e-3):
        sys.exit(f"{case.name}: xmem and PyTorch disagree")


def microseconds(torch: Any, run: Callable[[], object], on_gpu: bool) -> float:
    """On the host, each library's threads spin for a while after a call, and would hold up the other's."""
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    time.sleep(0 if on_gpu else SPINNING_SECONDS)
    once = median_seconds(run, wait, 1)
    calls = min(int(SAMPLE_SECONDS / once), MOST_CALLS)
    return 1e6 * (median_seconds(run, wait, calls) if calls > 1 else once)


def repeats(run: Callable[[], Any]) -> bool:
    first = run()
    if first.is_sparse_csr:
        return True
    first = first.clone()
    return all(run().equal(first) for _ in range(3))


def race(torch: Any, case: Case, side: int, on_gpu: bool) -> str:
    scope = library.xm_scope_begin()
    try:
        check(torch, case, side)
    except RuntimeError as error:
        if "cusparse" not in str(error):
            raise
        return f"{case.name} | | fails in cuSPARSE | | "
    finally:
        library.xm_scope_end(Tensor(scope))
    timed = partial(microseconds, torch, on_gpu=on_gpu)
    ours = timed(lambda: [library.xm_release(tensor) for tensor in case.ours()])
    times = [min(map(timed, case.torch.values()))]
    ways = case.cusparse() if on_gpu else {"": case.scipy} if case.scipy else {}
    third = ""
    if ways:
        best, label = min((timed(way), label) for label, way in ways.items())
        times.append(best)
        third = f"{best:,.0f}" + (f" ({label}{'' if repeats(ways[label]) else '*'})" if label else "")
    return f"{case.name} | {ours:,.0f} | {times[0]:,.0f} | {third} | {ours / min(times):.2f}"


def print_matrix(torch: Any, on_gpu: bool, side: int, per_row: int, power_law: bool) -> None:
    scope = library.xm_scope_begin()
    a, b = (random_matrix(torch, "cuda" if on_gpu else "cpu", side, per_row, power_law) for _ in range(2))
    host = None if on_gpu else scipy_of(a.csr)
    name = f"{side:,}, {per_row} a row, {'power law' if power_law else 'uniform'}"
    for cases in building(torch, a, host), converting(torch, a, host), multiplying(torch, a, b, host):
        for case in cases:
            print(f"| {name} | {race(torch, case, side, on_gpu)} |", flush=True)
    library.xm_scope_end(Tensor(scope))


def print_table(torch: Any, on_gpu: bool) -> None:
    place = "a GPU" if on_gpu else f"the host, with {torch.get_num_threads()} threads"
    print(f"## Sparse matrices on {place}\n")
    print("Microseconds a call with its result's allocation, and xmem's time over the best peer's.", end=" ")
    if on_gpu:
        print(
            "cuSPARSE is given its\nresult, workspace and preprocessing, and its best algorithm is named.",
            end=" ",
        )
        print("A star marks one whose bits varied.", end="")
    print(f"\n\n| Matrix | Case | xmem | PyTorch | {'cuSPARSE' if on_gpu else 'SciPy'} | Ratio |")
    print("|---|---|--:|--:|--:|--:|")
    for side, per_row in GPU_SIZES if on_gpu else HOST_SIZES:
        for power_law in False, True:
            print_matrix(torch, on_gpu, side, per_row, power_law)
    print()


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if not has_torch():
        print("The sparse tables are skipped: they need PyTorch, and on the host SciPy.", file=sys.stderr)
        return
    import torch  # noqa: PLC0415

    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(library.xm_thread_count())
    torch.manual_seed(1)
    if on_host:
        print_table(torch, on_gpu=False)
    if on_gpu:
        print_table(torch, on_gpu=True)


if __name__ == "__main__":
    main()
