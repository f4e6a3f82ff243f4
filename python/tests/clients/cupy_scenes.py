"""CuPy on our allocator, for test_allocator.py. A scene is a process: `python cupy_scenes.py SCENE`."""

import sys

import cupy
import pytest

import xmem

MIB = 1 << 20
SLOW = 200_000_000  # cycles: a tenth of a second, in which the host gets far ahead

survivors: list[object] = []  # these die with the interpreter


def counts_and_aligns(pool: xmem.Pool) -> None:
    arrays = [cupy.empty(size, "uint8") for size in (0, 1, 513, 0, 40 * MIB)]
    assert [array.data.ptr % 512 for array in arrays] == [0] * 5
    assert (pool.live_blocks, pool.live_bytes) == (3, 40 * MIB + 3 * 512)
    del arrays
    pool.trim()
    assert pool.reserved_bytes == 0


def survives_its_limit() -> None:
    cycle: list[object] = [cupy.empty(200 * MIB, "uint8")]
    cycle.append(cycle)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 268,435,456"):
        cupy.empty(100 * MIB, "uint8")
    del cycle
    assert cupy.ones(100 * MIB, "uint8")[-1] == 1


def follows_the_current_stream(pool: xmem.Pool) -> None:
    """The stream's last reference goes before the array's."""
    spin = cupy.RawKernel(
        f'extern "C" __global__ void spin() {{ for (auto end = clock64() + {SLOW}; clock64() < end;); }}',
        "spin",
    )
    copy = cupy.zeros(MIB, "uint8")
    pool.trim()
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


def refuses_to_allocate_in_a_graph(pool: xmem.Pool) -> None:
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


def basics() -> None:
    early = cupy.ones(9)
    pool = xmem.use_in_cupy(limit=256 * MIB)[0]
    counts_and_aligns(pool)
    survives_its_limit()
    follows_the_current_stream(pool)
    refuses_to_allocate_in_a_graph(pool)
    assert (early + early).tolist() == [2] * 9
    with cupy.cuda.Stream():
        survivors.append(cupy.ones(9))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
