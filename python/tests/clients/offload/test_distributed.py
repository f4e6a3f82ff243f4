"""Data-parallel training on gloo. The cases are in ranks.py, and share one start of the processes."""

import os
import subprocess
import sys

import ranks


def test_two_ranks(device, tmp_path):
    command = [sys.executable, ranks.__file__, device, tmp_path]
    on_loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    run = subprocess.run(command, env=on_loopback, capture_output=True, text=True, timeout=300, check=False)
    files = [tmp_path / f"{name}.{rank}" for name in ranks.CASES[device] for rank in range(ranks.RANKS)]
    outcomes = {file.name: file.read_text() if file.exists() else "it did not end\n" for file in files}
    failures = "".join(f"---- {name}\n{outcome}" for name, outcome in outcomes.items() if outcome)
    assert not failures and run.returncode == 0, failures + run.stderr
