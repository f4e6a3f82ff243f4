"""The cost of xmem's contraction paths, beside those that opt_einsum and cotengra find."""

import argparse
import importlib
import importlib.util
import math
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from pathlib import Path

import jet
import numpy as np
from einsum_plan import Plan
from xmem_ctypes import CODES, CPU, Tensor, library, make

ELEMENT = np.zeros(1, np.complex64)
Steps = Sequence[Sequence[int]]


@dataclass
class Shapes:
    """A network without data. `memory` is the MiB to slice it for."""

    name: str
    terms: list[list[int]]
    lengths: list[int]
    output: list[int] = field(default_factory=list)
    memory: int = 0


# ---- networks ----


def from_edges(
    name: str, edges: Iterable[Iterable[int]], length: Callable[[], int], memory: int = 0
) -> Shapes:
    """Each edge is a label on its tensors; one on a single tensor is in the output."""
    terms: dict[int, list[int]] = {}
    network = Shapes(name, [], [], memory=memory)
    for label, edge in enumerate(map(set, edges)):
        network.lengths.append(length())
        network.output += [label] * (len(edge) == 1)
        for tensor in edge:
            terms.setdefault(tensor, []).append(label)
    network.terms = [terms[tensor] for tensor in sorted(terms)]
    return network


def lattice(*sides: int) -> list[tuple[int, int]]:
    sites = {site: number for number, site in enumerate(product(*map(range, sides)))}
    return [
        (number, sites[neighbour])
        for site, number in sites.items()
        for axis in range(len(sides))
        if (neighbour := (*site[:axis], site[axis] + 1, *site[axis + 1 :])) in sites
    ]


def regular(tensors: int, rank: int, ends: int = 2) -> list[list[int]]:
    """A random regular hypergraph, drawn again until no edge meets a tensor twice."""
    rng = random.Random(0)
    stubs = list(range(tensors)) * rank
    while True:
        rng.shuffle(stubs)
        edges = [stubs[i : i + ends] for i in range(0, len(stubs), ends)]
        if all(len(set(edge)) == ends for edge in edges):
            return edges


def expectation(sites: int) -> Shapes:
    """Of a matrix product operator in a matrix product state."""
    edges = lattice(3, sites)
    lengths = (2 if b - a == sites else 5 if a // sites == 1 else 64 for a, b in edges)
    return from_edges(f"MPS, MPO and MPS of {sites} sites", edges, lambda: next(lengths))


def without_data(network: jet.Network, memory: int) -> Shapes:
    lengths = {
        label: length
        for term, array in zip(network.terms, network.arrays, strict=True)
        for label, length in zip(term, array.shape, strict=True)
    }
    return Shapes(network.name, network.terms, [lengths[label] for label in sorted(lengths)], [], memory)


def made_up() -> Iterator[Shapes]:
    rng = random.Random(0)
    yield from_edges("3-regular, lengths 2 to 6", regular(20, 3), lambda: rng.randint(2, 6))
    yield from_edges("3-regular", regular(200, 3), lambda: 2, 1)
    yield from_edges("5-regular", regular(100, 5), lambda: 2)
    yield from_edges("Each label on 3 tensors", regular(150, 3, 3), lambda: 2, 1024)
    yield from_edges("Matrices, lengths 2 to 200", [(0,), *lattice(200), (199,)], lambda: rng.randint(2, 200))
    yield expectation(100)
    yield from_edges("PEPS of 8 x 8, bonds of 16", lattice(8, 8), lambda: 16, 1024)
    yield from_edges("12 x 12, bonds of 2 to 8", lattice(12, 12), lambda: rng.randint(2, 8))
    yield from_edges("24 x 24", lattice(24, 24), lambda: 2, 64)
    yield from_edges("6 x 6 x 6", lattice(6, 6, 6), lambda: 2)
    yield from_edges("10 x 1,000", lattice(10, 1000), lambda: 2)
    yield without_data(jet.circuit(7, 7, 16, 2, False), 8192)


# ---- searches ----


def multiply_adds(network: Shapes, steps: Steps, parts: dict[int, int]) -> int:
    """One account for every path: a step that no sliced label affects counts once."""
    lengths = [Fraction(length, parts.get(label, 1)) for label, length in enumerate(network.lengths)]
    holders = Counter(label for term in (*network.terms, network.output) for label in term)
    tensors = {number: Counter(term) for number, term in enumerate(network.terms)}
    varies = [not parts.keys().isdisjoint(term) for term in network.terms]
    total = Fraction(0)
    for left, right in steps:
        met = tensors.pop(left) + tensors.pop(right)
        tensors[len(varies)] = Counter(
            {label: count for label, count in met.items() if count < holders[label]}
        )
        varies.append(varies[left] or varies[right])
        total += math.prod(lengths[label] for label in met) * (math.prod(parts.values()) if varies[-1] else 1)
    if len(tensors) != 1:
        sys.exit(f"{network.name}: a path leaves {len(tensors)} tensors")
    return int(total)


def xmem(network: Shapes, **options: float) -> tuple[int, float, int]:
    """The multiply-adds, the seconds of planning, and the elements of the largest result."""
    scope = library.xm_scope_begin()
    shapes = [tuple(network.lengths[label] for label in term) for term in network.terms]
    element = make("xm_wrap", CPU, CODES[ELEMENT.dtype], (), None, ELEMENT, None, None)
    operands = [make("xm_expand", element, shape) for shape in shapes]
    start = time.perf_counter()
    plan = Plan(network.terms, network.output, operands, (), **options)
    seconds = time.perf_counter() - start
    library.xm_scope_end(Tensor(scope))
    return multiply_adds(network, plan.path, plan.sliced), seconds, int(plan.info.largest)


def random_greedy(network: Shapes, seconds: float) -> int:
    search = importlib.import_module("opt_einsum").RandomGreedy(
        max_repeats=10**7,
        max_time=seconds,
        parallel=library.xm_thread_count(),
        pre_dispatch=2 * library.xm_thread_count(),
    )
    search([set(term) for term in network.terms], set(network.output), dict(enumerate(network.lengths)))
    return multiply_adds(network, search.best["ssa_path"], {})


def cotengra(network: Shapes, seconds: float, largest: int = 0) -> int:
    """Its hyper-optimizer, with subtree reconfiguration, which also slices down to `largest`."""
    module = importlib.import_module("cotengra")
    search = module.HyperOptimizer(
        minimize="flops",
        max_repeats=10**7,
        max_time=seconds,
        parallel=library.xm_thread_count(),
        slicing_reconf_opts={"target_size": largest} if largest else None,
        reconf_opts={},
    )
    labels = {module.get_symbol(label): label for label in range(len(network.lengths))}
    terms = [[module.get_symbol(label) for label in term] for term in (*network.terms, network.output)]
    tree = search.search(terms[:-1], terms[-1], dict(zip(labels, network.lengths, strict=True)))
    parts = {labels[symbol]: network.lengths[labels[symbol]] for symbol in tree.sliced_inds}
    return multiply_adds(network, tree.get_ssa_path(), parts)


# ---- tables ----


def print_row(start: str, ours: tuple[int, float, int], longer: int, peers: list[int | None]) -> None:
    cost, seconds, _ = ours
    measured = [peer for peer in peers if peer]
    cells = [
        f"{cost:.3g}",
        f"{seconds:.3f}",
        f"{longer:.3g}",
        *(f"{peer:.3g}" if peer else "" for peer in peers),
    ]
    print(
        f"| {start} | {' | '.join(cells)} | {f'{min(measured) / cost:.3g}' if measured else ''} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    files = [Path(name) for name in os.environ.get("NETWORKS", "").split()]
    parser.add_argument("files", nargs="*", type=Path, default=files, help="in Jet's format; or $NETWORKS")
    parser.add_argument("--only", choices=["host", "gpu"], help="there is nothing for a GPU to do")
    parser.add_argument("--seconds", type=float, default=10, help="for each of a peer's searches")
    parser.add_argument("--memory", type=int, default=8192, help="the MiB to slice the files' networks for")
    arguments = parser.parse_args()
    if arguments.only == "gpu":
        return
    seconds = arguments.seconds
    networks = [without_data(jet.read(file), arguments.memory) for file in arguments.files] or list(made_up())
    has_greedy, has_cotengra, has_kahypar = map(
        importlib.util.find_spec, ("opt_einsum", "cotengra", "kahypar")
    )
    ours = f"xmem | Its seconds | xmem, effort {seconds:g}"

    print("## Contraction paths\n")
    print(f"Multiply-adds. Each peer has {seconds:g} s on {library.xm_thread_count()} cores", end="")
    print(f", and cotengra has {'' if has_kahypar else 'no '}KaHyPar.\n" if has_cotengra else ".\n")
    print(
        f"| Network | Tensors | {ours} | Random greedy | cotengra | Best peer over xmem |\n|---|{'--:|' * 7}"
    )
    too_large = []
    for network in networks:
        default = xmem(network, unsliced=True)
        if 0 < network.memory << 20 < 2 * default[2] * ELEMENT.itemsize:
            too_large.append(network)
        longer = xmem(network, unsliced=True, effort=seconds, traffic_weight=-1)[0]
        peers = [
            random_greedy(network, seconds) if has_greedy else None,
            cotengra(network, seconds) if has_cotengra else None,
        ]
        print_row(f"{network.name} | {len(network.terms):,}", default, longer, peers)

    print("\nSliced to fit, in c64. cotengra's largest result may be as large as xmem's.\n")
    print(f"| Network | MiB | {ours} | cotengra | Peer over xmem |\n|---|{'--:|' * 6}")
    for network in too_large:
        default = xmem(network, memory=network.memory << 20)
        longer = xmem(network, memory=network.memory << 20, effort=seconds, traffic_weight=-1)[0]
        peers = [cotengra(network, seconds, default[2]) if has_cotengra else None]
        print_row(f"{network.name} | {network.memory:,}", default, longer, peers)
    print()


if __name__ == "__main__":
    main()
