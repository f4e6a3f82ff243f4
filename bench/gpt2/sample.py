"""Runs the GPT-2 sample, and reads what it prints."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from workload import BATCH, COLD_STEPS, CONTEXT, MIB, RATE, VOCABULARY, Size


@dataclass(frozen=True)
class Run:
    limit: int  # MiB, or 0
    output: str

    def __getitem__(self, name: str) -> float:
        """A figure of the summary, in its own unit."""
        return float(re.findall(rf"^  {name}  +([\d.]+)", self.output, re.MULTILINE)[0])

    @property
    def weight_bytes(self) -> int:
        return 4 * int(self.output.split()[0])

    @property
    def losses(self) -> list[str]:
        return re.findall(r"^\w+ \d+  loss (\S+)", self.output, re.MULTILINE)


def run_sample(program: Path, command: str, size: Size, warm_steps: int, limit: int) -> Run | None:
    """None if it fails, which it explains itself."""
    steps = COLD_STEPS + warm_steps
    options: dict[str, object] = {**vars(size), "vocabulary": VOCABULARY, "positions": CONTEXT}
    options |= {"batch": BATCH, "limit": limit} | (
        {"steps": steps, "rate": RATE} if command == "train" else {}
    )
    flags = [f"--{name}={value}" for name, value in options.items()]
    with TemporaryDirectory() as folder:
        text = Path(folder, "tokens.npy")
        np.save(text, np.random.default_rng(0).integers(VOCABULARY, size=steps * BATCH * CONTEXT + 1))
        done = subprocess.run(
            [program, command, "--tf32", *flags, text], stdout=subprocess.PIPE, text=True, check=False
        )
    if done.returncode != 0:
        print(f"gpt2 {command} failed with --limit {limit}", file=sys.stderr)
        return None
    return Run(limit, done.stdout)


def faults_of(run: Run, free: Run) -> list[str]:
    """What a run under a limit must never do."""
    faults = [] if run.losses == free.losses != [] else ["its losses differ from those without a limit"]
    faults += ["it reserved more than the limit"] if run["peak reserved"] > run.limit * MIB else []
    return [f"At {run.limit:,} MiB {fault}." for fault in faults]
