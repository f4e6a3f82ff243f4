"""Trains models on PyTorch's allocator, on its expandable segments and on xmem, and compares their losses,
their speed and the memory that they hold.

Each allocator has a process of its own. They take turns on the GPU, so a drift of its clock or the host's
falls on all alike.
"""

import argparse
import gc
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
import torch._dynamo  # the optimizers import it, and here that is done once for all processes
from training import WORKLOADS, Training

import xmem

MIB = 1 << 20
STEPS = 12
FRESH_STARTS = 3
DEFAULT, EXPANDABLE, XMEM = ALLOCATORS = "PyTorch", "PyTorch, expandable segments", "xmem"

# ---- in an allocator's process ----

trainings: list[Training] = []
pools: dict[int, xmem.Pool] = {}


def release_all() -> None:
    trainings.clear()
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()


def start(allocator: str, workload: str) -> None:
    """A rehearsal loads the kernels."""
    if allocator == XMEM:
        pools.update(xmem.use_in_torch("cuda:0"))
    else:
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{allocator == EXPANDABLE}")
    train(workload, afresh=True)


def train(workload: str, *, afresh: bool) -> tuple[float, list[float]]:
    """The seconds that the next steps take, and their losses. Afresh, the allocator starts with nothing."""
    if afresh:
        release_all()
    begin = time.perf_counter()
    if afresh:
        trainings.append(Training(WORKLOADS[workload]))
    losses = trainings[0].steps(STEPS)
    return time.perf_counter() - begin, losses


def finish() -> tuple[int, int, int]:
    """The most bytes that were live, the bytes held, and those that the driver gets back for them."""
    if pools:
        live, held = pools[0].peak_live_bytes, pools[0].reserved_bytes
    else:
        live, held = torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved()
    free_before = torch.cuda.mem_get_info()[0]
    release_all()
    return live, held, torch.cuda.mem_get_info()[0] - free_before


# ---- in the main process, which leaves the GPU alone so that it can fork ----


@dataclass
class Runner:
    process: ProcessPoolExecutor
    first: list[float] = field(default_factory=list)  # seconds
    warm: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    def take_turn(self, workload: str) -> None:
        afresh = len(self.first) < FRESH_STARTS
        seconds, losses = self.process.submit(train, workload, afresh=afresh).result()
        (self.first if afresh else self.warm).append(seconds)
        self.losses += losses

    def figures(self) -> str:
        steps = [seconds / STEPS * 1e3 for seconds in self.warm]
        return " | ".join(
            [
                f"{statistics.median(steps):.2f} ({min(steps):.2f} to {max(steps):.2f})",
                f"{statistics.median(self.first) * 1e3:,.0f}",
                *(f"{size / MIB:,.0f}" for size in self.process.submit(finish).result()),
            ]
        )


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def compare(workload: str, seconds: float) -> None:
    with ExitStack() as stack:
        runners = {name: Runner(stack.enter_context(new_process())) for name in ALLOCATORS}
        for started in [runner.process.submit(start, name, workload) for name, runner in runners.items()]:
            started.result()
        while sum(runners[XMEM].warm) < seconds:
            for runner in runners.values():
                runner.take_turn(workload)
        for name, runner in runners.items():
            if runner.losses != runners[DEFAULT].losses:
                sys.exit(f"{workload}: the losses on {name} differ from those on {DEFAULT}")
            title = WORKLOADS[workload].title if name == DEFAULT else ""
            print(f"| {title} | {name} | {runner.figures()} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=2, help="of warm steps for each row")
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error("--seconds must be more than 0")
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    with new_process() as process:
        if process.submit(xmem.gpu_count).result() == 0:
            print("The allocators' table is skipped: it needs a GPU.", file=sys.stderr)
            return
    print(
        f"| Training | Allocator | Warm step, ms: median (range) | New model and first {STEPS} steps, ms "
        "| Peak live, MiB | Held, MiB | Held by the driver's count, MiB |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for workload in arguments.workloads or WORKLOADS:
        compare(workload, arguments.seconds)
    print("\nOn each model, all three gave the same loss at every step, to the last bit.")


if __name__ == "__main__":
    main()
