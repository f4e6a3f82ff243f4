"""Scores with a Llama of 7B through a little of the GPU and a little of the host, and reads the rest from its
checkpoint in every pass: by bin/llama, by xmem.offload, and by accelerate's disk offloading. It prints
markdown, and fails if xmem does, passes a limit, or changes a bit.

The floor is the time that direct reads take for the weights that neither limit has room for, or the time of a
pass without limits if that is longer. bin/llama's limit holds its activations too, at their peak."""

import argparse
import importlib.util
import math
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from apart import apart
from cold import direct_rate, drop_cached
from numpy.typing import NDArray
from rows import TINY
from sample import Run, Sample
from tables import heading, mib, row
from transformers import AutoConfig, AutoModelForCausalLM
from trial import Memory
from workload import COLD_STEPS, LLAMA_7B, MIB, Shape
from works import Forward, bytes_of, new_llama

import xmem

CONTENDERS = ("llama", "offload", "accelerate")


@dataclass(frozen=True)
class Outcome:
    """Of a warm pass. The memory is in bytes, at its peak."""

    milliseconds: float
    read: float
    device: float
    resident: float
    logits: NDArray[np.float32] | None = None


def bytes_read() -> int:
    """From disks, by this process."""
    return int(re.findall(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.MULTILINE)[0])


@dataclass(frozen=True)
class Course:
    shape: Shape
    device: str
    folder: Path
    limit: int  # MiB
    host_limit: int
    passes: int  # warm ones

    @property
    def checkpoint(self) -> Path:
        return self.folder / "model.safetensors"

    def clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def measure(self, model: torch.nn.Module, cold: int, *, drops: bool = False) -> Outcome:
        """With `drops`, the checkpoint leaves the page cache before every pass, off the clock."""
        work = Forward(model, None, self.shape, self.device)
        for index in range(cold + self.passes):
            if index in {0, cold}:
                start, read = self.clock(), bytes_read()
            if drops:
                paused = self.clock()
                drop_cached(self.checkpoint)
                start += self.clock() - paused
            next(work.run())
        milliseconds, read = 1e3 * (self.clock() - start), bytes_read() - read
        memory, logits = Memory.now(self.device), work.outputs[-1].cpu().float().numpy()
        return Outcome(
            milliseconds / self.passes, read / self.passes, memory.reserved, memory.host_peak, logits
        )

    def empty_model(self) -> torch.nn.Module:
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(
                AutoConfig.from_pretrained(self.folder), dtype=torch.bfloat16, attn_implementation="sdpa"
            )

    # Each of these runs in a process of its own.

    def write(self) -> Iterator[Outcome]:
        """Also measures PyTorch without limits."""
        model = new_llama(self.shape, self.device, self.device)
        model.config.save_pretrained(self.folder)
        xmem.save(dict(model.state_dict()), self.checkpoint, {"format": "pt"})
        yield self.measure(model, 1)

    def by_offload(self) -> Iterator[Outcome]:
        model = self.empty_model()
        host = xmem.Pool("cpu", kind="pinned", limit=self.host_limit * MIB, spill_to=self.folder)
        xmem.load_model(model, self.folder, host, reread=True)
        pool = xmem.offload(model, limit=self.limit * MIB, device=self.device, spill_to=host).pool
        outcome = self.measure(model, COLD_STEPS + 1)
        held = max(pool.peak_live_bytes, pool.peak_reserved_bytes)
        if held > self.limit * MIB or host.peak_reserved_bytes > self.host_limit * MIB:
            sys.exit("xmem.offload has passed a limit.")
        yield outcome

    def by_accelerate(self) -> Iterator[Outcome]:
        """Whole layers fill each limit, rounded up in its favour."""
        if self.device == "cuda":  # it empties PyTorch's cache for each weight
            torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
        empty = self.empty_model()
        layers, top = empty.model.layers, 0 if self.device == "cuda" else "cpu"
        on_top = math.ceil((self.limit * MIB - bytes_of(empty) + bytes_of(layers)) / bytes_of(layers[0]))
        on_host = math.ceil(self.host_limit * MIB / bytes_of(layers[0]))
        places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"], top)
        for index in range(len(layers)):
            place = top if index < on_top else "cpu" if index < on_top + on_host else "disk"
            places[f"model.layers.{index}"] = place
        model = AutoModelForCausalLM.from_pretrained(
            self.folder,
            dtype=torch.bfloat16,
            attn_implementation="sdpa",
            device_map=places,
            offload_folder=self.folder / "offload",
        )
        yield self.measure(model, 1, drops=True)


def outcome_of(run: Run) -> Outcome:
    read = run["read from the disk"] if run.limit else 0
    return Outcome(run["time"], read, run["peak reserved"], run["peak resident"])


@dataclass
class Table:
    course: Course
    seconds: float  # for each process
    rest: float = 0  # the bytes of weights beyond both limits
    rate: float = 0  # the disk's, in bytes a millisecond

    def alone(self, measure: Callable[[], Iterator[Outcome]]) -> Outcome | None:
        return next(iter(list(apart(measure, self.seconds))), None)

    def begin(self) -> None:
        course, size = self.course, self.course.checkpoint.stat().st_size
        rest = max(size - (course.limit + course.host_limit) * MIB, 0)
        drop_cached(course.checkpoint)
        rate = direct_rate(course.checkpoint, rest)
        self.rest, self.rate = rest, rate / 1e3
        print(f"## Scoring {course.shape.tokens} from a checkpoint of {mib(size)} MiB\n")
        print(f"Means of {course.passes} warm passes, in {course.limit:,} MiB of the device and", end=" ")
        print(f"{course.host_limit:,} of the host. Direct reads give {rate / 1e9:.2f} GB/s, and so", end=" ")
        print(f"take {rest / self.rate:,.0f} ms for the other {mib(rest)} MiB.\n")
        heading(
            "By",
            "ms a pass",
            "Without limits",
            "Floor, ms",
            "Times floor",
            "MiB read",
            "MiB of the GPU",
            "MiB resident",
        )

    def add(self, name: str, outcome: Outcome, free: Outcome, activations: float = 0) -> None:
        floor = max((self.rest + activations) / self.rate, free.milliseconds)
        times = [f"{x:,.0f}" for x in (outcome.milliseconds, free.milliseconds, floor)]
        figures = *times, f"{outcome.milliseconds / floor:.2f}"
        row(name, *figures, mib(outcome.read), mib(outcome.device), mib(outcome.resident))

    def add_sample(self, sample: Sample, free: Run) -> None:
        course = self.course
        tiers = f"--host-limit={course.host_limit}", f"--spill-folder={course.folder}", "--reread"
        run = replace(sample, flags=(*sample.flags, *tiers)).run_like(free, "score", course.limit)
        activations = max(free["peak live"] - course.checkpoint.stat().st_size, 0)
        self.add("bin/llama", outcome_of(run), outcome_of(free), activations)
        if run["host's peak"] > course.host_limit * MIB:
            sys.exit("bin/llama has passed the host's limit.")

    def add_accelerate(self, free: Outcome) -> None:
        if not importlib.util.find_spec("accelerate"):
            row("accelerate", "not installed")
        elif outcome := self.alone(self.course.by_accelerate):
            self.add("accelerate", outcome, free)
        else:
            row("accelerate", "failed")

    def add_offload(self, free: Outcome) -> None:
        if not (outcome := self.alone(self.course.by_offload)):
            sys.exit("xmem.offload has failed.")
        self.add("xmem.offload", outcome, free)
        assert outcome.logits is not None
        assert free.logits is not None
        if not np.array_equal(outcome.logits, free.logits):
            sys.exit("xmem.offload has changed the logits.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the sample, bin/llama")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--passes", type=int, default=3, choices=range(1, 100), metavar="N", help="warm ones")
    parser.add_argument("--batch", type=int, default=LLAMA_7B.batch, help="windows in a pass")
    parser.add_argument("--limit", type=int, default=4096, metavar="MIB")
    parser.add_argument("--host-limit", type=int, default=4096, metavar="MIB")
    parser.add_argument("--folder", type=Path, help="on the disk, with 15 GB free; by default TMPDIR")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for each process")
    parser.add_argument("--tiny", action="store_true", help="a tiny model on the CPU, to try the benchmark")
    return parser.parse_args()


def compare(course: Course, arguments: argparse.Namespace) -> None:
    table = Table(course, arguments.timeout)
    if not (free := table.alone(course.write)):
        sys.exit("The checkpoint could not be written.")
    flags = ("--cpu",) if course.device == "cpu" else ()
    sample = Sample(arguments.program, course.shape, course.passes, course.folder, flags)
    free_run = sample.run("score") if "llama" in arguments.only else None
    table.begin()
    if free_run:
        table.add_sample(sample, free_run)
    if "accelerate" in arguments.only:
        table.add_accelerate(free)
    if "offload" in arguments.only:
        drop_cached(course.checkpoint)
        table.add_offload(free)


def main() -> None:
    arguments = parse_arguments()
    if not arguments.tiny and not torch.cuda.is_available():
        print("The table of scoring from a disk is skipped: it needs a GPU, or --tiny.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        shape = replace(LLAMA_7B, batch=arguments.batch)
        course = Course(shape, "cuda", Path(folder), arguments.limit, arguments.host_limit, arguments.passes)
        compare(
            replace(course, shape=TINY, device="cpu", limit=6, host_limit=6) if arguments.tiny else course,
            arguments,
        )


if __name__ == "__main__":
    main()
