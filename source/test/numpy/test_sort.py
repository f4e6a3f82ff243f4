"""Sorting and top-k. Results are compared bit for bit, so ties and signed zeros count."""

import ctypes

import numpy as np
import pytest
from xmem_ctypes import CODES, Array, Device, Tensor, assert_same, make

REAL = [str(dtype) for dtype in CODES if dtype.kind != "c"]
RISING, FALLING = 0, 1


def stable_order(values: Array, axis: int, order: int, nan_first: bool = False) -> Array:
    if order == RISING:
        return np.argsort(values, axis, kind="stable")
    if nan_first:
        return values.shape[axis] - 1 - np.flip(np.argsort(np.flip(values, axis), axis, kind="stable"), axis)
    return np.argsort(-values if values.dtype.kind == "f" else ~values, axis, kind="stable")


def assert_picked(tensor: Tensor, values: Array, indices: Array, axis: int) -> None:
    expected = np.take_along_axis(values, indices, axis)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    bits = f"u{values.itemsize}"
    assert np.array_equal(tensor.numpy().view(bits), expected.view(bits))


def awkward_values(device: Device, shape: tuple[int, ...], dtype: str) -> Array:
    """Half of them come from a few, among which are the ends of the range."""
    values = device.values(shape, dtype)
    few = device.values((12,), dtype)
    if values.dtype.kind == "f":
        few[:7] = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]
    elif values.dtype.kind != "b":
        few[0], few[1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.where(device.rng.integers(2, size=shape), values, device.rng.choice(few, shape))


def check_sort(tensor: Tensor, values: Array, axis: int, order: int) -> None:
    expected = stable_order(values, axis, order)
    assert_same(make("xm_argsort", tensor, axis, order), expected)
    assert_picked(make("xm_sort", tensor, axis, order), values, expected, axis)


def check_top_k(tensor: Tensor, values: Array, axis: int, order: int, *counts: int) -> None:
    whole = stable_order(values, axis, order, nan_first=True)
    for k in counts:
        expected, indices = whole.take(range(k), axis), Tensor()
        assert_picked(make("xm_top_k", tensor, axis, k, order, ctypes.byref(indices)), values, expected, axis)
        assert_same(indices, expected)


@pytest.mark.parametrize("dtype", REAL)
def test_any_axis_of_any_view(device: Device, dtype: str) -> None:
    for case in range(12):
        values = awkward_values(device, device.shape(1 + case % 4, longest=9), dtype)
        axis, order = int(device.rng.integers(-values.ndim, values.ndim)), int(device.rng.integers(2))
        tensor = device.view(values)
        check_sort(tensor, values, axis, order)
        check_top_k(tensor, values, axis, order, int(device.rng.integers(values.shape[axis] + 1)))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "uint32", "float64", "int64"])
def test_rows_around_each_threshold(device: Device, dtype: str) -> None:
    for case, length in enumerate([64, 65, 128, 129, 257, 2048, 2049, 4096, 4097, 9001]):
        values = awkward_values(device, (1 + case % 3, length), dtype)
        tensor = device.tensor(values)
        check_sort(tensor, values, 1, case % 2)
        check_top_k(
            tensor, values, 1, 1 - case % 2, *(k for k in (1, 50, 512, 513, 1024, 1025) if k < length)
        )


def test_every_length_of_a_short_row(device: Device) -> None:
    for length in [*range(1, 70), 511, 513, 1000, 1024, 1025]:
        values = awkward_values(device, (9, length), "float32")
        check_sort(device.tensor(values), values, 1, length % 2)


@pytest.mark.parametrize("shape", [(9000, 3), (1100, 70), (530, 300), (1, 150_001), (5, 20_000)], ids=str)
def test_many_rows_and_long_ones(device: Device, shape: tuple[int, int]) -> None:
    for order, dtype in enumerate(["float32", "int64"]):
        values = awkward_values(device, shape, dtype)
        tensor = device.tensor(values)
        check_sort(tensor, values, 1, order)
        check_top_k(tensor, values, 1, order, 2, min(500, shape[1]))


@pytest.mark.parametrize("order", [RISING, FALLING])
def test_top_k_of_plain_and_of_sorted_rows(device: Device, order: int) -> None:
    row = device.values((50_257,), np.float32)
    values = np.stack([row, np.sort(row), np.sort(row)[::-1], np.zeros_like(row)])
    check_top_k(device.tensor(values), values, 1, order, 50, 1024)


def test_more_than_one_batch_and_a_very_long_row(device: Device) -> None:
    for shape in [(4100, 4097), (1, 4096 * 1024 + 5)]:
        values = device.rng.integers(256, size=shape, dtype=np.uint8)
        indices = make("xm_argsort", device.tensor(values), 1, RISING).numpy()
        assert np.array_equal(indices, np.argsort(values, kind="stable"))
