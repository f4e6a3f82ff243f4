"""Flushing between NumPy and CuPy."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import xmem

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(xmem.gpu_count() == 0, reason="there is no GPU")

STALL = 'extern "C" __global__ void stall() { for (long long t = clock64(); clock64() - t < 100000000;); }'


def stall() -> None:
    cupy.RawKernel(STALL, "stall")((1,), (1,), ())


@pytest.fixture(params=["default", "side", "per thread"])
def stream(request: pytest.FixtureRequest) -> Any:
    streams = cupy.cuda.Stream
    return {"default": streams.null, "side": streams(non_blocking=True), "per thread": streams.ptds}[
        request.param
    ]


def test_numpy_and_cupy_become_each_other() -> None:
    matrix = np.arange(12.0).reshape(3, 4)
    sources = [matrix, matrix.T, np.array(True), np.zeros((5, 0), np.int16), np.arange(9)[::-2]]
    tied: Any = xmem.flush(sources, "cuda", keep_ties=True)
    moved: Any = xmem.flush(sources, "cuda")
    assert (tied[0].data.ptr == tied[1].data.ptr, moved[0].data.ptr == moved[1].data.ptr) == (True, False)
    assert moved[1].strides == matrix.T.strides
    assert xmem.flush(moved, "cuda")[0] is moved[0]
    for there, back, source in zip(moved, xmem.flush(moved, "cpu"), sources, strict=True):
        assert (type(there), type(back)) == (cupy.ndarray, np.ndarray)
        np.testing.assert_array_equal(there.get(), source, strict=True)
        np.testing.assert_array_equal(back, source, strict=True)


def test_a_reversed_array_comes_down() -> None:
    assert xmem.flush(cupy.asarray(np.arange(3))[::-1], "cpu").tolist() == [2, 1, 0]


def test_a_source_arrives_with_its_final_values(stream: Any) -> None:
    with stream:
        source, ones = cupy.zeros(1 << 20), cupy.asarray(np.ones(1 << 20))
        stall()
        source.data.copy_from_device_async(ones.data, ones.nbytes, stream)
        assert xmem.flush(source, "cpu").min() == 1


def test_memory_is_not_reused_while_a_stream_reads_it(stream: Any) -> None:
    pool = xmem.Pool("cuda")
    with stream:
        moved, result = xmem.flush(np.ones(1 << 20), pool), cupy.empty(1 << 20)
        stall()
        result.data.copy_from_device_async(moved.data, moved.nbytes, stream)
        del moved
    with cupy.cuda.Stream(non_blocking=True):
        later: Any = xmem.flush(np.full(1 << 20, 2.0), pool)
    stream.synchronize()
    assert (result.get().max(), later.get().min()) == (1, 2)


def test_a_result_outlives_its_stream() -> None:
    pool = xmem.Pool("cuda")
    with cupy.cuda.Stream():
        moved: Any = xmem.flush(np.ones(4), pool)
    assert moved.get().sum() == 4
    del moved
    assert pool.live_blocks == 0


def test_files(tmp_path: Path) -> None:
    xmem.save(cupy.asarray(np.arange(6).reshape(2, 3)).T, tmp_path / "a.npy")
    loaded = xmem.load(tmp_path / "a.npy", "cuda")
    assert type(loaded) is cupy.ndarray
    assert loaded.get().tolist() == np.load(tmp_path / "a.npy").tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_save_in_the_background_has_the_values_of_its_call(stream: Any, tmp_path: Path) -> None:
    with stream:
        array = cupy.zeros(1 << 20)
        stall()
        array.fill(1)
        future = xmem.save(array, tmp_path / "a.npy", wait=False)
    array.fill(2)
    future.result()
    assert np.unique(np.load(tmp_path / "a.npy")).tolist() == [1]


def test_a_prefetched_array_outlasts_the_work_on_the_stream_that_took_it(stream: Any) -> None:
    items = xmem.prefetch((np.full(1 << 16, float(value)) for value in range(6)), xmem.Pool("cuda"))
    results = [cupy.empty(1 << 16) for _ in range(6)]
    for step, result in enumerate(results):
        with stream if step else cupy.cuda.Stream.null as taker:
            moved = next(items)
            stall()
            result.data.copy_from_device_async(moved.data, moved.nbytes, taker)
            del moved
    stream.synchronize()
    assert [set(result.get()) for result in results] == [{value} for value in range(6)]
