"""PyTorch on our allocator, for test_allocator.py. A scene is a process: `python torch_scenes.py SCENE`."""

import ctypes
import gc
import importlib
import json
import sys
import tempfile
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
    with pytest.raises(RuntimeError, match="send a host tensor"):
        torch.empty(9, device="cuda").untyped_storage()._share_cuda_()
    free, total = torch.cuda.mem_get_info()
    assert 0 < free < total


def keeps_statistics() -> None:
    def figures(name: str) -> list[int]:
        stats = torch.cuda.memory_stats()
        return [stats[f"{name}.{figure}"] for figure in ("current", "peak", "allocated", "freed")]

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    kept = torch.empty(513, dtype=torch.uint8, device="cuda")
    torch.empty(MIB, device="cuda")
    assert figures("allocation.all") == figures("active.all") == [1, 2, 2, 1]
    assert figures("allocated_bytes.small_pool") == [1024, 1024, 1024, 0]
    assert figures("requested_bytes.small_pool") == [513, 513, 513, 0]
    assert figures("allocated_bytes.large_pool") == [0, 4 * MIB, 4 * MIB, 4 * MIB]
    assert "4097 KiB" in torch.cuda.memory_summary()
    del kept
    torch.cuda.empty_cache()
    now, *others = figures("reserved_bytes.all")
    assert now == 0
    assert others == [torch.cuda.max_memory_reserved()] * 3
    assert others[0] > 4 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert figures("allocation.all") == [0, 0, 2, 2]
    torch.cuda.reset_accumulated_memory_stats()
    assert figures("allocation.all") == figures("reserved_bytes.all") == [0] * 4


def allow(count: int) -> float:
    fraction = count / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(fraction)
    return fraction


def keeps_to_a_fraction(pool: xmem.Pool) -> None:
    assert torch.cuda.get_per_process_memory_fraction() == 1
    assert allow(200 * MIB) == torch.cuda.get_per_process_memory_fraction()
    pieces = [torch.empty(8 * MIB, device="cuda") for _ in range(6)]
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. .*memory_fraction allows"):
        torch.empty(8 * MIB, device="cuda")
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    del pieces[::2]
    pieces.append(torch.empty(24 * MIB, device="cuda"))  # in place of the memory between the others
    assert torch.cuda.max_memory_reserved() <= 200 * MIB
    assert pool.reserved_bytes <= 200 * MIB
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.empty(100 * MIB, device="cuda")
    assert pool.reserved_bytes > 400 * MIB


def basics() -> None:
    pool = xmem.use_in_torch("cuda:0")[0]
    counts_and_aligns(pool)
    honours_record_stream(pool)
    orders_reuse_between_streams()
    serves_threads(pool)
    lets_forked_workers_free()
    gc.collect()
    serves_flushes_and_passes_over_other_memory(pool)
    answers_pytorchs_questions(pool)
    keeps_statistics()
    keeps_to_a_fraction(pool)
    with pytest.raises(xmem.InUseError, match="once"):
        xmem.use_in_torch()
    survivors.append(torch.ones(9, device="cuda"))


def at_a_limit() -> None:
    pool = xmem.use_in_torch(limit=256 * MIB)[0]
    kept = torch.ones(32 * MIB, device="cuda", requires_grad=True)
    assert torch.cuda.mem_get_info()[0] == torch.accelerator.get_memory_info()[0] == 128 * MIB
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


def loading() -> None:
    pool = xmem.use_in_torch(limit=256 * MIB)[0]
    transformers = importlib.import_module("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2)
    saved = transformers.GPT2LMHeadModel(config).eval()
    tokens = torch.arange(8)[None]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        saved.save_pretrained(folder)
        for device_map in "cuda", "auto":
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map=device_map)
            assert {weight.device.type for weight in model.parameters()} == {"cuda"}
            assert torch.cuda.memory_allocated() == pool.live_bytes >= 4 * saved.num_parameters()
            torch.testing.assert_close(
                model(tokens.cuda()).logits.cpu(), saved(tokens).logits, atol=1e-3, rtol=0
            )


def giving_way() -> None:
    hoard: list[torch.Tensor] = []
    asked: list[tuple[int, int]] = []

    @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int, ctypes.c_size_t)
    def give_way(gpu: int, count: int) -> bool:
        asked.append((gpu, count))
        return bool(hoard) and hoard.pop() is not None

    def fill() -> None:
        hoard.clear()
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.cuda.empty_cache()
        hoard.extend(torch.empty(8 * MIB, device="cuda") for _ in range(8))
        allow(torch.cuda.memory_allocated() + 8 * MIB)
        asked.clear()

    row = torch.ones(1, 4096, device="cuda")
    backend = torch.cuda.get_allocator_backend()
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    new_capsule = signature(("PyCapsule_New", ctypes.pythonapi))
    for _ in range(2):
        importlib.import_module("xmem._bridge").allocator().ask_before_failing(
            new_capsule(give_way, b"xmem.give_way", None)
        )
    assert torch.cuda.get_allocator_backend() == backend

    for request in (
        lambda: torch.empty(4096, 4096, device="cuda"),
        lambda: row + row.T,
        lambda: torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(64 * MIB)),
    ):
        fill()
        request()
        assert set(asked) == {(0, 64 * MIB)}
        assert hoard

    asked.clear()
    left = len(hoard)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(256 * MIB, device="cuda")
    assert asked == [(0, 1024 * MIB)] * (left + 1)
    assert (row @ row.T).item() == 4096


def giving_way_on_xmem() -> None:
    xmem.use_in_torch()
    giving_way()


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
