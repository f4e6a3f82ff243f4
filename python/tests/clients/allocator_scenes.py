"""Programs that run on xmem's allocator, for test_allocator.py. A framework takes its allocator once, so each is
a process: `python allocator_scenes.py SCENE`."""

import gc
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import xmem

MIB = 1 << 20
SLOW = 200_000_000  # cycles: a tenth of a second, in which the host gets far ahead

survivors: list[object] = []  # these die with the interpreter

# ---- PyTorch ----


def torch_counts_and_aligns(torch: Any, pool: xmem.Pool) -> None:
    tensors = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (0, 1, 513, 0, 40 * MIB)]
    assert [tensor.data_ptr() % 512 for tensor in tensors] == [0] * 5
    assert (pool.live_blocks, pool.live_bytes) == (3, 40 * MIB + 3 * 512)
    del tensors
    assert pool.live_bytes == 0
    assert pool.reserved_bytes > 40 * MIB
    torch.cuda.empty_cache()
    assert pool.reserved_bytes == 0


def torch_honours_record_stream(torch: Any, pool: xmem.Pool) -> None:
    """Without record_stream the next tensor overwrites the freed one, which shows that the check can fail."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    for maker, reader in (main, side), (side, main):
        for recorded in True, False, True:  # the first loads the kernels, which would wait for the others
            with torch.cuda.stream(maker):
                copy = torch.zeros(MIB, device="cuda")
                source = torch.ones(MIB, device="cuda")
            torch.cuda.synchronize()
            if recorded:
                source.record_stream(reader)
            with torch.cuda.stream(reader):
                torch.cuda._sleep(SLOW)
                copy.copy_(source)
            del source
            with torch.cuda.stream(maker):
                torch.full((MIB,), 2.0, device="cuda")
            torch.cuda.synchronize()
            assert copy.min().item() == copy.max().item() == (1 if recorded else 2)
            del copy
            torch.cuda.empty_cache()
            assert pool.reserved_bytes == 0
    torch.empty(0, device="cuda").record_stream(side)


def torch_orders_reuse_between_streams(torch: Any, pool: xmem.Pool) -> None:
    copy, source = torch.zeros(MIB, device="cuda"), torch.ones(MIB, device="cuda")
    address = source.data_ptr()
    torch.cuda._sleep(SLOW)
    copy.copy_(source)
    del source
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.full((MIB,), 2.0, device="cuda").data_ptr() == address
    assert copy.max().item() == 1


def torch_serves_threads(torch: Any, pool: xmem.Pool) -> None:
    def work(value: int) -> float:
        with torch.cuda.stream(torch.cuda.Stream()):
            weight = torch.full((), float(value), device="cuda", requires_grad=True)
            for size in range(1, 100):
                (weight * torch.full((size * 100,), float(value), device="cuda")).sum().backward()
            return float(weight.grad)

    with ThreadPoolExecutor(4) as threads:
        gradients = threads.map(work, range(4))
        for _ in range(20):
            torch.cuda.empty_cache()
        assert list(gradients) == [value * 495_000 for value in range(4)]
    assert pool.live_blocks == 0


def torch_refuses_to_allocate_in_a_graph(torch: Any, pool: xmem.Pool) -> None:
    counts, dropped = torch.zeros(9, device="cuda"), torch.zeros(9, device="cuda")
    side = torch.cuda.Stream()
    dropped.record_stream(side)
    counts += 1
    with (
        pytest.raises(RuntimeError, match="being captured in a CUDA graph"),
        torch.cuda.graph(torch.cuda.CUDAGraph(), stream=side),
    ):
        counts + 1
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        counts += 1
        del dropped
    graph.replay()
    graph.replay()
    assert counts.tolist() == [3] * 9
    del graph, counts
    gc.collect()
    torch.cuda.empty_cache()
    assert pool.reserved_bytes == pool.live_bytes == 0


def torch_lets_forked_workers_free(torch: Any, pool: xmem.Pool) -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        inherited = [torch.ones(9, device="cuda")]
    inherited.append(torch.ones(9, device="cuda"))
    inherited[1].record_stream(torch.cuda.Stream())
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, multiprocessing_context="fork", worker_init_fn=lambda _: inherited.clear()
    )
    assert [int(batch) for batch in loader] == [0, 1, 2, 3]
    assert (inherited[0] + inherited[1]).sum().item() == 18


def torch_basics() -> None:
    import torch

    pool = xmem.use_in_torch("cuda:0")[0]
    torch_counts_and_aligns(torch, pool)
    torch_honours_record_stream(torch, pool)
    torch_orders_reuse_between_streams(torch, pool)
    torch_serves_threads(torch, pool)
    torch_refuses_to_allocate_in_a_graph(torch, pool)
    torch_lets_forked_workers_free(torch, pool)
    with pytest.raises(xmem.InUseError, match="once"):
        xmem.use_in_torch()
    survivors.append(torch.ones(9, device="cuda"))


def torch_at_a_limit() -> None:
    import torch

    pool = xmem.use_in_torch(limit=256 * MIB)[0]
    kept = torch.ones(32 * MIB, device="cuda", requires_grad=True)
    for size in 33 * MIB, 1 << 50:
        with pytest.raises(torch.OutOfMemoryError, match=rf"^CUDA out of memory\. .*{4 * size} bytes"):
            torch.empty(size, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):  # on autograd's thread
        kept.sum().backward()
    assert kept.detach()[::1024].sum().item() == 32 * 1024
    del kept
    gc.collect()

    pieces = [torch.full((8 * MIB,), float(value), device="cuda") for value in range(7)]
    del pieces[::2]
    assert torch.ones(36 * MIB, device="cuda")[-1].item() == 1  # in pages that lay between the others
    assert [piece[-1].item() for piece in pieces] == [1, 3, 5]
    assert pool.peak_reserved_bytes == 256 * MIB

    torch.backends.cudnn.benchmark = True  # it tries algorithms whose workspace the limit does not allow
    images, filters = torch.ones(16, 64, 96, 96, device="cuda"), torch.ones(64, 64, 5, 5, device="cuda")
    assert torch.conv2d(images, filters)[-1, -1, -1, -1].item() == pytest.approx(64 * 5 * 5, rel=1e-2)


def torch_too_late() -> None:
    import torch

    early = torch.ones(9, device="cuda")
    with pytest.raises(xmem.InUseError, match="before anything uses a GPU"):
        xmem.use_in_torch()
    assert (early + early).sum().item() == 18


def torch_losses() -> None:
    """Prints them. The convolutions and products take their workspace from the allocator too."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch

    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)).cuda()
    head = nn.Linear(32, 5).cuda()
    weights = [*model.parameters(), *head.parameters()]
    losses = []
    for count, side in (8, 32), (3, 57), (16, 20), (5, 64), (8, 32):
        loss = head(model(torch.randn(count, 3, side, side, device="cuda")).mean((2, 3))).square().mean()
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= 0.1 * gradient
        losses.append(loss.item())
    print(json.dumps(losses))


def torch_losses_on_xmem() -> None:
    pool = xmem.use_in_torch()[0]
    torch_losses()
    assert pool.peak_live_bytes > MIB


# ---- CuPy ----


def cupy_counts_and_aligns(cupy: Any, pool: xmem.Pool) -> None:
    arrays = [cupy.empty(size, "uint8") for size in (0, 1, 513, 0, 40 * MIB)]
    assert [array.data.ptr % 512 for array in arrays] == [0] * 5
    assert (pool.live_blocks, pool.live_bytes) == (3, 40 * MIB + 3 * 512)
    del arrays
    pool.trim()
    assert pool.reserved_bytes == 0


def cupy_survives_its_limit(cupy: Any, pool: xmem.Pool) -> None:
    cycle: list[object] = [cupy.empty(200 * MIB, "uint8")]
    cycle.append(cycle)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 268,435,456"):
        cupy.empty(100 * MIB, "uint8")
    del cycle
    assert cupy.ones(100 * MIB, "uint8")[-1] == 1


def cupy_follows_the_current_stream(cupy: Any, pool: xmem.Pool) -> None:
    """The stream's last reference goes before the array's."""
    spin = cupy.RawKernel(
        f'extern "C" __global__ void spin() {{ for (auto end = clock64() + {SLOW}; clock64() < end;); }}',
        "spin",
    )
    copy = cupy.zeros(MIB, "uint8")
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True):
        source = cupy.ones(MIB, "uint8")
        spin((1,), (1,), ())
        copy.data.copy_from_device_async(source.data, MIB)
    address = source.data.ptr
    del source
    later = cupy.zeros(MIB, "uint8")
    assert later.data.ptr == address
    cupy.cuda.runtime.deviceSynchronize()
    assert copy.get().min() == 1
    with cupy.cuda.Stream.ptds, pytest.raises(xmem.UnsupportedError, match="cudaStreamPerThread"):
        cupy.empty(1)


def cupy_refuses_to_allocate_in_a_graph(cupy: Any, pool: xmem.Pool) -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        counts, dropped = cupy.zeros(9), cupy.zeros(9)
        counts += 1
        stream.begin_capture()
        with pytest.raises(xmem.UnsupportedError, match="being captured in a CUDA graph"):
            counts + 1
        counts += 1
        del dropped
        stream.end_capture().launch()
        assert counts.tolist() == [2] * 9
        cupy.empty(1)
    assert pool.live_blocks == 1


def cupy_basics() -> None:
    import cupy

    early = cupy.ones(9)
    pool = xmem.use_in_cupy(limit=256 * MIB)[0]
    cupy_counts_and_aligns(cupy, pool)
    cupy_survives_its_limit(cupy, pool)
    cupy_follows_the_current_stream(cupy, pool)
    cupy_refuses_to_allocate_in_a_graph(cupy, pool)
    assert (early + early).tolist() == [2] * 9
    with cupy.cuda.Stream():
        survivors.append(cupy.ones(9))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
