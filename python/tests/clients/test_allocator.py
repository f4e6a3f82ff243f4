"""PyTorch and CuPy on xmem's allocator. The checks are in allocator_scenes.py, and need a GPU."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

import xmem

pytestmark = pytest.mark.skipif(xmem.gpu_count() == 0, reason="there is no GPU")


def play(scene: str) -> str:
    """What the scene prints. An error in a destructor does not change the exit status, so it is looked for."""
    framework = scene.partition("_")[0]
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    script = Path(__file__).with_name("allocator_scenes.py")
    run = subprocess.run(
        [sys.executable, script, scene], capture_output=True, text=True, timeout=300, check=False
    )
    assert run.returncode == 0, run.stderr
    assert "Exception ignored" not in run.stderr
    return run.stdout


@pytest.mark.parametrize("scene", ["torch_basics", "torch_at_a_limit", "torch_too_late", "cupy_basics"])
def test_scene(scene: str) -> None:
    play(scene)


def test_training_gives_the_losses_that_it_gives_on_pytorchs_allocator() -> None:
    losses = json.loads(play("torch_losses_on_xmem"))
    assert losses == json.loads(play("torch_losses"))
    assert losses[-1] < losses[0]
