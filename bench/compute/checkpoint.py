"""Loading a checkpoint of 4 GB from a cold disk and from the page cache, beside the disk's own rate and the
peers that are installed. The file lies in the folder for temporary files, which TMPDIR chooses."""

# ruff: noqa: PLC0415

import ctypes
import importlib.util
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cold import direct_rate, drop_cached
from load import write_model
from race import chosen_tables
from xmem_ctypes import CPU, XmemError, call, library, make
from xmem_files import load

COPIES, ROUNDS = 8, 2  # of GPT-2's tensors


class PoolOptions(ctypes.Structure):
    """The first fields of XMemOptions."""

    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("kind", ctypes.c_int),
        ("limit", ctypes.c_size_t),
        ("step", ctypes.c_size_t),
        ("spill_to", ctypes.c_void_p),
    )


@dataclass
class Loader:
    """`run` takes new memory from the system each time, and returns its seconds."""

    dev_id: int
    name: str
    run: Callable[[Path], float]
    caches: bool = True  # or its second load is like its first
    seconds: dict[str, list[float]] = field(default_factory=dict)

    def time(self, column: str, path: Path) -> None:
        self.seconds.setdefault(column, []).append(self.run(path))


def by_xmem(dev_id: int, path: Path, *, over_disk: bool = False) -> float:
    disk = make("xm_pool_on_disk", str(path.parent), None) if over_disk else None
    pool = make("xm_pool_new", dev_id, ctypes.byref(PoolOptions(ctypes.sizeof(PoolOptions), spill_to=disk)))
    scope = library.xm_scope_begin()
    start = time.perf_counter()
    load(path, pool)
    call("xm_sync", dev_id)
    seconds = time.perf_counter() - start
    library.xm_scope_end(ctypes.c_size_t(scope))
    for each in filter(None, (pool, disk)):
        call("xm_pool_free", each)
    return seconds


def by_torch(load_file: Callable[[Path], object], path: Path) -> float:
    import torch

    torch.cuda.empty_cache()
    start = time.perf_counter()
    _tensors = load_file(path)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def by_numpy(path: Path) -> float:
    """PyTorch's tensors on the host would only be mapped."""
    from safetensors.numpy import load_file

    start = time.perf_counter()
    _arrays = load_file(path)
    return time.perf_counter() - start


def load_instantly(path: Path) -> object:
    from instanttensor import safe_open

    with safe_open(str(path), framework="pt", device=0) as file:
        return dict(file.tensors())


def loaders_for(dev_id: int) -> Iterator[Loader]:
    yield Loader(dev_id, "xmem", partial(by_xmem, dev_id))
    yield Loader(dev_id, "xmem, over a disk", partial(by_xmem, dev_id, over_disk=True), caches=False)
    if dev_id != CPU and importlib.util.find_spec("instanttensor"):
        yield Loader(dev_id, "InstantTensor", partial(by_torch, load_instantly), caches=False)
    if dev_id != CPU and importlib.util.find_spec("safetensors"):
        from safetensors.torch import load_file

        yield Loader(dev_id, "safetensors", partial(by_torch, partial(load_file, device="cuda")))
    elif importlib.util.find_spec("safetensors"):
        yield Loader(dev_id, "safetensors", by_numpy)


def starts(loader: Loader, path: Path) -> bool:
    """On a smaller file, so that no import and no start of a runtime is on the clock."""
    try:
        loader.run(path)
    except (ImportError, RuntimeError, OSError, XmemError) as error:
        if loader.name == "xmem":
            raise
        print(f"{loader.name} is skipped: {error}", file=sys.stderr)
        return False
    return True


def run_round(loaders: list[Loader], path: Path) -> float:
    """Returns the disk's rate. Those that cache the file come last, and so do that for the others."""
    drop_cached(path)
    rate = direct_rate(path)
    for loader in sorted(loaders, key=lambda loader: loader.caches):
        drop_cached(path)
        loader.time("cold", path)
        if loader.caches:
            loader.time("cached", path)
    for loader in loaders:
        if not loader.caches:
            loader.time("cached", path)
    return rate


def print_table(loaders: list[Loader], size: int, rates: list[float]) -> None:
    print(f"## A checkpoint of {size / 1e9:.1f} GB\n")
    print(f"GB/s, as the best of {ROUNDS} rounds, into new memory. Direct reads gave", end=" ")
    print(
        f"{' and '.join(f'{rate / 1e9:.2f}' for rate in rates)}. Whoever fills the page cache loads", end=" "
    )
    print("from what its own cold load has left there. A pool over a disk fills none.\n")
    print("| To | By | Cold | Share of direct reads | Cached |\n|---|---|--:|--:|--:|")
    for loader in loaders:
        cold, cached = (size / min(loader.seconds[column]) for column in ("cold", "cached"))
        figures = f"{cold / 1e9:.2f} | {cold / max(rates):.0%} | {cached / 1e9:.1f}"
        print(f"| {'Host' if loader.dev_id == CPU else 'GPU'} | {loader.name} | {figures} |")
    print(flush=True)


def main() -> None:
    on_host, on_gpu = chosen_tables(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        try:
            call("xm_pool_free", make("xm_pool_on_disk", folder, None))
        except XmemError as error:
            print(f"The table of a checkpoint is skipped: {error}", file=sys.stderr)
            return
        path = Path(folder) / "model.safetensors"
        write_model(path)
        devices = [0] * on_gpu + [CPU] * on_host
        if loaders := [each for dev_id in devices for each in loaders_for(dev_id) if starts(each, path)]:
            write_model(path, COPIES)
            print_table(loaders, path.stat().st_size, [run_round(loaders, path) for _ in range(ROUNDS)])


if __name__ == "__main__":
    main()
