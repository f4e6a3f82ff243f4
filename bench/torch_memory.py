"""PyTorch's side of the memory benchmark: its caching allocator on each trace, for bench-memory-gpu --torch.

Each line of output gives the trace, the allocator, peak reserved over peak live bytes, the calls to the
system in a repeat, and the milliseconds for one play without a limit and under a tight one.
PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True chooses PyTorch's other allocator.
"""

import argparse
import sys
import time
from pathlib import Path

import torch
from torch import Tensor

TIGHT_LIMIT = 1.01

Event = tuple[int, int | None]  # an id, and the bytes to allocate or None to free


def read_events(path: Path) -> list[Event]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"{path}: {error}")
    events: list[Event] = []
    for number, line in enumerate(lines, start=1):
        match line.split():
            case []:
                pass
            case ["a", block, size] if block.isdecimal() and size.isdecimal():
                events.append((int(block), int(size)))
            case ["f", block] if block.isdecimal():
                events.append((int(block), None))
            case _:
                sys.exit(f'{path}:{number}: expected "a ID BYTES" or "f ID"')
    return events


def peak_live_bytes(events: list[Event]) -> int:
    sizes: dict[int, int] = {}
    live = peak = 0
    for block, size in events:
        if size is None:
            live -= sizes.pop(block)
        else:
            sizes[block] = size
            live += size
        peak = max(peak, live)
    return peak


def play(events: list[Event]) -> float:
    """The milliseconds that the events take. What they leave live is freed on return."""
    gpu = torch.device("cuda", 0)
    blocks: dict[int, Tensor] = {}
    start = time.perf_counter()
    for block, size in events:
        if size is None:
            del blocks[block]
        else:
            blocks[block] = torch.empty(size, dtype=torch.uint8, device=gpu)
    return (time.perf_counter() - start) * 1e3


def start_empty(share_of_gpu: float) -> None:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(min(share_of_gpu, 1.0), 0)


def system_calls() -> int:
    stats = torch.cuda.memory_stats()
    return int(stats["num_device_alloc"] + stats["num_device_free"])


def allocator_name() -> str:
    """Named for the segments that the allocator holds, whatever the environment asked for."""
    expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    return f"PyTorch {torch.__version__.partition('+')[0]}{', expandable' if expandable else ''}"


def run_trace(name: str, events: list[Event]) -> None:
    peak_live = peak_live_bytes(events)
    start_empty(1.0)
    milliseconds = play(events)
    held = torch.cuda.max_memory_reserved() / peak_live
    allocator = allocator_name()
    calls = system_calls()
    play(events)
    calls = system_calls() - calls

    start_empty(TIGHT_LIMIT * peak_live / torch.cuda.mem_get_info()[1])
    try:
        tight = f"{play(events):.1f}"
    except torch.cuda.OutOfMemoryError:
        tight = "fails"
    print(name, allocator, f"{held:.3f}", calls, f"{milliseconds:.1f}", tight, sep="\t", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path, metavar="TRACE")
    traces = [(path.stem, read_events(path)) for path in parser.parse_args().traces]
    if not torch.cuda.is_available():
        print("PyTorch is skipped: it sees no GPU.", file=sys.stderr)
        return
    play([(0, 1)])  # opens the device before any clock starts
    torch.cuda.synchronize()
    for name, events in traces:
        run_trace(name, events)


if __name__ == "__main__":
    main()
