"""PyTorch and CuPy on xmem's allocator. A framework takes its allocator once, so the checks are programs of
their own: torch_scenes.py and cupy_scenes.py."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

import xmem

pytestmark = pytest.mark.skipif(xmem.gpu_count() == 0, reason="there is no GPU")


def play(framework: str, scene: str) -> str:
    """What the scene prints. An error in a destructor would not show in its exit status."""
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    script = Path(__file__).with_name(f"{framework}_scenes.py")
    run = subprocess.run(
        [sys.executable, script, scene], capture_output=True, text=True, timeout=300, check=False
    )
    assert run.returncode == 0, run.stderr
    assert "Exception ignored" not in run.stderr
    return run.stdout


@pytest.mark.parametrize("scene", ["basics", "at_a_limit", "too_late"])
def test_pytorch(scene: str) -> None:
    play("torch", scene)


def test_cupy() -> None:
    play("cupy", "basics")


def test_training_gives_the_losses_that_it_gives_on_pytorchs_allocator() -> None:
    losses = json.loads(play("torch", "print_losses_on_xmem"))
    assert losses == json.loads(play("torch", "print_losses"))
    assert losses[-1] < losses[0]
