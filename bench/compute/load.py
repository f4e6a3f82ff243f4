"""Loading and saving a safetensors file with GPT-2's tensors, beside the safetensors package. The file lies
in the folder for temporary files, which TMPDIR chooses."""

import ctypes
import importlib.util
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from race import MIB, chosen_tables
from xmem_ctypes import CPU, Device, Tensor, library
from xmem_files import load, save

LIST = Path(__file__).parent.parent / "lists" / "gpt2.tsv"
RUNS = {"Load": 9, "Save": 3}


def write_model(path: Path, copies: int = 1) -> None:
    """Random float32 tensors, a mebibyte at a time so that this leaves no peak of memory."""
    header: dict[str, object] = {}
    end = 0
    for copy, line in product(range(copies), LIST.read_text().splitlines()):
        name, _, shape, size = line.split("\t")
        dims, offsets = [*map(int, shape.split("x"))], [end, end := end + int(size)]
        header[f"{copy}.{name}"] = {"dtype": "F32", "shape": dims, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, end, MIB):
            file.write(rng.random(min(MIB, end - start) // 4, np.float32).data)
        os.fsync(file.fileno())


def begin_peak() -> int:
    """The bytes now resident. Where the system cannot forget an earlier peak, later ones read high."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@dataclass
class Result:
    first: float
    median: float
    extra_bytes: int


def measure(run: Callable[[], object], dev_id: int, runs: int) -> Result:
    """What `run` returns is freed off the clock."""
    resident = begin_peak()
    seconds = []
    for _ in range(1 + runs):
        scope = library.xm_scope_begin()
        start = time.perf_counter()
        made = run()
        library.xm_sync(dev_id)
        seconds.append(time.perf_counter() - start)
        del made
        library.xm_scope_end(ctypes.c_size_t(scope))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Result(seconds[0], statistics.median(seconds[1:]), max(peak - resident, 0))


def check_same(ours: dict[str, Tensor], path: Path) -> None:
    from safetensors import safe_open  # noqa: PLC0415

    with safe_open(path, "numpy") as file:
        names = file.keys()
        if set(names) != set(ours) or not all(
            np.array_equal(ours[name].numpy(), file.get_tensor(name)) for name in names
        ):
            sys.exit(f"xmem and safetensors disagree about {path.name}")


def write_and_sync(path: Path, size: int, block: bytes) -> None:
    with path.open("wb", buffering=0) as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])
        os.fsync(file.fileno())


def synced(save_file: Callable[[Any, Path], None], tensors: object, path: Path) -> None:
    save_file(tensors, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())


@dataclass
class Peer:
    name: str
    load_file: Callable[[Path], Any]
    save_file: Callable[[Any, Path], None]
    limit_name: str
    make_limit: Callable[[int], Callable[[], object]]


def gpu_peer() -> Peer:
    import torch  # noqa: PLC0415
    from safetensors.torch import load_file, save_file  # noqa: PLC0415

    def make_limit(size: int) -> Callable[[], object]:
        pinned = torch.zeros(size, dtype=torch.uint8, pin_memory=True)
        return partial(torch.empty_like(pinned, device="cuda").copy_, pinned, non_blocking=True)

    torch.zeros(1).cuda()
    load_there = partial(load_file, device="cuda")
    return Peer("safetensors.torch", load_there, save_file, "one pinned copy", make_limit)


def host_peer() -> Peer:
    from safetensors.numpy import load_file, save_file  # noqa: PLC0415

    def make_limit(size: int) -> Callable[[], object]:
        return partial(np.copyto, np.ones(size, np.uint8), np.ones(size, np.uint8))

    return Peer("safetensors.numpy", load_file, save_file, "one thread's copy in memory", make_limit)


def print_table(title: str, dev_id: int, peer: Peer, path: Path) -> None:
    size, saved = path.stat().st_size, path.with_name("saved.safetensors")
    device = Device(dev_id, np.random.default_rng())
    library.xm_release(device.tensor([0]))  # so that the runtime's own start is no part of the first load
    results: dict[tuple[str, str], Result] = {}

    def race(action: str, who: str, run: Callable[[], object]) -> None:
        results[action, who] = measure(run, dev_id, RUNS[action])

    race("Load", "xmem", partial(load, path, device.pool))
    scope = library.xm_scope_begin()
    ours = load(path, device.pool)
    race("Save", "xmem", partial(save, saved, ours))
    check_same(ours, path)
    check_same(ours, saved)
    library.xm_scope_end(ctypes.c_size_t(scope))
    race("Load", peer.name, partial(peer.load_file, path))
    race("Save", peer.name, partial(synced, peer.save_file, peer.load_file(path), saved))
    race("Load", peer.limit_name, peer.make_limit(size))
    race("Save", "plain writes", partial(write_and_sync, saved, size, os.urandom(8 * MIB)))

    print(
        f"## {title}\n\nGPT-2's {size / 1e6:.0f} MB, from the page cache. Each save ends with `fsync`. ",
        end="",
    )
    print("The memory is the rise of the process's resident peak, from before the first run.\n")
    print("| | By | ms | First run, ms | GB/s | Times the peer | Host MiB |\n|---|---|--:|--:|--:|--:|--:|")
    for (action, who), result in sorted(results.items(), key=lambda item: item[0][0]):
        memory = f"{result.extra_bytes / MIB:.0f}" if who in {"xmem", peer.name} else ""
        times = f"{result.median * 1e3:,.1f} | {result.first * 1e3:,.1f} | {size / result.median / 1e9:.1f}"
        gain = results[action, peer.name].median / result.median
        print(f"| {action} | {who} | {times} | {gain:.2f} | {memory} |")
    print(flush=True)


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    if not importlib.util.find_spec("safetensors"):
        print("The tables of files are skipped: they need the safetensors package.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gpt2.safetensors"
        write_model(path)
        if on_gpu:
            print_table("Files and the GPU", 0, gpu_peer(), path)
        if on_host:
            print_table("Files and the host", CPU, host_peer(), path)


if __name__ == "__main__":
    main()
