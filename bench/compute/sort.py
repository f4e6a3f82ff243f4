"""Sorting, top-k, gathering and scatter-add, beside NumPy on the host and PyTorch on the GPU."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from race import chosen_tables, median_seconds, wrap
from xmem_ctypes import CPU, Array, Tensor, library, make, to_c

RISING, FALLING = 0, 1
WORDS, WIDTH, TOP = 50_257, 768, 50


@dataclass
class Peer:
    name: str
    dev_id: int
    elements: int
    put: Callable[[Array], Any]
    get: Callable[[Any], Array]
    sort: Callable[[Any], Any]
    argsort: Callable[[Any], Any]
    top_k: Callable[[Any], Any]
    gather: Callable[[Any, Any], Any]
    scatter_add: Callable[[Any, Any, Any], Any]


@dataclass
class Case:
    name: str
    ours: Callable[[], Tensor]
    theirs: Callable[[], Any]


def bind(name: str, *arguments: object, changes: Tensor | None = None) -> Callable[[], Tensor]:
    """The call gives its result, or the tensor that it changes."""
    function = library[name]
    function.restype = Tensor
    run = partial(function, *map(to_c, arguments))
    return run if changes is None else lambda: (run(), changes)[1]


def cases(peer: Peer) -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int, dtype: str = "float32") -> Any:  # noqa: ANN401
        return peer.put(rng.standard_normal(shape, np.dtype(dtype)))

    for length, dtype in [
        *((n, "float32") for n in (peer.elements, 1 << 16, 8192, 1024, 128, 32)),
        *((n, "float64") for n in (peer.elements, 1 << 16)),
    ]:
        x = normal(peer.elements // length, length, dtype=dtype)
        for name, theirs in ("sort", peer.sort), ("argsort", peer.argsort):
            yield Case(
                f"{name}, {dtype} {list(x.shape)}", bind(f"xm_{name}", wrap(x), 1, RISING), partial(theirs, x)
            )
    for rows in 1, 64, 1024:
        x = normal(rows, WORDS)
        ours = bind("xm_top_k", wrap(x), 1, TOP, FALLING, ctypes.byref(Tensor()))
        yield Case(f"top {TOP} of {list(x.shape)}", ours, partial(peer.top_k, x))
    for shape, picks in [
        ((WORDS, WIDTH), rng.integers(WORDS, size=4096)),
        ((WORDS, WIDTH), rng.integers(WORDS, size=65_536)),
        ((WORDS, WIDTH), rng.zipf(1.2, 4096) % WORDS),
        ((10,), rng.integers(10, size=peer.elements // 4)),
    ]:
        table, indices, terms = normal(*shape), peer.put(picks), normal(len(picks), *shape[1:])
        what = f"{len(picks):,} indices ({len(set(picks.tolist())):,} distinct) into {list(shape)}"
        yield Case(
            f"gather, {what}",
            bind("xm_gather", wrap(table), 0, wrap(indices)),
            partial(peer.gather, table, indices),
        )
        own = make("xm_clone", wrap(table))
        ours = bind("xm_scatter_add", own, 0, wrap(indices), wrap(terms), changes=own)
        yield Case(f"scatter-add, {what}", ours, partial(peer.scatter_add, table, indices, terms))


def run_in_scope(run: Callable[[], object]) -> None:
    scope = library.xm_scope_begin()
    run()
    library.xm_scope_end(Tensor(scope))


def print_table(title: str, peer: Peer) -> None:
    print(f"## {title}\n\nMicroseconds, with the new results' allocation.\n")
    print(f"| Case | xmem | {peer.name} | Times {peer.name} |\n|---|--:|--:|--:|")
    wait, calls = partial(library.xm_sync, peer.dev_id), 1 if peer.dev_id == CPU else 20
    for case in cases(peer):
        scope = library.xm_scope_begin()
        actual, expected = case.ours().numpy(), peer.get(case.theirs())
        library.xm_scope_end(Tensor(scope))
        tolerance = 1e-4 * abs(expected).max() if case.name.startswith("scatter") else 0
        if abs(actual - expected).max() > tolerance:
            sys.exit(f"{case.name}: xmem and its peer disagree")
        ours = median_seconds(partial(run_in_scope, case.ours), wait, calls)
        theirs = median_seconds(case.theirs, wait, calls)
        print(f"| {case.name} | {ours * 1e6:,.0f} | {theirs * 1e6:,.0f} | {theirs / ours:.2f} |", flush=True)
    print()


def numpy_peer() -> Peer:
    """Its sort is its fastest, which is not stable. An argsort has to be, for the results to agree."""

    def top_k(x: Array) -> Array:
        return np.sort(np.take_along_axis(x, np.argpartition(x, -TOP)[:, -TOP:], 1))[:, ::-1]

    def scatter_add(table: Array, indices: Array, terms: Array) -> Array:
        np.add.at(table, indices, terms)
        return table

    argsort = partial(np.argsort, kind="stable")
    return Peer(
        "NumPy",
        CPU,
        1 << 22,
        np.asarray,
        np.asarray,
        np.sort,
        argsort,
        top_k,
        partial(np.take, axis=0),
        scatter_add,
    )


def torch_peer() -> Peer:
    """Its scatter-add is its fastest, which adds atomically and is not deterministic."""
    import torch  # noqa: PLC0415

    return Peer(
        "PyTorch",
        0,
        1 << 24,
        put=lambda array: torch.from_numpy(array).cuda(),
        get=lambda tensor: tensor.cpu().numpy(),
        sort=lambda x: torch.sort(x).values,
        argsort=partial(torch.argsort, stable=True),
        top_k=lambda x: torch.topk(x, TOP).values,
        gather=lambda table, indices: table.index_select(0, indices),
        scatter_add=lambda table, indices, terms: table.index_add_(0, indices, terms),
    )


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if on_host:
        print_table("Sorting and indexing on the host", numpy_peer())
    if on_gpu:
        print_table("Sorting and indexing on the GPU", torch_peer())


if __name__ == "__main__":
    main()
