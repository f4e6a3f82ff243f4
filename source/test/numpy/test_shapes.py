"""Views, joins, gathers and scatters."""

from typing import Any

import numpy as np
import pytest
from xmem_ctypes import CODES, Array, Device, Tensor, assert_close, assert_same, call, make, widen

ONE_OF_EACH_SIZE = ["uint8", "float16", "float32", "float64", "complex128"]


def any_axis(device: Device, rank: int) -> int:
    return int(device.rng.integers(-rank, rank))


def with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return tuple(length if place == axis % len(shape) else own for place, own in enumerate(shape))


def test_select_squeeze_and_unsqueeze(device: Device) -> None:
    for case in range(60):
        tensor, values = device.random(device.shape(case % 5), np.float32, special=True)
        axis = any_axis(device, values.ndim + 1)
        wider = make("xm_unsqueeze", tensor, axis)
        assert_same(wider, np.expand_dims(values, axis))
        assert_same(make("xm_squeeze", wider, axis), values)
        for axis, length in enumerate(values.shape):
            for index in range(-length, length, 2):
                assert_same(make("xm_select", tensor, axis, index), values.take(index, axis))


def test_split(device: Device) -> None:
    for case in range(60):
        shape, count = device.shape(1 + case % 4), 1 + case % 5
        axis = any_axis(device, len(shape))
        lengths = device.rng.integers(4, size=count) if case % 3 else np.full(count, 2)
        tensor, values = device.random(with_length(shape, axis, lengths.sum()), np.float64, special=True)
        parts = (Tensor * count)()
        call("xm_split", tensor, axis, lengths if case % 3 else None, count, parts)
        for part, expected in zip(parts, np.split(values, lengths.cumsum()[:-1], axis), strict=True):
            assert_same(part, expected)


def test_column_major(device: Device) -> None:
    for case in range(30):
        values = device.values(device.shape(case % 5), np.complex64, special=True)
        stored = values.ravel(order="F")
        assert_same(
            make("xm_from_column_major", device.pool, CODES[values.dtype], values.shape, stored), values
        )


def some_views(device: Device, arrays: list[Array]) -> list[Tensor]:
    return [device.view(array) if device.rng.integers(2) else device.tensor(array) for array in arrays]


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_concatenate(device: Device, dtype: str) -> None:
    for case in range(40):
        shape = device.shape(1 + case % 4, longest=8)
        axis = any_axis(device, len(shape))
        lengths = device.rng.integers(5, size=1 + case % 7)
        arrays = [device.values(with_length(shape, axis, n), dtype, special=True) for n in lengths]
        joined = make("xm_concatenate", some_views(device, arrays), len(arrays), axis)
        assert_same(joined, np.concatenate(arrays, axis))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_stack(device: Device, dtype: str) -> None:
    for case in range(40):
        shape = device.shape(case % 4, longest=8)
        axis = any_axis(device, len(shape) + 1)
        arrays = [device.values(shape, dtype, special=True) for _ in range(1 + case % 7)]
        assert_same(make("xm_stack", some_views(device, arrays), len(arrays), axis), np.stack(arrays, axis))


@pytest.mark.parametrize("axis", range(3))
def test_joining_many(device: Device, axis: int) -> None:
    arrays = list(device.values((300, 9, 11, 3), np.float16))
    tensors = [device.tensor(array) for array in arrays]
    assert_same(make("xm_concatenate", tensors, len(arrays), axis), np.concatenate(arrays, axis))
    assert_same(make("xm_stack", tensors, len(arrays), axis + 1), np.stack(arrays, axis + 1))


def random_indices(device: Device, length: int, shape: tuple[int, ...]) -> Array:
    dtype = np.dtype(device.rng.choice(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]))
    if length == 0:
        return np.zeros((*shape, 0), dtype)
    bound = min(length, np.iinfo(dtype).max)
    return np.array(device.rng.integers(-bound if dtype.kind == "i" else 0, bound, shape), dtype)


def check_gather(
    device: Device, dtype: str, shape: tuple[int, ...], axis: int, picks: tuple[int, ...]
) -> None:
    tensor, values = device.random(shape, dtype, special=True)
    indices = random_indices(device, shape[axis], picks)
    assert_same(make("xm_gather", tensor, axis, device.view(indices)), values.take(indices.astype(int), axis))


def check_scatter(
    device: Device, dtype: str, shape: tuple[int, ...], axis: int, picks: tuple[int, ...]
) -> None:
    tensor, values = device.random(shape, dtype)
    indices = random_indices(device, shape[axis], picks)
    picked: Any = (slice(None),) * (axis % len(shape)) + (indices.astype(int),)
    terms_shape = values[picked].shape
    terms, term_values = device.random(terms_shape[device.rng.integers(2) :], dtype, special=True)
    call("xm_scatter_add", tensor, axis, device.view(indices), terms)

    expected = widen(values) if values.dtype.kind in "fc" else values
    np.add.at(expected, picked, np.broadcast_to(term_values, terms_shape).astype(expected.dtype))
    if dtype in ("float64", "complex128"):
        assert_close(tensor, expected, roundings=64)
        return
    assert_same(tensor, expected.astype(np.float32 if dtype == "float16" else dtype).astype(dtype))


@pytest.mark.parametrize("dtype", list(map(str, CODES)))
def test_gather_and_scatter_add(device: Device, dtype: str) -> None:
    for case in range(24):
        shape = device.shape(1 + case % 4)
        check_gather(device, dtype, shape, any_axis(device, len(shape)), device.shape(case % 3))
        check_scatter(device, dtype, shape, any_axis(device, len(shape)), device.shape(case % 3))


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_take_along_axis(device: Device, dtype: str) -> None:
    for case in range(16):
        shape = tuple(max(length, 1) for length in device.shape(1 + case % 4))
        axis = any_axis(device, len(shape))
        tensor, values = device.random(shape, dtype, special=True)
        indices = random_indices(device, shape[axis], with_length(shape, axis, case % 5))
        expected = np.take_along_axis(values, indices.astype(int), axis)
        assert_same(make("xm_take_along_axis", tensor, axis, device.view(indices)), expected)


@pytest.mark.parametrize("count", [255, 256, 257, 513, 5000])
def test_long_lists_of_indices(device: Device, count: int) -> None:
    for shape, axis in [((3,), 0), ((700, 40), 0), ((20, 700), 1), ((3, 90, 5), 1)]:
        check_gather(device, "float32", shape, axis, (count,))
        check_scatter(device, "float32", shape, axis, (count,))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "complex64"])
def test_rows_of_a_table(device: Device, dtype: str) -> None:
    """Rows that are contiguous, at every alignment, with long runs of equal indices."""
    for outer, width, cut in [(1, 1, 0), (1, 8, 0), (2, 48, 0), (1, 48, 1), (1, 50, 2), (1, 1030, 0)]:
        whole = device.values((outer, 9, width), dtype)
        table, values = make("xm_slice", device.tensor(whole), 2, cut, width, 1), whole[..., cut:]
        indices = np.minimum(device.rng.geometric(0.5, 300), 8)
        rows = make("xm_gather", table, 1, device.tensor(indices))
        assert_same(rows, values[:, indices])
        call("xm_scatter_add", table, 1, device.tensor(indices), rows)
        repeats = 1 + np.bincount(indices, minlength=9)[:, None]
        if values.dtype.kind in "fc":
            assert_close(table, widen(values) * repeats, roundings=1)
        else:
            assert_same(table, values * repeats.astype(dtype))
