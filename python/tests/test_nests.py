"""xmem.flush and pools, with NumPy's arrays. Without a GPU, a pool on the host stands for the other side."""

import gc
from collections import OrderedDict, UserDict, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pytest

import xmem

needs_gpu = pytest.mark.skipif(xmem.gpu_count() == 0, reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def pool(request: pytest.FixtureRequest) -> xmem.Pool:
    return xmem.Pool(request.param)


def there_and_back(data: Any, pool: xmem.Pool, *, keep_ties: bool = False) -> Any:
    there = xmem.flush(data, pool, framework="xmem", keep_ties=keep_ties)
    return xmem.flush(there, "cpu", framework="numpy", keep_ties=keep_ties)


class Pair(NamedTuple):
    left: Any
    right: Any


def test_a_nest_keeps_its_types_and_its_other_leaves(pool: xmem.Pool) -> None:
    array, names = np.arange(3), np.array(["a", "b"])
    nest = OrderedDict(
        pair=Pair(array, "text"),
        default=defaultdict(list, {1: [array, None, (2.5, names)]}),
        user=UserDict(a=array),
        empty=[[], (), {}],
    )
    moved: Any = xmem.flush(nest, pool, framework="xmem", keep_ties=True)
    assert [type(value) for value in (moved, *moved.values())] == [
        OrderedDict,
        Pair,
        defaultdict,
        UserDict,
        list,
    ]
    assert moved["pair"].left is moved["default"][1][0] is moved["user"]["a"]
    assert (moved["pair"].left.device, moved["pair"].right) == (pool.device, "text")
    assert moved["default"][1][2][1] is names
    assert (moved["default"][7], moved["empty"]) == ([], [[], (), {}])
    before: Any = nest
    assert before["pair"].left is before["default"][1][0] is before["user"]["a"] is array


class Aliased(dict[str, Any]):
    def __init__(self, **items: Any) -> None:
        super().__init__(items)
        self.__dict__ = self


class Mirrored(dict[str, Any]):
    def __init__(self, **items: Any) -> None:
        super().__init__(items)
        vars(self).update(items)


@pytest.mark.parametrize("kind", [Aliased, Mirrored])
def test_attributes_that_stand_for_items_follow_them(kind: Any) -> None:
    array = np.ones(2)
    nest = kind(x=array)
    moved = xmem.flush(nest, xmem.Pool())
    assert moved.x is moved["x"] is not array
    assert nest.x is nest["x"] is array
    moved["y"] = 1
    assert hasattr(moved, "y") == (kind is Aliased)


def test_arrays_that_would_be_passed_over_are_refused() -> None:
    for data in iter([np.ones(1)]), {"a": np.ones(1)}.values():
        with pytest.raises(TypeError, match="give a list"):
            xmem.flush(data, xmem.Pool())


def test_a_broadcast_array_gets_rows_of_its_own_unless_it_is_tied() -> None:
    row = np.arange(3)
    sources = [np.broadcast_to(row, (2, 3)), row[None]]
    repeated, _ = xmem.flush(sources, xmem.Pool())
    repeated[0, 0] = 7
    assert (repeated.tolist(), repeated.flags.c_contiguous) == ([[7, 1, 2], [0, 1, 2]], True)
    repeated, lifted = xmem.flush(sources, xmem.Pool(), keep_ties=True)
    lifted[0, 0] = 7
    assert (repeated.tolist(), repeated.flags.writeable) == ([[7, 1, 2]] * 2, False)


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdFD", ">i4"])
def test_dtypes(pool: xmem.Pool, dtype: str) -> None:
    source = np.arange(6).astype(dtype)
    result = there_and_back(source, pool)
    assert result.dtype == source.dtype.newbyteorder("=")
    assert result.tolist() == source.tolist()


def random_view(rng: np.random.Generator, base: Any) -> Any:
    cuts = [slice(rng.integers(n), n - rng.integers(n // 2), rng.integers(1, 4)) for n in base.shape]
    return base[tuple(cuts)].transpose(rng.permutation(base.ndim))


@pytest.mark.parametrize("seed", range(20))
def test_random_views_keep_their_values_and_share_what_they_shared(pool: xmem.Pool, seed: int) -> None:
    rng = np.random.default_rng(seed)
    bases = [rng.integers(100, size=(7, 8, 6), dtype=np.int64) for _ in range(2)]
    sources = [random_view(rng, bases[rng.integers(2)].view(rng.choice([*"BHIQ"]))) for _ in range(8)]
    results = there_and_back(sources, pool, keep_ties=True)
    for written in range(len(sources)):
        for result, source in zip(results, sources, strict=True):
            np.testing.assert_array_equal(result, source, strict=True)
            assert result.flags.aligned
            assert not np.shares_memory(result, source)
        sources[written] += 1
        results[written] += 1


@pytest.mark.parametrize("seed", range(20))
def test_random_views_arrive_as_numpys_own_copies_would(pool: xmem.Pool, seed: int) -> None:
    rng = np.random.default_rng(seed)
    base = rng.integers(100, size=(7, 8, 6), dtype=np.int64)
    sources = [base, base, base.T, base[::-1].T, *(random_view(rng, base.view(code)) for code in "BHIQ")]
    results = there_and_back(sources, pool)
    for place, (result, source) in enumerate(zip(results, sources, strict=True)):
        np.testing.assert_array_equal(result, source, strict=True)
        assert result.squeeze().strides == source.copy("K").squeeze().strides
        assert not any(np.may_share_memory(result, other) for other in [base, *results[:place]])


def test_awkward_arrays_arrive_as_writable_copies(pool: xmem.Pool) -> None:
    records = np.array([(1, 2), (3, 4)], dtype="u1,i4")
    read_only, unaligned = (
        np.frombuffer(b"abcd", np.uint8),
        np.frombuffer(bytes(range(17)), np.int64, offset=1),
    )
    sources = [np.array(3.0), np.zeros((5, 0)), np.arange(9)[::-2], records["f1"], read_only, unaligned]
    for result, source in zip(there_and_back(sources, pool), sources, strict=True):
        np.testing.assert_array_equal(result, source, strict=True)
        assert result.flags.writeable


def test_gaps_take_no_room(pool: xmem.Pool) -> None:
    table = np.arange(1 << 16).reshape(32, -1)
    sources = [table[:, 5], table[:, 5:7]]
    moved = xmem.flush(sources, pool, framework="xmem")
    assert pool.live_bytes == 3 * 256
    for result, source in zip(xmem.flush(moved, "cpu", framework="numpy"), sources, strict=True):
        np.testing.assert_array_equal(result, source)


def test_a_list_moves_as_one_block_in_one_transfer(pool: xmem.Pool) -> None:
    direction: Any = "host_to_host" if pool.device == "cpu" else "host_to_gpu"
    before = xmem.traffic(direction)
    moved: Any = xmem.flush([np.ones(n, np.uint8) for n in (1, 300, 7)], pool, framework="xmem")
    assert xmem.traffic(direction) == (before.bytes + 308, before.transfers + 1)
    assert [tensor._array.address - moved[0]._array.address for tensor in moved] == [0, 256, 768]
    del moved[1]
    assert (pool.live_bytes, pool.live_blocks, pool.peak_live_bytes) == (512, 2, 1024)
    moved.clear()
    pool.trim()
    assert pool.reserved_bytes == 0 < pool.peak_reserved_bytes


def test_what_is_there_already_stays_unless_a_pool_is_given() -> None:
    array = np.ones(3)
    assert xmem.flush([array], "cpu")[0] is array
    assert not np.shares_memory(xmem.flush(array, xmem.default_pool()), array)


def test_a_result_outlives_its_pool_object_and_its_source(pool: xmem.Pool) -> None:
    moved = xmem.flush(np.arange(1 << 16), xmem.Pool(pool.device), framework="xmem")
    gc.collect()
    assert xmem.flush(moved, "cpu", framework="numpy")[-1] == (1 << 16) - 1


def test_a_full_pool_is_a_memory_error_that_leaves_nothing_behind(pool: xmem.Pool) -> None:
    small = xmem.Pool(pool.device, limit=2 << 20)
    sources = [np.ones(1 << 20, np.uint8) for _ in range(3)]
    with pytest.raises(MemoryError, match="limit") as caught:
        xmem.flush([*sources, sources[0][1:]], small)
    assert isinstance(caught.value, xmem.OutOfMemoryError)
    assert small.live_bytes == 0
    assert there_and_back(sources[0], small).sum() == 1 << 20


@pytest.mark.parametrize(
    ("array", "cause"), [(np.zeros(2, "M8[s]"), "datetime64"), (np.ones(2).view(np.ma.MaskedArray), "mask")]
)
def test_arrays_that_cannot_travel_are_refused(array: Any, cause: str) -> None:
    with pytest.raises(TypeError, match=cause):
        xmem.flush([array], xmem.Pool())


@pytest.mark.parametrize("device", ["gpu", "cuda:-1", "cuda:x", "", None, True, -1])
def test_a_bad_device_is_a_value_error(device: Any) -> None:
    with pytest.raises(ValueError, match="is no device"):
        xmem.flush([], device)


def test_a_missing_gpu_is_a_device_error() -> None:
    with pytest.raises(xmem.DeviceError, match="no device 99"):
        xmem.flush([np.ones(1)], "cuda:99")


@pytest.mark.parametrize("options", [{"kind": "fast"}, {"limit": -1}, {"limit": 1 << 70}, {"step": 24}])
def test_bad_options_of_a_pool_are_named(options: dict[str, Any]) -> None:
    with pytest.raises(xmem.ArgumentError, match=next(iter(options))):
        xmem.Pool(**options)


def test_a_debug_pool_finds_an_overrun() -> None:
    pool = xmem.Pool(debug=True)
    array = xmem.flush(np.zeros(256, np.uint8), pool)
    pool.check()
    np.lib.stride_tricks.as_strided(array, (257,))[256] ^= 1
    with pytest.raises(xmem.ArgumentError, match="block"):
        pool.check()
