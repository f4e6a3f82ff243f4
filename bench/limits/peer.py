"""Timing PyTorch, and what its ways to save memory share."""

import gc
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from workload import COLD_STEPS, Point, Shape

NAME = f"PyTorch {torch.__version__.split('+')[0]}"

# PyTorch reads it with its first allocation on a GPU.
os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")


def random_tokens(shape: Shape) -> torch.Tensor:
    """Windows of one more than the positions."""
    return torch.randint(shape.vocabulary, (shape.batch, shape.positions + 1), device="cuda")


def release_memory() -> None:
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def measure(name: str, run_pass: Callable[[], object], steps: int, *, as_graph: bool = False) -> Point:
    """What compiling and the first passes take counts neither in the time nor in the memory."""
    for _ in range(COLD_STEPS):
        run_pass()
    release_memory()
    if as_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            run_pass()
        run_pass = graph.replay
    run_pass()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        run_pass()
    torch.cuda.synchronize()
    return Point(name, (time.perf_counter() - start) * 1e3 / steps, torch.cuda.max_memory_reserved())


def start_group() -> None:
    """Of this one process, for FSDP2."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)


@contextmanager
def on_the_gpu() -> Iterator[None]:
    """On one stream that can be captured, and in a group."""
    start_group()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.distributed.destroy_process_group()
    release_memory()


def offload(modules: Iterable[torch.nn.Module]) -> None:
    """By FSDP2, in mixed precision. The root comes last."""
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for module in modules:
        fully_shard(module, mp_policy=precision, offload_policy=CPUOffloadPolicy())
