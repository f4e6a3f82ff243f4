"""Times xmem.flush of pageable PyTorch tensors, beside a loop of blocking .to() and the bus's limit."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import xmem

BUDGET_SECONDS = 0.25
FEWEST_SAMPLES = 5
TARGETS = {"gpt2": 6}
USUAL_TARGET = 3
MANY_TENSORS = 10_000
MICROSECONDS_A_TENSOR = 2  # the target for so many

HEADING = """## Flush from Python

Median microseconds until the GPU is idle, Python's overhead and the allocation of the results included.
The host's tensors are pageable, and each has a storage of its own. Up is host to GPU. The loop calls a
blocking `.to()` on each tensor, and the limit is one pinned copy of the same bytes.

| List        | Way  |   xmem |    Loop |  Limit | Speed-up | Target | Verdict |
|-------------|------|-------:|--------:|-------:|---------:|-------:|---------|"""


def read_list(path: Path) -> list[Tensor]:
    """Tensors of random bytes, with the dtypes and shapes in a list file."""
    tensors = []
    try:
        for line in filter(str.strip, path.read_text(encoding="utf-8-sig").splitlines()):
            _, dtype, shape, _ = line.rstrip().split("\t")
            dims = [] if shape == "scalar" else [int(dim) for dim in shape.split("x")]
            tensors.append(torch.empty(dims, dtype=getattr(torch, dtype)))
    except (OSError, ValueError, AttributeError) as error:
        sys.exit(f"{path}: expected lines of a name, a dtype, a shape and a size, between tabs: {error}")
    if not tensors:
        sys.exit(f"{path}: lists no tensors")
    for tensor in tensors:
        bytes_of(tensor).copy_(torch.empty_like(bytes_of(tensor), device="cuda").random_())
    return tensors


def bytes_of(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


def on_gpu(tensors: list[Tensor]) -> Tensor:
    return torch.cat([bytes_of(tensor) for tensor in tensors]).cuda()


def measure(move: Callable[[], list[Tensor]], expected: Tensor) -> float:
    """The median in microseconds, after a run to warm up. The last run is checked."""
    results = move()
    samples: list[float] = []
    deadline = time.perf_counter() + BUDGET_SECONDS
    while len(samples) < FEWEST_SAMPLES or time.perf_counter() < deadline:
        del results  # before the clock starts
        torch.cuda.synchronize()
        start = time.perf_counter()
        results = move()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    if not torch.equal(on_gpu(results), expected):
        sys.exit("the wrong bytes arrived")
    return statistics.median(samples) * 1e6


def run_way(name: str, sources: list[Tensor], device: str) -> float:
    """Prints a row, and returns xmem's microseconds a tensor."""
    expected = on_gpu(sources)
    pinned = torch.empty(len(expected), dtype=torch.uint8, pin_memory=True).copy_(expected)
    start, end = (pinned, torch.empty_like(expected)) if device == "cuda" else (expected, pinned)
    limit = measure(lambda: [end.copy_(start, non_blocking=True)], expected)
    loop = measure(lambda: [tensor.to(device) for tensor in sources], expected)
    ours = measure(lambda: xmem.flush(sources, device), expected)
    target = TARGETS.get(name, USUAL_TARGET)
    way = "up" if device == "cuda" else "down"
    verdict = "met" if loop >= target * ours else "MISSED"
    print(
        f"| {name:11} | {way:4} | {ours:6.0f} | {loop:7.0f} | {limit:6.0f} "
        f"| {loop / ours:7.1f}x | {target:5}x | {verdict:7} |",
        flush=True,
    )
    return ours / len(sources)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path, metavar="LIST")
    paths = parser.parse_args().lists
    if not torch.cuda.is_available() or not xmem.gpu_count():
        print("The flush from Python is skipped: PyTorch or xmem sees no GPU.", file=sys.stderr)
        return
    print(HEADING)
    notes = []
    for path in paths:
        tensors = read_list(path)
        up = run_way(path.stem, tensors, "cuda")
        down = run_way(path.stem, [tensor.cuda() for tensor in tensors], "cpu")
        if len(tensors) >= MANY_TENSORS:
            verdict = "met" if max(up, down) < MICROSECONDS_A_TENSOR else "MISSED"
            notes.append(
                f"A tensor of `{path.stem}` takes {up:.2f} microseconds up and {down:.2f} down; "
                f"the target is under {MICROSECONDS_A_TENSOR}: {verdict}."
            )
    print("", *notes, f"PyTorch is version {torch.__version__}.\n", sep="\n")


if __name__ == "__main__":
    main()
