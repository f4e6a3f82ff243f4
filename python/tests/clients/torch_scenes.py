"""PyTorch on our allocator, for test_allocator.py. A scene is a process: `python torch_scenes.py SCENE`."""

import gc
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import xmem

MIB = 1 << 20
SLOW = 200_000_000  # cycles: a tenth of a second, in which the host gets far ahead

survivors: list[object] = []  # these die with the interpreter


def counts_and_aligns(pool: xmem.Pool) -> None:
    tensors = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (0, 1, 513, 0, 40 * MIB)]
    assert [tensor.data_ptr() % 512 for tensor in tensors] == [0] * 5
    assert (pool.live_blocks, pool.live_bytes) == (3, 40 * MIB + 3 * 512)
    del tensors
    assert pool.live_bytes == 0
    assert pool.reserved_bytes > 40 * MIB
    torch.cuda.empty_cache()
    assert pool.reserved_bytes == 0


def honours_record_stream(pool: xmem.Pool) -> None:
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


def orders_reuse_between_streams() -> None:
    copy, source = torch.zeros(MIB, device="cuda"), torch.ones(MIB, device="cuda")
    address = source.data_ptr()
    torch.cuda._sleep(SLOW)
    copy.copy_(source)
    del source
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.full((MIB,), 2.0, device="cuda").data_ptr() == address
    assert copy.max().item() == 1


def serves_threads(pool: xmem.Pool) -> None:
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


def refuses_to_allocate_in_a_graph(pool: xmem.Pool) -> None:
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


def lets_forked_workers_free() -> None:
    with torch.cuda.stream(torch.cuda.Stream()):
        inherited = [torch.ones(9, device="cuda")]
    inherited.append(torch.ones(9, device="cuda"))
    inherited[1].record_stream(torch.cuda.Stream())
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, multiprocessing_context="fork", worker_init_fn=lambda _: inherited.clear()
    )
    assert [int(batch) for batch in loader] == [0, 1, 2, 3]
    assert (inherited[0] + inherited[1]).tolist() == [2] * 9


def serves_flushes_and_passes_over_other_memory(pool: xmem.Pool) -> None:
    for place, blocks in ("cuda", 1), (xmem.Pool("cuda"), 0):
        (flushed,) = xmem.flush([torch.ones(9)], place)
        flushed.record_stream(torch.cuda.Stream())
        assert pool.live_blocks == blocks
        assert xmem.flush([flushed + flushed], "cpu")[0].tolist() == [2] * 9
        del flushed


def answers_pytorchs_questions(pool: xmem.Pool) -> None:
    torch.cuda.reset_peak_memory_stats()
    kept = torch.ones(MIB, device="cuda")
    torch.ones(2 * MIB, device="cuda")
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == kept.nbytes
    assert torch.cuda.max_memory_allocated() == 3 * kept.nbytes
    assert torch.cuda.memory_reserved() == pool.reserved_bytes > 0
    del kept
    torch.accelerator.empty_cache()
    assert pool.reserved_bytes == 0
    with pytest.raises(RuntimeError, match="give use_in_torch a limit"):
        torch.cuda.set_per_process_memory_fraction(0.5)


def basics() -> None:
    pool = xmem.use_in_torch("cuda:0")[0]
    counts_and_aligns(pool)
    honours_record_stream(pool)
    orders_reuse_between_streams()
    serves_threads(pool)
    refuses_to_allocate_in_a_graph(pool)
    lets_forked_workers_free()
    gc.collect()
    serves_flushes_and_passes_over_other_memory(pool)
    answers_pytorchs_questions(pool)
    with pytest.raises(xmem.InUseError, match="once"):
        xmem.use_in_torch()
    survivors.append(torch.ones(9, device="cuda"))


def at_a_limit() -> None:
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


def too_late() -> None:
    early = torch.ones(9, device="cuda")
    with pytest.raises(xmem.InUseError, match="before anything uses a GPU"):
        xmem.use_in_torch()
    assert (early + early).tolist() == [2] * 9


def print_losses() -> None:
    """The convolutions and products take their workspace from the allocator too."""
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


def print_losses_on_xmem() -> None:
    pool = xmem.use_in_torch()[0]
    print_losses()
    assert pool.peak_live_bytes > MIB


if __name__ == "__main__":
    globals()[sys.argv[1]]()
