"""Times the pause of a save in the background, beside one copy over the bus and PyTorch's async_save."""

import argparse
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

import xmem

State = dict[str, torch.Tensor]

TARGET = 1.2

HEADING = """## Saving in the background

The milliseconds for which the loop stands still, to save {count} tensors of {size:.2f} GB from {device}.
One copy is a single transfer of as many bytes into pinned memory. `async_save` keeps its pinned staging, by
`FileSystemWriter(cache_staged_state_dict=True)`. Warm is the median of {rounds} later saves.

| Call             |   First |    Warm | Of one copy | Seconds until written | Verdict |
|------------------|--------:|--------:|------------:|----------------------:|---------|"""


def llama(width: int, layers: int, device: str) -> State:
    """In bf16. With a width of 2,560 and 24 layers it has 4 GB."""
    inner = width * 27 // 10
    shapes: dict[str, tuple[int, ...]] = {"embed": (width * 15, width), "norm": (width,)}
    for layer in range(layers):
        shapes |= {f"{layer}.{name}": (width, width) for name in ("q", "k", "v", "o")}
        shapes |= {f"{layer}.{name}": (inner, width) for name in ("gate", "up", "down")}
        shapes |= {f"{layer}.{name}": (width,) for name in ("input_norm", "attention_norm")}
    return {name: torch.randn(shape, dtype=torch.bfloat16, device=device) for name, shape in shapes.items()}


def pause_of(call: Callable[[], Any]) -> tuple[float, Any]:
    """Until the GPU is free for the next step, in milliseconds, and what the call returned."""
    synchronize = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    synchronize()
    start = time.perf_counter()
    result = call()
    synchronize()
    return 1000 * (time.perf_counter() - start), result


def time_one_copy(size: int, device: str) -> float:
    source = torch.ones(size, dtype=torch.uint8, device=device)
    target = torch.empty(size, dtype=torch.uint8, pin_memory=source.is_cuda)
    return min(pause_of(lambda: target.copy_(source))[0] for _ in range(3))


def time_saves(save: Callable[[], Future[Any]], state: State, rounds: int) -> tuple[float, float, float]:
    """The first pause, the warm one, and the seconds of a whole save. The state changes during each."""
    pauses, seconds = [], []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        pause, future = pause_of(save)
        state["norm"].add_(1)
        future.result()
        pauses.append(pause)
        seconds.append(time.perf_counter() - start)
    return pauses[0], statistics.median(pauses[1:]), statistics.median(seconds)


def time_xmem(state: State, folder: Path, rounds: int) -> tuple[float, float, float]:
    path, norm = folder / "xmem.safetensors", state["norm"].cpu().clone()
    times = time_saves(lambda: xmem.save(state, path, wait=False), state, rounds)
    for _ in range(rounds):
        norm.add_(1)
    saved = xmem.load(path, names=["norm"], framework="xmem")["norm"]
    if not torch.equal(torch.from_dlpack(saved), norm):
        raise SystemExit("The file does not have the values of the moment of the call.")
    path.unlink()
    xmem.trim_saves()
    return times


def time_async_save(state: State, folder: Path, rounds: int) -> tuple[float, float, float]:
    writer = dcp.FileSystemWriter(folder / "dcp", cache_staged_state_dict=state["norm"].is_cuda)
    times = time_saves(lambda: dcp.async_save(state, storage_writer=writer, no_dist=True), state, rounds)
    shutil.rmtree(folder / "dcp")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="build", help="where the files go, with room for 8 GB")
    parser.add_argument("--rounds", type=int, default=2, help="warm saves by each")
    parser.add_argument("--tiny", action="store_true", help="try it with a small model on the CPU")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module=r"torch\.distributed\.checkpoint")

    device = "cpu" if options.tiny else "cuda"
    state = llama(160 if options.tiny else 2560, 24, device)
    size = sum(tensor.nbytes for tensor in state.values())
    copy = time_one_copy(size, device)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        ours = time_xmem(state, Path(folder), options.rounds)
        peers = time_async_save(state, Path(folder), options.rounds)

    place = "the CPU" if options.tiny else torch.cuda.get_device_name()
    print(HEADING.format(count=len(state), size=size / 1e9, device=place, rounds=options.rounds))
    print(f"| One copy         | {'':7} | {copy:7.1f} | {1:11.2f} | {'':21} | {'':7} |")
    verdict = "met" if ours[1] <= TARGET * copy and ours[1] < peers[1] else "missed"
    for name, (first, warm, seconds), word in ("`xmem.save`", ours, verdict), ("`async_save`", peers, ""):
        print(
            f"| {name:16} | {first:7.1f} | {warm:7.1f} | {warm / copy:11.2f} | {seconds:21.1f} | {word:7} |"
        )


if __name__ == "__main__":
    main()
