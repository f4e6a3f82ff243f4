"""Permuting float32 tensors, beside a plain copy and the peer: NumPy on the host, PyTorch on a GPU."""

import math
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from race import MIB, chosen_tables, median_seconds
from xmem_ctypes import CODES, CPU, Array, Tensor, library, make

F32 = CODES[np.dtype(np.float32)]


@dataclass
class Case:
    shape: tuple[int, ...]
    axes: tuple[int, ...]

    def __str__(self) -> str:
        if self == reversal(self.shape[0], len(self.shape)):
            return f"{self.shape[0]}^{len(self.shape)} reversed"
        return f"{'x'.join(map(str, self.shape))} by {','.join(map(str, self.axes))}"


def reversal(length: int, rank: int) -> Case:
    return Case((length,) * rank, tuple(reversed(range(rank))))


NAMED_CASES = [
    reversal(8192, 2),
    Case((64, 512, 32, 64), (0, 2, 1, 3)),
    Case((256, 64, 64, 64), (0, 2, 3, 1)),
    reversal(20, 6),
    reversal(2, 24),
]


def random_cases(most_bytes: int) -> Iterator[Case]:
    """Of 2 to 8 axes and 64 MiB or more."""
    rng = np.random.default_rng(1)
    while True:
        rank = int(rng.integers(2, 9))
        shape = tuple(2 + int(2 ** rng.uniform(0, 50 / rank)) for _ in range(rank))
        axes = tuple(map(int, rng.permutation(rank)))
        if 64 * MIB <= 4 * math.prod(shape) <= most_bytes and axes != tuple(range(rank)):
            yield Case(shape, axes)


@dataclass
class Peer:
    """A library with NumPy's manners on one device."""

    name: str
    dev_id: int
    calls: int
    random: Callable[[tuple[int, ...]], Any]
    address: Callable[[Any], int]
    permuted: Callable[[Any, tuple[int, ...]], Any]
    copy: Callable[[Any], Any]

    def wrap(self, array: Array) -> Tensor:
        return make("xm_wrap", self.dev_id, F32, tuple(array.shape), None, self.address(array), None, None)


def measure(peer: Peer, case: Case) -> tuple[float, float, float]:
    """The seconds of xmem, the peer and a plain copy, each with its new result."""
    source = peer.random(case.shape)
    scope = library.xm_scope_begin()
    view = make("xm_permute", peer.wrap(source), len(case.axes), np.array(case.axes, np.intc))
    expected = peer.permuted(source, case.axes)
    actual = peer.random(tuple(expected.shape))
    ours = make("xm_contiguous", view)
    if library.xm_assign(peer.wrap(actual), ours) != 0 or not (actual == expected).all():
        sys.exit(f"{case}: xmem and {peer.name} disagree")

    library.xm_contiguous.restype = Tensor
    runs: list[Callable[[], object]] = [
        lambda: library.xm_release(library.xm_contiguous(view)),
        partial(peer.permuted, source, case.axes),
        partial(peer.copy, source),
    ]
    xmem, theirs, copy = (
        median_seconds(run, partial(library.xm_sync, peer.dev_id), peer.calls) for run in runs
    )
    library.xm_scope_end(Tensor(scope))
    return xmem, theirs, copy


def print_table(title: str, peer: Peer, cases: list[Case]) -> None:
    print(f"## {title}\n\nGB/s read plus written, with the new result's allocation.\n")
    print(f"| Case | MiB | xmem | {peer.name} | Plain copy | Share of copy | Times {peer.name} |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    shares, gains = [], []
    for case in cases:
        size = 4 * math.prod(case.shape)
        xmem, theirs, copy = measure(peer, case)
        shares.append(copy / xmem)
        gains.append(theirs / xmem)
        speeds = " | ".join(f"{2 * size / seconds / 1e9:,.1f}" for seconds in (xmem, theirs, copy))
        print(f"| {case} | {size / MIB:.0f} | {speeds} | {shares[-1]:.0%} | {gains[-1]:.2f} |", flush=True)
    print(
        f"\nThe share's median is {statistics.median(shares):.0%} and its least {min(shares):.0%}. ", end=""
    )
    print(f"xmem is at least {min(gains):.2f} times as fast as {peer.name}.\n")


def numpy_peer() -> Peer:
    return Peer(
        "NumPy",
        CPU,
        calls=1,
        random=partial(np.random.default_rng(2).random, dtype=np.float32),
        address=lambda array: array.ctypes.data,
        permuted=lambda array, axes: np.ascontiguousarray(array.transpose(axes)),
        copy=np.copy,
    )


def torch_peer() -> Peer:
    import torch  # noqa: PLC0415

    return Peer(
        "PyTorch",
        0,
        calls=20,
        random=partial(torch.rand, device="cuda"),
        address=lambda tensor: tensor.data_ptr(),
        permuted=lambda tensor, axes: tensor.permute(axes).contiguous(),
        copy=torch.clone,
    )


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    small, large = random_cases(96 * MIB), random_cases(512 * MIB)
    cases = [reversal(4096, 2), reversal(16, 6), reversal(2, 24), *(next(small) for _ in range(5))]
    if on_host:
        print_table("Permuting on the host", numpy_peer(), cases)
    if on_gpu:
        print_table("Permuting on the GPU", torch_peer(), [*NAMED_CASES, *(next(large) for _ in range(20))])


if __name__ == "__main__":
    main()
