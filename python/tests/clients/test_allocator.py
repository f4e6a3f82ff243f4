"""PyTorch and CuPy on xmem's allocator. A framework takes its allocator once, so the checks are programs of
their own: torch_scenes.py, graph_scenes.py and cupy_scenes.py."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

import xmem

pytestmark = pytest.mark.skipif(xmem.gpu_count() == 0, reason="there is no GPU")


def play(script: str, scene: str, *needs: str) -> str:
    """What the scene prints. An error in a destructor would not show in its exit status."""
    for module in "cupy" if script == "cupy" else "torch", *needs:
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    path = Path(__file__).with_name(f"{script}_scenes.py")
    run = subprocess.run(
        [sys.executable, path, scene], capture_output=True, text=True, timeout=300, check=False
    )
    assert run.returncode == 0, run.stderr
    assert "Exception ignored" not in run.stderr
    return run.stdout


@pytest.mark.parametrize("scene", ["basics", "at_a_limit", "too_late"])
def test_pytorch(scene: str) -> None:
    play("torch", scene)


def test_a_model_loads_onto_the_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("USE_HUB_KERNELS", "0")  # or transformers may fetch some
    play("torch", "loading", "transformers", "accelerate")


@pytest.mark.parametrize("scene", ["captured", "captured_at_a_limit", "compiled"])
def test_cuda_graphs(scene: str) -> None:
    play("graph", scene)


@pytest.mark.parametrize(
    ("scene", "settings"),
    [
        ("giving_way", "backend:native"),
        ("giving_way", "expandable_segments:True"),
        ("giving_way", "backend:cudaMallocAsync"),
        ("giving_way_on_xmem", "backend:native"),
        ("giving_way_on_xmem", "backend:cudaMallocAsync"),
    ],
)
def test_a_request_asks_for_room_before_it_fails(
    scene: str, settings: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    play("torch", scene)


def test_cupy() -> None:
    play("cupy", "basics")


def test_training_gives_the_losses_that_it_gives_on_pytorchs_allocator() -> None:
    losses = json.loads(play("torch", "print_losses_on_xmem"))
    assert losses == json.loads(play("torch", "print_losses"))
    assert losses[-1] < losses[0]
