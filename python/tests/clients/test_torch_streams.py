"""Flushed and loaded tensors beside PyTorch's streams and its GPU allocator."""

import gc
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import xmem

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and xmem.gpu_count()), reason="there is no GPU"
)


@pytest.fixture(params=["default", "side"])
def stream(request: pytest.FixtureRequest) -> Any:
    return torch.cuda.Stream() if request.param == "side" else torch.cuda.default_stream()


def stall() -> None:
    """Holds up the current stream for some 50 ms."""
    torch.cuda._sleep(100_000_000)


def test_sources_arrive_with_their_final_values(stream: Any) -> None:
    with torch.cuda.stream(stream):
        on_gpu, pinned = torch.zeros(1 << 20, device="cuda"), torch.zeros(1 << 20).pin_memory()
        stall()
        assert xmem.flush(on_gpu.fill_(1), "cpu").min() == 1
        stall()
        assert xmem.flush(pinned.copy_(on_gpu, non_blocking=True), "cuda").min() == 1


@pytest.mark.parametrize("handed_over", [False, True])
def test_memory_is_not_reused_while_a_stream_reads_it(stream: Any, handed_over: bool) -> None:
    pool, ones, twos = xmem.Pool("cuda"), torch.ones(1 << 20), torch.full((1 << 20,), 2.0)
    with torch.cuda.stream(stream):
        moved = xmem.flush(ones, pool)
    with torch.cuda.stream(torch.cuda.Stream() if handed_over else stream):
        result = torch.empty_like(moved)
        stall()
        result.copy_(moved)
        del moved
        assert handed_over or not stream.query()
    with torch.cuda.stream(torch.cuda.Stream()):
        later = xmem.flush(twos, pool)
    torch.cuda.synchronize()
    assert (result.max(), later.min()) == (1, 2)


def prefetch(place: Any, *, recorded: bool) -> list[float]:
    """The usual prefetcher: a batch is moved on one stream, read on another, and dropped on the first."""
    side, reader, sums = torch.cuda.Stream(), torch.cuda.Stream(), []
    with torch.cuda.stream(side):
        for value in range(20):
            batch = xmem.flush(torch.full((1 << 16,), float(value)), place)
            with torch.cuda.stream(reader):
                stall()
                sums.append(batch.max())
            if recorded:
                batch.record_stream(reader)
            del batch
    torch.cuda.synchronize()
    return [total.item() for total in sums]


@pytest.mark.parametrize("named", [False, True])
def test_record_stream_protects_a_result(named: bool) -> None:
    place = xmem.Pool("cuda") if named else "cuda"
    assert prefetch(place, recorded=True) == list(range(20))
    assert prefetch(place, recorded=False) != list(range(20))  # so the check can fail


@pytest.mark.parametrize("upward", [True, False])
def test_a_pinned_result_outlasts_a_copy_that_does_not_block(stream: Any, upward: bool) -> None:
    pool, on_gpu = xmem.Pool(kind="pinned"), torch.full((1 << 20,), 3.0, device="cuda")
    pinned = xmem.flush(torch.ones(1 << 20), pool)
    assert pinned.is_pinned()
    with torch.cuda.stream(stream):
        stall()
        arrived = pinned.to("cuda", non_blocking=True) if upward else None
        assert upward or pinned.copy_(on_gpu, non_blocking=True) is pinned
        assert not stream.query()
    del pinned
    later = xmem.flush(torch.full((1 << 20,), 2.0), pool)
    torch.cuda.synchronize()
    assert later.tolist() == [2] * (1 << 20)
    assert arrived is None or arrived.max() == 1


def test_results_on_a_gpu_are_pytorchs_own(tmp_path: Path) -> None:
    whole = torch.ones(1 << 10)
    tensors = {"a": torch.ones(1 << 16), "b": whole, "c": whole[1:]}
    xmem.save(tensors, tmp_path / "model.safetensors")
    before = torch.cuda.memory_allocated()
    for call in (
        lambda: xmem.flush(tensors, "cuda", keep_ties=True),
        lambda: xmem.load(tmp_path / "model.safetensors", "cuda"),
    ):
        moved = call()
        assert torch.cuda.memory_allocated() - before == 4 * ((1 << 16) + (1 << 10))
        del moved["a"]
        assert torch.cuda.memory_allocated() - before == 4 * (1 << 10)
        assert moved["c"].resize_(1 << 12)[:2].tolist() == moved["b"][:2].tolist() == [1, 1]
        del moved
        assert torch.cuda.memory_allocated() == before


def test_a_save_in_the_background_has_the_values_of_its_call(stream: Any, tmp_path: Path) -> None:
    path, other = tmp_path / "run.safetensors", torch.cuda.Stream()
    with torch.cuda.stream(stream):
        large, small = torch.zeros(2048, 2048, device="cuda"), torch.zeros(9, device="cuda")
        state = {"large": large, "tied": large, "turned": large.T, "column": large[:, 3], "small": small}
        for value in 1, 2:
            stall()
            large.fill_(value), small.fill_(value)
            torch.cuda.reset_peak_memory_stats()
            future = xmem.save(state, path, wait=False)
            assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
            with torch.cuda.stream(other):
                large.fill_(-1), small.fill_(-1)
            future.result()
            other.synchronize()
            back = xmem.load(path)
            assert {name: x.unique().tolist() for name, x in back.items()} == {
                name: [value] for name in state
            }
            assert back["tied"].data_ptr() == back["large"].data_ptr()
    xmem.trim_saves()


def test_the_exit_waits_for_a_save_from_the_gpu(tmp_path: Path) -> None:
    program = """if True:
        import sys, torch, xmem
        xmem.save({"a": torch.ones(1)}, sys.argv[1], wait=False)
        xmem.save({"a": torch.ones(1 << 24, device="cuda")}, sys.argv[1], wait=False)
    """
    path = tmp_path / "run.safetensors"
    ended = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    assert xmem.load(path)["a"].sum() == 1 << 24


def test_running_out_of_pytorchs_memory_is_its_error(tmp_path: Path) -> None:
    path, large = tmp_path / "model.safetensors", {"small": torch.ones(2), "large": torch.ones(1 << 26)}
    xmem.save(large, path)
    gc.collect()
    torch.cuda.empty_cache()
    before, total = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (1 << 27)) / total)
    try:
        for call in lambda: xmem.flush(large, "cuda"), lambda: xmem.load(path, "cuda"):
            with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. ") as caught:
                call()
            assert isinstance(caught.value, xmem.OutOfMemoryError)
            assert torch.cuda.memory_allocated() == before
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_dlpack_keeps_the_order_of_streams(stream: Any) -> None:
    with torch.cuda.stream(stream):
        source = torch.zeros(1 << 20, device="cuda")
        assert source.min() == 0
        stall()
        tensor = xmem.from_dlpack(source.fill_(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(tensor).min() == 1


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_flush_during_a_capture_is_refused(non_blocking: bool) -> None:
    source, counter = torch.ones(4), torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        with pytest.raises(xmem.UnsupportedError, match="captured"):
            xmem.flush(source, "cuda", non_blocking=non_blocking)
    graph.replay()
    assert (counter.item(), xmem.flush(source, "cuda").sum()) == (1, 4)


# ---- without blocking ----


@pytest.mark.parametrize("pinned", [False, True])
def test_a_flush_that_does_not_block_passes_queued_work(stream: Any, pinned: bool) -> None:
    def make(value: float) -> list[Any]:
        return [torch.full((size,), value, pin_memory=pinned) for size in (3, 1000, 1 << 21)]

    with torch.cuda.stream(stream):
        warm = [xmem.flush(make(0.0), "cuda", non_blocking=True), make(0.0), make(0.0)]
        del warm
        torch.cuda.synchronize()
        torch.cuda._sleep(1_000_000_000)
        moved = xmem.flush(make(1.0), "cuda", non_blocking=True)
        assert not stream.query()
        successors = make(2.0)  # in the sources' memory, if that is free
        assert torch.cat(moved).unique().tolist() == [1]
        del successors


@pytest.mark.parametrize("named", [False, True])
def test_a_flush_that_does_not_block_keeps_the_streams_order(stream: Any, named: bool) -> None:
    place = xmem.Pool("cuda") if named else "cuda"
    with torch.cuda.stream(stream):
        on_gpu, pinned = torch.zeros(1 << 16, device="cuda"), torch.zeros(1 << 16).pin_memory()
        weight = torch.ones(1 << 16, requires_grad=True)
        for value, keep_ties in (1, False), (2, True):
            stall()
            pinned.copy_(on_gpu.fill_(value), non_blocking=True)
            sources = [pinned, pinned[1:], on_gpu, weight * value]
            moved = xmem.flush(sources, place, non_blocking=True, keep_ties=keep_ties)
            assert torch.cat(moved).detach().unique().tolist() == [value]
            moved[-1].sum().backward()
        assert weight.grad.unique().tolist() == [3]
        stall()
        assert xmem.flush(on_gpu.fill_(4), "cpu", non_blocking=True).unique().tolist() == [4]


@pytest.mark.parametrize("named", [False, True])
def test_a_result_that_did_not_block_outlasts_the_work_on_its_stream(stream: Any, named: bool) -> None:
    place, copies = xmem.Pool("cuda") if named else "cuda", []
    with torch.cuda.stream(stream):
        source = torch.empty(1 << 16)
        for value in range(4):
            stall()
            copies.append(xmem.flush(source.fill_(value), place, non_blocking=True).clone())
        assert [x.unique().item() for x in copies] == [0, 1, 2, 3]
