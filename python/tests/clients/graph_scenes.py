"""CUDA graphs on our allocator, for test_allocator.py: `python graph_scenes.py SCENE`."""

import copy
import gc
import sys
from collections.abc import Callable

import pytest
import torch
from torch._inductor import config, cudagraph_trees

import xmem

MIB = 1 << 20
SLOW = 200_000_000  # cycles: a tenth of a second, in which the host gets far ahead


def floats(mebibytes: int, value: float) -> torch.Tensor:
    return torch.full((mebibytes * MIB // 4,), value, dtype=torch.float32, device="cuda")


def is_all(tensor: torch.Tensor, value: float) -> bool:
    return bool(tensor.min() == value) and bool(tensor.max() == value)


def assert_nothing_is_left(pool: xmem.Pool) -> None:
    torch._C._cuda_clearCublasWorkspaces()
    gc.collect()
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), pool.live_bytes, pool.reserved_bytes) == (0, 0, 0)


def keeps_a_graphs_temporaries_from_others(pool: xmem.Pool) -> None:
    source = floats(16, 1)
    torch.cuda.reset_peak_memory_stats()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source + 1) * 2
    assert torch.cuda.memory_allocated() // MIB == 32
    assert torch.cuda.max_memory_allocated() // MIB == 48
    assert torch.cuda.memory_reserved() == pool.reserved_bytes >= pool.live_bytes >= 48 * MIB
    torch.cuda.empty_cache()
    others = [floats(16, 7) for _ in range(4)]
    for value in 2, 3:
        source.fill_(value)
        graph.replay()
        assert is_all(result, 2 * value + 2)
    assert all(is_all(other, 7) for other in others)


def shares_a_pool_between_graphs(pool: xmem.Pool) -> None:
    source = floats(16, 1)
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        middle = (source + 1) * 2
    live_bytes = pool.live_bytes
    with torch.cuda.graph(second, pool=first.pool()):
        result = middle + 1
    assert pool.live_bytes == live_bytes
    first.replay()
    del first
    torch.cuda.empty_cache()
    second.replay()
    del second
    torch.cuda.empty_cache()
    assert is_all(result, 5)


def allocates_after_frees_on_the_captured_stream(_: xmem.Pool) -> None:
    """Nothing has waited for the stream, or emptied the cache, as torch.cuda.graph would."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    shared = floats(32, 0)
    shared.record_stream(side)
    with torch.cuda.stream(side):
        source, dropped = floats(16, 1), floats(32, 0)
        floats(32, 0)
        graph.capture_begin()
        del dropped, shared
        results = [source + value for value in range(8)]
        graph.capture_end()
        graph.replay()
        assert all(is_all(result, value + 1) for value, result in enumerate(results))


def honours_record_stream_in_a_capture(_: xmem.Pool) -> None:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source = floats(16, 1)
        address = source.data_ptr()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = source + 1
        source.record_stream(side)
        del source
        assert floats(16, 7).data_ptr() != address
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert is_all(result, 2)


def waits_for_a_replay_before_reuse(_: xmem.Pool) -> None:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.cuda._sleep(SLOW)
        floats(16, 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.replay()
    del graph
    torch.cuda.empty_cache()
    others = [floats(16, 7) for _ in range(4)]
    torch.cuda.synchronize()
    assert all(is_all(other, 7) for other in others)


def serves_a_mem_pool(pool: xmem.Pool) -> None:
    private = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        inside = floats(16, 1)
    outside = floats(16, 2)
    assert [segment["address"] for segment in private.snapshot()] == [inside.data_ptr()]
    assert torch.cuda.memory_allocated() == pool.live_bytes == 32 * MIB
    assert is_all(inside + outside, 3)
    del inside


def assert_trains_alike(
    model: torch.nn.Module, plain: torch.nn.Module, run: Callable[..., torch.Tensor]
) -> None:
    for step in range(5):
        batch = torch.randn(8, 64, device="cuda")
        for forward, module in (run, model), (plain, plain):
            module.zero_grad()
            forward(batch).square().mean().backward()
            with torch.no_grad():
                for weight in module.parameters():
                    weight.sub_(0.1 * weight.grad)
        torch.testing.assert_close(
            model.state_dict(), plain.state_dict(), msg=f"the weights differ in step {step}"
        )


def twin_models() -> tuple[torch.nn.Module, torch.nn.Module]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 8)).cuda()
    return model, copy.deepcopy(model)


def captures_on_autograds_thread(_: xmem.Pool) -> None:
    model, plain = twin_models()
    graphed = torch.cuda.make_graphed_callables(model, (torch.randn(8, 64, device="cuda"),))
    assert_trains_alike(model, plain, graphed)


def captured() -> None:
    pool = xmem.use_in_torch()[0]
    for check in (
        keeps_a_graphs_temporaries_from_others,
        shares_a_pool_between_graphs,
        allocates_after_frees_on_the_captured_stream,
        honours_record_stream_in_a_capture,
        waits_for_a_replay_before_reuse,
        serves_a_mem_pool,
    ):
        print(check.__name__, file=sys.stderr)
        check(pool)
        assert_nothing_is_left(pool)
    captures_on_autograds_thread(pool)


def captured_at_a_limit() -> None:
    pool = xmem.use_in_torch(limit=256 * MIB)[0]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = floats(160, 1)
        with pytest.raises(torch.OutOfMemoryError, match=f"a limit of {256 * MIB}"):
            floats(100, 2)
    graph.replay()
    assert is_all(result, 1)
    del result
    with pytest.raises(torch.OutOfMemoryError):  # the graph still writes there
        floats(100, 2)
    del graph
    assert is_all(floats(200, 3), 3)

    pieces = [floats(32, value) for value in range(7)]
    del pieces[::2]
    with torch.cuda.stream(torch.cuda.Stream()):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        result = floats(140, 9)  # in pages that lay between the others
        graph.capture_end()
    graph.replay()
    assert all(map(is_all, [*pieces, result], [1, 3, 5, 9]))
    assert pool.peak_reserved_bytes <= 256 * MIB


def branches(source: torch.Tensor, rises: bool) -> torch.Tensor:
    """Two graphs follow one, so recording the second takes the pool back to a checkpoint."""
    kept, dropped = source + 1, source + 2
    torch._dynamo.graph_break()
    del dropped
    return kept * 2 if rises else kept * -2


def compiled() -> None:
    pool = xmem.use_in_torch(limit=512 * MIB)[0]
    config.compile_threads = 1
    config.triton.fast_path_cudagraph_asserts = True

    run = torch.compile(branches, mode="reduce-overhead")
    for value, rises in enumerate([True] * 3 + [False] * 3 + [True, False]):
        torch.compiler.cudagraph_mark_step_begin()
        assert is_all(run(floats(4, value), rises), (value + 1) * (2 if rises else -2))
    assert cudagraph_trees.get_container(0).tree_manager.debug_checkpointing_counter > 0

    model, plain = twin_models()
    assert_trains_alike(model, plain, torch.compile(model, mode="reduce-overhead"))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    segments = torch.cuda.memory_snapshot()
    assert pool.live_bytes >= sum(segment["total_size"] for segment in segments) > 0


if __name__ == "__main__":
    globals()[sys.argv[1]]()
