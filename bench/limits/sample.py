"""Runs a sample in bf16 on random tokens, and reads what it prints."""

import re
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from workload import COLD_STEPS, MIB, RATE, Shape


@dataclass(frozen=True)
class Run:
    limit: int  # MiB, or 0
    output: str

    def __getitem__(self, name: str) -> float:
        """A figure of the summary, in its own unit."""
        return float(re.findall(rf"^  {name}  +([\d.]+)", self.output, re.MULTILINE)[0])

    @property
    def parameters(self) -> int:
        return int(self.output.split()[0])

    @property
    def losses(self) -> list[str]:
        return re.findall(r"^\w+ \d+  loss (\S+)", self.output, re.MULTILINE)


@dataclass(frozen=True)
class Sample:
    program: Path
    shape: Shape
    warm_steps: int
    model: Path | None = None  # a folder with that shape, in place of random weights
    flags: tuple[str, ...] = ()

    def run(self, command: str, limit: int = 0) -> Run:
        """Ends the benchmark if it fails."""
        steps = COLD_STEPS + self.warm_steps
        loaded = {"model": self.model, "batch": self.shape.batch, "context": self.shape.positions}
        options = (loaded if self.model else asdict(self.shape)) | {"dtype": "bf16", "limit": limit}
        options |= {"steps": steps, "rate": RATE} if command == "train" else {}
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in options.items()
            if value
        ]
        count = steps * self.shape.batch * self.shape.positions + 1
        with TemporaryDirectory() as folder:
            text = Path(folder, "tokens.npy")
            np.save(text, np.random.default_rng(0).integers(self.shape.vocabulary, size=count))
            done = subprocess.run(
                [self.program, command, *flags, *self.flags, text],
                stdout=subprocess.PIPE,
                text=True,
                check=False,
            )
        if done.returncode != 0:
            sys.exit(f"{self.program} {command} has failed with --limit {limit}.")
        return Run(limit, done.stdout)

    def run_like(self, free: Run, command: str, limit: int) -> Run:
        """Also ends it for what a run under a limit must never do."""
        run = self.run(command, limit)
        if not free.losses or run.losses != free.losses:
            sys.exit(f"At {limit:,} MiB the losses differ from those without a limit.")
        if run["peak reserved"] > limit * MIB:
            sys.exit(f"At {limit:,} MiB it has reserved more than the limit.")
        return run
