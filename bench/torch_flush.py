"""PyTorch's side of the flush benchmark: its fastest idiom in each cell, for bench-flush --torch.

Each line of output gives the list, the direction, the host side, the median in seconds, the idiom
and PyTorch's version. PyTorch is given every advantage: its tensors are flat bytes, which spares it
the grouping by dtype, and all memory that an idiom needs exists before the clock starts.
"""

import argparse
import itertools
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

STEP = 256
BUDGET_SECONDS = 0.06
FEWEST_SAMPLES = 3
LIST_FIELDS = 4


def read_sizes(path: Path) -> list[int]:
    """The size in bytes of each tensor in a list file."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"{path}: {error}")
    sizes = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        fields = line.rstrip().split("\t")
        if len(fields) != LIST_FIELDS or not fields[-1].isdecimal() or int(fields[-1]) == 0:
            sys.exit(f"{path}:{number}: expected a name, a dtype, a shape and a size, between tabs")
        sizes.append(int(fields[-1]))
    if not sizes:
        sys.exit(f"{path}: lists no tensors")
    return sizes


def lay_out(buffer: Tensor, sizes: Sequence[int], *, scattered: bool) -> list[Tensor]:
    """Views of the buffer: packed in order, or shuffled and with a gap after each."""
    order = list(range(len(sizes)))
    if scattered:
        random.Random(1).shuffle(order)
    views = {}
    offset = 0
    for index in order:
        views[index] = buffer[offset : offset + sizes[index]]
        offset += -(-sizes[index] // STEP) * STEP + (STEP if scattered else 0)
    return [views[index] for index in range(len(sizes))]


@dataclass
class Memory:
    """One kind of memory: a buffer for the list's tensors, and one for their concatenation."""

    buffer: Tensor
    flat: Tensor

    @classmethod
    def holding(cls, sizes: Sequence[int], device: str, *, pinned: bool = False) -> "Memory":
        def empty(count: int) -> Tensor:
            return torch.empty(count, dtype=torch.uint8, device=device, pin_memory=pinned)

        return cls(empty(sum(sizes) + 2 * STEP * len(sizes)), empty(sum(sizes)))


class Cell:
    """One list, direction and host side, laid out as in bench-flush."""

    def __init__(self, sizes: list[int], memory: dict[str, Memory], way: str, side: str) -> None:
        self.sizes = sizes
        self.pinned = memory["pinned"]
        host = memory["pageable" if side == "pageable" else "pinned"]
        gpu = memory["gpu"]
        scattered = side == "scattered" or (side, way) == ("pageable", "up")
        on_host = lay_out(host.buffer, sizes, scattered=scattered)
        on_gpu = lay_out(gpu.buffer, sizes, scattered=False)
        if way == "up":
            self.source_buffer, self.sources, self.destinations = host.buffer, on_host, on_gpu
            self.flat_source, self.flat_destination = self.pinned.flat, gpu.flat
        else:
            self.source_buffer, self.sources, self.destinations = gpu.buffer, on_gpu, on_host
            self.flat_source, self.flat_destination = gpu.flat, host.flat
        # Elsewhere, as in a flush, the result may lie wherever the idiom likes.
        self.fixed_destinations = (side, way) == ("scattered", "down")

    def copy(self) -> Sequence[Tensor]:
        for destination, source in zip(self.destinations, self.sources, strict=True):
            destination.copy_(source, non_blocking=True)
        return self.destinations

    def foreach(self) -> Sequence[Tensor]:
        torch._foreach_copy_(self.destinations, self.sources, non_blocking=True)
        return self.destinations

    def cat(self) -> Sequence[Tensor]:
        torch.cat(self.sources, out=self.flat_source)
        self.flat_destination.copy_(self.flat_source, non_blocking=True)
        pieces: Sequence[Tensor] = self.flat_destination.split_with_sizes(self.sizes)
        if not self.fixed_destinations:
            return pieces
        torch.cuda.synchronize()
        torch._foreach_copy_(self.destinations, list(pieces))
        return self.destinations

    def gather_on_gpu(self, tensors: Sequence[Tensor]) -> Tensor:
        if tensors[0].is_cuda:
            return torch.cat(list(tensors))
        if tensors[0].data_ptr() != self.pinned.flat.data_ptr():
            torch.cat(list(tensors), out=self.pinned.flat)
        return self.pinned.flat.cuda()

    def measure(self, idiom: Callable[[], Sequence[Tensor]]) -> float:
        """The median in seconds. Every byte changes before each run, and the last run is checked."""
        samples: list[float] = []
        deadline = 0.0
        while len(samples) < FEWEST_SAMPLES or time.perf_counter() < deadline:
            results: Sequence[Tensor] = ()  # the last run's views go before the clock starts
            self.source_buffer.add_(1)
            torch.cuda.synchronize()
            start = time.perf_counter()
            results = idiom()
            torch.cuda.synchronize()
            samples.append(time.perf_counter() - start)
            deadline = deadline or time.perf_counter() + BUDGET_SECONDS
        if not torch.equal(self.gather_on_gpu(results), self.gather_on_gpu(self.sources)):
            sys.exit(f"wrong bytes after PyTorch's {idiom.__name__}")
        return statistics.median_low(samples)


def run_list(name: str, sizes: list[int]) -> None:
    memory = {
        "gpu": Memory.holding(sizes, "cuda"),
        "pinned": Memory.holding(sizes, "cpu", pinned=True),
        "pageable": Memory.holding(sizes, "cpu"),
    }
    for way, side in itertools.product(("up", "down"), ("packed", "scattered", "pageable")):
        cell = Cell(sizes, memory, way, side)
        cell.source_buffer.copy_(torch.empty_like(memory["gpu"].buffer).random_())
        idioms = (cell.copy, cell.foreach, cell.cat)
        seconds, idiom = min((cell.measure(idiom), idiom.__name__) for idiom in idioms)
        print(name, way, side, f"{seconds:.9f}", idiom, torch.__version__, sep="\t", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path, metavar="LIST")
    lists = [(path.stem, read_sizes(path)) for path in parser.parse_args().lists]
    if not torch.cuda.is_available():
        print("PyTorch is skipped: it sees no GPU.", file=sys.stderr)
        return
    with torch.inference_mode():
        for name, sizes in lists:
            run_list(name, sizes)


if __name__ == "__main__":
    main()
