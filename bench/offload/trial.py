"""Measuring one contender on one model, in a process that does nothing else."""

import gc
import os
import resource
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from contenders import Contender, Counters, PyTorch
from floor import Phase
from numpy.typing import NDArray
from peer import release_memory
from workload import Shape
from works import Work, bytes_of, new_llama


@dataclass(frozen=True)
class Memory:
    """In bytes. Those of the GPU are peaks over all passes, the cold ones too, and 0 without one."""

    host: int  # resident after the last pass
    host_peak: int
    gpu: int = 0  # by the driver's count, which has the context and any other process in it
    allocated: int = 0
    reserved: int = 0

    @classmethod
    def now(cls, device: str) -> "Memory":
        host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        host_peak = max(host, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        if device != "cuda":
            return cls(host, host_peak)
        free, total = torch.cuda.mem_get_info()
        beside, reserved = total - free - torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()
        return cls(host, host_peak, beside + reserved, torch.cuda.max_memory_allocated(), reserved)


@dataclass(frozen=True)
class Result:
    contender: type[Contender]
    limit: int
    weights: int  # bytes
    passes: int  # warm ones
    milliseconds: float  # their mean
    memory: Memory
    counters: list[
        Counters
    ]  # xmem's alone: before the warm passes, after each of their phases, and at the end
    outputs: list[NDArray[np.float32]]
    phases: list[Phase]  # PyTorch's alone, as is the next
    repeats: bool


@dataclass(frozen=True)
class Trial:
    shape: Shape
    device: str
    passes: int
    deterministic: bool

    def run(self, kind: type[Contender], limit: int, works: list[type[Work]], cap: int) -> Iterator[Result]:
        """The works share a model, since setting it up takes longer than they do. A `cap` bounds all that
        PyTorch holds of the GPU, as a smaller GPU would."""
        if self.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
            torch.utils.deterministic.fill_uninitialized_memory = False
        model = new_llama(self.shape, self.device, "cpu" if kind.starts_on_host else self.device)
        weights, trains = bytes_of(model), works[0].trains
        if trains:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        contender = kind(model, self.device, limit, trains=trains)
        if cap:
            release_memory()
            torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
        for work in works:
            yield self.measure(contender, work(model, contender.optimizer, self.shape, self.device), weights)

    def measure(self, contender: Contender, work: Work, weights: int) -> Result:
        is_reference = isinstance(contender, PyTorch)
        repeats = is_reference and work.repeats()
        if self.device == "cuda":
            release_memory()
        gc.freeze()  # or a collection would go through all that was imported, in some pass or other
        for _ in range(contender.cold_passes):
            spans = time_phases(contender, work)

        counters = [contender.counters()]
        start = time.perf_counter()
        for _ in range(self.passes):
            counters += (contender.counters() for _ in work.run())
        contender.wait()
        milliseconds = 1e3 * (time.perf_counter() - start) / self.passes
        counters.append(contender.counters())

        phases = work.phases([milliseconds * span / sum(spans) for span in spans], weights)
        return Result(
            contender=type(contender),
            limit=contender.limit,
            weights=weights,
            passes=self.passes,
            milliseconds=milliseconds,
            memory=Memory.now(self.device),
            counters=list(filter(None, counters)),
            outputs=[output.cpu().float().numpy() for output in work.outputs],
            phases=phases if is_reference else [],
            repeats=repeats,
        )


def time_phases(contender: Contender, work: Work) -> list[float]:
    """The seconds of each in one pass, which waits between them."""
    times = [time.perf_counter()]
    for _ in work.run():
        contender.wait()
        times.append(time.perf_counter())
    return [end - start for start, end in pairwise(times)]
