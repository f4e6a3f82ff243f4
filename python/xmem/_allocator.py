"""xmem's pools as the GPU memory of PyTorch and of CuPy. docs/frameworks.md says what is not supported."""

import contextlib
import functools
import gc
import importlib
import weakref
from types import ModuleType

from . import _core
from ._devices import CPU, Device, device_id
from ._pool import Pool

_ALIGNMENT = 512  # what both frameworks' own allocators give
_LARGE_PAGE = 16 << 20  # mapped several times as fast, but under a limit memory is worth more

_torch_pools: dict[int, Pool] = {}


def _new_pools(device: Device | None, limit: int | None) -> dict[int, Pool]:
    if device is not None and device_id(device) == CPU:
        raise _core.ArgumentError("only the GPU memory of a framework can come from xmem: name a GPU")
    if _core.gpu_count() == 0:
        raise _core.DeviceError("xmem finds no GPU: there is none, no driver, or xmem was built without CUDA")
    gpus = range(_core.gpu_count()) if device is None else [device_id(device)]
    large_page = _LARGE_PAGE if limit is None else None
    return {
        gpu: Pool(gpu, limit=limit, step=_ALIGNMENT, large_page=large_page, peer_access=len(gpus) > 1)
        for gpu in gpus
    }


def _count_free_memory_within(limit: int, torch: ModuleType) -> None:
    """Loaders size their work by the free memory, and PyTorch asks CUDA for that, not its allocator."""
    of_device = torch.cuda.mem_get_info

    @functools.wraps(of_device)
    def mem_get_info(device: object = None) -> tuple[int, int]:
        free, total = of_device(device)
        pool = _torch_pools.get(torch.cuda._get_device_index(device, optional=True))
        return free if pool is None else min(free, limit - pool.reserved_bytes), total

    torch.cuda.mem_get_info = torch.cuda.memory.mem_get_info = mem_get_info
    if hasattr(getattr(torch, "accelerator", None), "get_memory_info"):
        torch.accelerator.get_memory_info = torch.accelerator.memory.get_memory_info = mem_get_info


def use_in_torch(device: Device | None = None, *, limit: int | None = None) -> dict[int, Pool]:
    """Makes xmem PyTorch's GPU allocator for the rest of the process, and returns the pools by GPU index.

    Call it before PyTorch first uses a GPU. `limit` is the most bytes that each GPU's pool may hold. A
    process that sees several GPUs and uses one should name it as `device`: its pool then wastes less.
    """
    torch = importlib.import_module("torch")
    if torch.cuda.is_initialized() or _torch_pools:
        raise _core.InUseError(
            "PyTorch has settled on its allocator: call use_in_torch once, before anything uses a GPU"
        )
    if torch.version.cuda is None:
        raise _core.UnsupportedError(f"PyTorch {torch.__version__} was built without CUDA")
    pools = _new_pools(device, limit)
    importlib.import_module("xmem._bridge").allocator().install()
    for pool in pools.values():
        _core.serve_torch(pool)
    _torch_pools.update(pools)
    if limit is not None:
        _count_free_memory_within(limit, torch)
    return pools


class _StreamAllocator(_core.StreamAllocator):
    """A pool and a CuPy stream, which it keeps alive for the blocks that are yet to be freed on it."""


class _Block:
    """The owner of an array's memory."""

    __slots__ = ("_address", "_allocator", "_postponed")

    def __init__(
        self, allocator: _StreamAllocator, address: int, postponed: list[tuple[_StreamAllocator, int]]
    ) -> None:
        self._allocator = allocator
        self._address = address
        self._postponed = postponed

    def __del__(self, refusal: type[Exception] = _core.Error) -> None:  # the module may be gone by then
        try:
            self._allocator.give(self._address)
        except refusal:  # the stream is being captured, or this is a forked child
            self._postponed.append((self._allocator, self._address))


class _CupyAllocator:
    def __init__(self, cuda: ModuleType, pools: dict[int, Pool], limit: int | None) -> None:
        self._cuda = cuda
        self._pools = pools
        self._limit = limit or 0
        self._default_allocators = {gpu: _StreamAllocator(pool, 0, None) for gpu, pool in pools.items()}
        self._allocators: weakref.WeakValueDictionary[tuple[int, int], _StreamAllocator] = (
            weakref.WeakValueDictionary()
        )
        self._postponed: list[tuple[_StreamAllocator, int]] = []

    def _current_allocator(self, gpu: int) -> _StreamAllocator:
        if gpu not in self._pools:
            raise _core.DeviceError(
                f"xmem has no pool for CuPy on cuda:{gpu}, since use_in_cupy was given another device"
            )
        stream = self._cuda.get_current_stream(gpu)
        if not stream.ptr:
            return self._default_allocators[gpu]
        key = gpu, id(stream)
        return self._allocators.get(key) or self._allocators.setdefault(
            key, _StreamAllocator(self._pools[gpu], stream.ptr, stream)
        )

    def _retry_frees(self) -> None:
        """A block that dies at once frees its address, or postpones that again."""
        for _ in range(len(self._postponed)):
            with contextlib.suppress(IndexError):  # another thread was first
                _Block(*self._postponed.pop(0), self._postponed)

    def _take_after_collecting(self, allocator: _StreamAllocator, size: int, gpu: int) -> int:
        """Arrays may be waiting in cycles of garbage, and CuPy's own pool looks there too."""
        gc.collect()
        try:
            return allocator.take(size)
        except _core.OutOfMemoryError as cause:
            raise self._cuda.memory.OutOfMemoryError(
                size, self._pools[gpu].live_bytes, self._limit
            ) from cause

    def __call__(self, size: int) -> object:
        cuda = self._cuda
        if size == 0:
            return cuda.MemoryPointer(cuda.Memory(0), 0)
        if self._postponed:
            self._retry_frees()
        gpu = cuda.runtime.getDevice()
        allocator = self._current_allocator(gpu)
        try:
            address = allocator.take(size)
        except _core.OutOfMemoryError:
            address = self._take_after_collecting(allocator, size, gpu)
        owner = _Block(allocator, address, self._postponed)
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, gpu), 0)


def use_in_cupy(device: Device | None = None, *, limit: int | None = None) -> dict[int, Pool]:
    """Makes xmem the allocator of CuPy's new arrays, and returns the pools by GPU index.

    The arguments are those of use_in_torch. It may be called at any time; arrays stay where they were made.
    """
    pools = _new_pools(device, limit)
    cuda = importlib.import_module("cupy.cuda")
    cuda.set_allocator(_CupyAllocator(cuda, pools, limit))
    return dict(pools)
