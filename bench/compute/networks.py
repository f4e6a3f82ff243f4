"""Tensor networks beside tensordot, along the same path and in the same slices."""

import argparse
import importlib
import importlib.util
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from einsum_plan import Plan
from jet import Network, circuit, interferometer, lattice, read
from race import MIB, has_torch
from xmem_ctypes import CPU, Device, Tensor, library

TIMED_SLICES = 3
TIMED_SECONDS = 0.3
TOLERANCE = 1e-3

# Contracts the first so many slices.
Run = Callable[[int], Any]


@dataclass
class Step:
    """A tensordot, with the neighbouring axes that it treats alike joined, since ranks are limited."""

    result: int
    factors: tuple[int, int]
    shapes: list[list[int]]
    axes: list[list[int]]


def join_axes(term: list[int], other: list[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    for label in term:
        last = groups[-1][-1] if groups else None
        both_free = last is not None and last not in other and label not in other
        if both_free or (last in other and label in other and other.index(label) == other.index(last) + 1):
            groups[-1].append(label)
        else:
            groups.append([label])
    return groups


class Tensordots:
    """All bookkeeping is done beforehand, and what the slices share is worked out once in a run."""

    def __init__(self, network: Network, plan: Plan) -> None:
        self.network, self.parts = network, plan.sliced
        self.length = {
            label: length // self.parts.get(label, 1)
            for term, array in zip(network.terms, network.arrays, strict=True)
            for label, length in zip(term, array.shape, strict=True)
        }
        lengths = zip(chain(*network.terms), chain(*(array.shape for array in network.arrays)), strict=True)
        if any(length % self.parts.get(label, 1) for label, length in lengths):
            sys.exit(f"{network.name}: the peers have no slices of uneven parts")
        terms = list(network.terms)
        varies = [not self.parts.keys().isdisjoint(term) for term in terms]
        self.sliced = [i for i, is_sliced in enumerate(varies) if is_sliced]
        self.steps: dict[bool, list[Step]] = {False: [], True: []}
        for pair in plan.path:
            a, b = sorted(pair, key=lambda i: -self.size(terms[i]))
            groups = join_axes(terms[a], terms[b]), join_axes(terms[b], terms[a])
            shared = [group for group in groups[0] if group[0] in terms[b]]
            shapes = [[self.size(group) for group in side] for side in groups]
            axes = [[side.index(group) for group in shared] for side in groups]
            varies.append(varies[a] or varies[b])
            self.steps[varies[-1]].append(Step(len(terms), (a, b), shapes, axes))
            terms.append(
                [label for label in terms[a] + terms[b] if (label in terms[a]) != (label in terms[b])]
            )

    def size(self, labels: list[int]) -> int:
        return math.prod(self.length[label] for label in labels)

    def cut(self, tensor: int, number: int) -> tuple[slice, ...]:
        part = dict(zip(self.parts, np.unravel_index(number, tuple(self.parts.values())), strict=True))
        lengths = [(int(part.get(label, 0)), self.length[label]) for label in self.network.terms[tensor]]
        return tuple(slice(index * length, (index + 1) * length) for index, length in lengths)

    def run(self, tensordot: Callable[..., Any], arrays: list[Any], slices: int) -> Any:  # noqa: ANN401
        def take_steps(tensors: dict[int, Any], steps: list[Step]) -> dict[int, Any]:
            for step in steps:
                factors = (
                    tensors.pop(i).reshape(shape) for i, shape in zip(step.factors, step.shapes, strict=True)
                )
                tensors[step.result] = tensordot(*factors, step.axes)
            return tensors

        shared = take_steps(dict(enumerate(arrays)), self.steps[False])
        total = 0
        for number in range(slices):
            cuts = {i: arrays[i][self.cut(i, number)] for i in self.sliced}
            (value,) = take_steps(shared | cuts, self.steps[True]).values()
            total = total + value.reshape(())
        return total


def numpy_peers(dots: Tensordots) -> Iterator[Run]:
    yield partial(dots.run, np.tensordot, dots.network.arrays)


def gpu_peers(dots: Tensordots) -> Iterator[Run]:
    torch, cupy = importlib.import_module("torch"), importlib.import_module("cupy")
    eager = partial(
        dots.run, torch.tensordot, [torch.from_numpy(array).cuda() for array in dots.network.arrays]
    )
    yield eager
    graphs = {}

    def replay(slices: int) -> Any:  # noqa: ANN401
        if slices not in graphs:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                graphs[slices] = graph, eager(slices)
        graphs[slices][0].replay()
        return graphs[slices][1]

    yield replay
    graphs.clear()
    torch.cuda.empty_cache()
    yield partial(dots.run, cupy.tensordot, [cupy.asarray(array) for array in dots.network.arrays])
    cupy.get_default_memory_pool().free_all_blocks()


def has_cutensornet(device: int) -> bool:
    return device != CPU and importlib.util.find_spec("cuquantum") is not None


def cutensornet_seconds(dots: Tensordots, plan: Plan) -> float:
    """It numbers the slices in its own way, so its values are not compared."""
    cupy, tensornet = importlib.import_module("cupy"), importlib.import_module("cuquantum.tensornet")
    pairs = zip(map(cupy.asarray, dots.network.arrays), dots.network.terms, strict=True)
    left, path = list(range(len(dots.network.terms))), []
    for result, step in enumerate(plan.path, len(left)):
        path.append(tuple(map(left.index, step)))
        left = [tensor for tensor in left if tensor not in step] + [result]
    with tensornet.Network(*(part for pair in pairs for part in pair), []) as network:
        slicing = [(label, dots.length[label]) for label in dots.parts]
        network.contract_path(optimize={"path": path, "slicing": slicing})
        network.autotune()
        return whole_seconds(lambda count: network.contract(slices=range(count)), plan.info.slices, 0)


def least_seconds(run: Callable[[], object], device: int) -> float:
    """The first call warms the pools, and counts only if it is slow."""
    samples: list[float] = []
    while sum(samples) < TIMED_SECONDS or (len(samples) == 1 and device != CPU):
        start = time.perf_counter()
        run()
        library.xm_sync(device)
        samples.append(time.perf_counter() - start)
    return min(samples)


def whole_seconds(run: Run, slices: int, device: int) -> float:
    """Measured, or for many slices worked out from the first one and the first few."""
    if slices <= TIMED_SLICES:
        return least_seconds(partial(run, slices), device)
    few, one = (least_seconds(partial(run, count), device) for count in (TIMED_SLICES, 1))
    return one + (few - one) / (TIMED_SLICES - 1) * (slices - 1)


def print_row(network: Network, device: int, memory: int) -> None:
    scope = library.xm_scope_begin()
    operands = [Device(device, np.random.default_rng(0)).tensor(array) for array in network.arrays]
    plan = Plan(network.terms, [], operands, network.path, memory=memory)
    slices = plan.info.slices
    ours = whole_seconds(lambda count: library.xm_release(plan.run(count)), slices, device)
    checked = min(slices, TIMED_SLICES)
    value = complex(plan.run(checked).numpy())
    theirs = []
    dots = Tensordots(network, plan)
    for peer in (numpy_peers if device == CPU else gpu_peers)(dots):
        try:
            theirs.append(whole_seconds(peer, slices, device))
        except RuntimeError as error:  # PyTorch copies at most 25 axes
            print(f"{network.name}: a peer fails: {error}", file=sys.stderr)
            theirs.append(math.inf)
            continue
        if not abs(complex(peer(checked)) - value) <= TOLERANCE * abs(value):
            sys.exit(f"{network.name}: xmem has {value}, and its peer {complex(peer(checked))}")
    if has_cutensornet(device):
        theirs.append(cutensornet_seconds(dots, plan))
    figures = [f"{plan.info.multiply_adds:.2g}", f"{slices:,}", *(f"{1e3 * s:,.2f}" for s in (ours, *theirs))]
    path = "given" if network.path else "found"
    print(f"| {network.name} | {path} | {' | '.join(figures)} | {min(theirs) / ours:.1f} |", flush=True)
    library.xm_scope_end(Tensor(scope))


def made_up(device: int) -> list[Network]:
    if device == CPU:
        given = [circuit(4, 5, 12, 2, True), circuit(3, 4, 8, 3, True), circuit(2, 3, 12, 8, True)]
        return [*given, circuit(5, 6, 12, 2, False), lattice(8, 4)]
    given = [circuit(4, 7, 12, 2, True), circuit(4, 4, 8, 3, True), circuit(3, 3, 12, 8, True)]
    return [*given, interferometer(3, 3, 12, 8), circuit(6, 6, 16, 2, False), lattice(8, 8)]


def print_table(device: int, networks: list[Network], memory: int) -> None:
    peers = ["NumPy"] if device == CPU else ["PyTorch", "PyTorch in a CUDA graph", "CuPy"]
    peers += ["cuTensorNet"] * has_cutensornet(device)
    print(f"## Tensor networks on the {'host' if device == CPU else 'GPU'}\n")
    print(f"Milliseconds in c64, within {memory // MIB:,} MiB. ", end="")
    print(f"Past {TIMED_SLICES} slices, they are extrapolated.\n")
    print(f"| Network | Path | Multiply-adds | Slices | xmem | {' | '.join(peers)} | Times the best |")
    print("|---|---|" + "--:|" * (4 + len(peers)))
    for network in networks:
        print_row(network, device, memory)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    files = [Path(name) for name in os.environ.get("NETWORKS", "").split()]
    parser.add_argument("files", nargs="*", type=Path, default=files, help="in Jet's format; or $NETWORKS")
    parser.add_argument("--only", choices=["host", "gpu"])
    parser.add_argument("--search", action="store_true", help="leaves the files' paths aside")
    arguments = parser.parse_args()
    networks = [read(file) for file in arguments.files]
    for network in networks if arguments.search else []:
        network.path = []
    if arguments.only != "gpu":
        print_table(CPU, networks or made_up(CPU), 2048 * MIB)
    if (
        arguments.only != "host"
        and library.xm_gpu_count() > 0
        and has_torch()
        and importlib.util.find_spec("cupy")
    ):
        print_table(0, networks or made_up(0), 8064 * MIB)
    elif arguments.only != "host":
        print("The GPU's table is skipped: it needs a GPU, PyTorch and CuPy.", file=sys.stderr)


if __name__ == "__main__":
    main()
