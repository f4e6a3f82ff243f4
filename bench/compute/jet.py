"""Tensor networks with data: from the files of Xanadu's Jet, or made up."""

import json
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
from xmem_ctypes import Array


@dataclass
class Network:
    """Each label is on two tensors. A step's result takes the next number."""

    name: str
    terms: list[list[int]]
    arrays: list[Array]
    path: list[tuple[int, int]] = field(default_factory=list)


def read(file: Path) -> Network:
    contents = json.loads(file.read_bytes())
    numbers: dict[str, int] = {}
    network = Network(file.stem, [], [], [(left, right) for left, right in contents.get("path") or []])
    for _, labels, shape, data in contents["tensors"]:
        network.terms.append([numbers.setdefault(label, len(numbers)) for label in labels])
        network.arrays.append(np.array(data, np.float32).view(np.complex64).reshape(shape))
    return network


def unitary(rng: np.random.Generator, side: int) -> Array:
    real, imaginary = rng.standard_normal((2, side, side))
    return np.linalg.qr(real + 1j * imaginary).Q.astype(np.complex64)


def circuit(rows: int, columns: int, layers: int, levels: int, in_turn: bool) -> Network:
    """An amplitude of random gates between the neighbours on a grid. `in_turn` gives it the path of a
    simulation of the whole state."""
    rng = np.random.default_rng(0)
    grid = np.arange(rows * columns).reshape(rows, columns)
    wires = list(range(grid.size))
    labels = count(grid.size)
    kind = "qubits" if levels == 2 else f"modes of {levels} levels"  # noqa: PLR2004
    network = Network(f"{rows} x {columns} {kind}, {layers} layers", [[wire] for wire in wires], [])
    network.arrays += [unitary(rng, levels)[0] for _ in wires]
    for layer in range(layers):
        lines = (grid.T if layer % 2 else grid)[:, layer // 2 % 2 :]
        for a, b in zip(lines[:, :-1:2].flat, lines[:, 1::2].flat, strict=True):
            network.terms.append([wires[a], wires[b], next(labels), next(labels)])
            network.arrays.append(unitary(rng, levels**2).reshape((levels,) * 4))
            wires[a], wires[b] = network.terms[-1][2:]
    network.terms += [[wire] for wire in wires]
    network.arrays += [unitary(rng, levels)[0] for _ in wires]
    if in_turn:
        tensors = len(network.terms)
        network.path = [(tensors + i - 2 if i > 1 else 0, i) for i in range(1, tensors)]
    return network


def interferometer(rows: int, columns: int, layers: int, levels: int) -> Network:
    """A circuit along its state's path, whose gates keep the sum of the levels, as beam splitters do."""
    network = circuit(rows, columns, layers, levels, True)
    sums = np.add.outer(np.arange(levels), np.arange(levels))
    keeps = np.equal.outer(sums, sums) * np.float32(levels**0.5)
    network.arrays = [array * keeps if array.ndim > 1 else array for array in network.arrays]
    network.name += ", conserving"
    return network


def lattice(side: int, bond: int) -> Network:
    """A square of random tensors, each with a bond to each neighbour."""
    rng = np.random.default_rng(0)
    terms: list[list[int]] = [[] for _ in range(side * side)]
    pairs = [(site, site + 1) for site in range(side * side) if (site + 1) % side]
    pairs += [(site, site + side) for site in range(side * (side - 1))]
    for label, pair in enumerate(pairs):
        for site in pair:
            terms[site].append(label)
    parts = [
        rng.standard_normal((2, *[bond] * len(term))) / (4 * bond ** len(term)) ** 0.25 for term in terms
    ]
    arrays = [(real + 1j * imaginary).astype(np.complex64) for real, imaginary in parts]
    return Network(f"{side} x {side} lattice, bonds of {bond}", terms, arrays)
