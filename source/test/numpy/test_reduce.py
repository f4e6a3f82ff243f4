"""Reductions, softmax, layer norm and cross-entropy."""

from collections.abc import Callable, Sequence

import numpy as np
import pytest
from numpy.typing import DTypeLike
from xmem_ctypes import (
    CODES,
    Array,
    Device,
    Tensor,
    XmemError,
    assert_close,
    assert_same,
    axis_set,
    call,
    make,
    widen,
)

FLOATS = [np.float16, np.float32, np.float64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_summed(tensor: Tensor, expected: Array) -> None:
    """For f64 the reference's own running sums are no more exact than ours."""
    assert_close(tensor, expected, {"e": 1, "f": 16, "F": 16, "d": 512, "D": 512}[tensor.dtype.char])


def find_place(find: Callable[..., Array], values: Array, axes: Sequence[int], keep: bool) -> Array:
    """NumPy's argmax and argmin take one axis, so several are joined."""
    reduced = sorted(axis % values.ndim for axis in axes)
    last = np.moveaxis(values, reduced, range(values.ndim - len(reduced), values.ndim))
    kept = last.shape[: values.ndim - len(reduced)]
    places = find(last.reshape(*kept, int(np.prod(last.shape[len(kept) :]))), axis=-1)
    return np.expand_dims(places, reduced) if keep else places


def check_reductions(x: Tensor, values: Array, axes: tuple[int, ...], keep: bool = False) -> None:
    chosen, wide = axis_set(axes, keep), widen(values)
    total, mean = make("xm_sum", x, chosen), make("xm_mean", x, chosen)
    if values.dtype.kind in "biu":
        assert_same(total, values.sum(axes, keepdims=keep))
    else:
        assert total.dtype == values.dtype
        assert_summed(total, wide.sum(axes, keepdims=keep))
    assert mean.dtype == values.mean().dtype
    assert_summed(mean, wide.mean(axes, keepdims=keep))
    if values.dtype.kind == "c":
        return
    for correction in (0, 1):
        exact = wide.var(axes, np.longdouble, ddof=correction, keepdims=keep)
        variance = make("xm_variance", x, chosen, float(correction))
        assert_summed(variance, exact.astype(np.float64))
    for name in ("max", "min"):
        if any(values.shape[axis] == 0 for axis in axes):
            for function in (f"xm_{name}", f"xm_arg{name}"):
                with pytest.raises(XmemError, match="empty axis"):
                    make(function, x, chosen)
            continue
        assert_same(make(f"xm_{name}", x, chosen), getattr(values, name)(axes, keepdims=keep))
        assert_same(
            make(f"xm_arg{name}", x, chosen), find_place(getattr(np, f"arg{name}"), values, axes, keep)
        )


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_running_sums(device: Device, dtype: DTypeLike) -> None:
    for shape in [(9000,), (300, 9), *(device.shape(rank) for rank in range(1, 6))]:
        x, values = device.random(shape, dtype)
        axis = int(device.rng.integers(-len(shape), len(shape)))
        if values.dtype.kind in "biu":
            assert_same(make("xm_cumsum", x, axis), values.cumsum(axis))
        else:
            assert_summed(make("xm_cumsum", x, axis), widen(values).cumsum(axis))


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_reductions_of_random_views(device: Device, dtype: DTypeLike) -> None:
    for trial in range(16):
        rank, special = trial % 8, trial % 3 == 0 and np.dtype(dtype).kind == "f"
        x, values = device.random(device.shape(rank, 2 + 20 // (rank + 1)), dtype, special)
        axes = tuple(
            axis - rank * int(device.rng.integers(2)) for axis in range(rank) if device.rng.integers(2)
        )
        check_reductions(x, values, axes, keep=bool(device.rng.integers(2)))


# Between them they take every kernel through one stage and through several, with teams of every kind.
LAYOUTS = [
    ((300_001,), (0,)),
    ((3, 70_001), (1,)),
    ((37, 1024), (1,)),
    ((130, 257), (1,)),
    ((999, 24), (1,)),
    ((7001, 2), (1,)),
    ((3001, 7), (1,)),
    ((501, 45), (1,)),
    ((1500, 136), (0,)),
    ((1100, 131), (0,)),
    ((40_000, 3), (0,)),
    ((2, 5000), (0,)),
    ((9, 70, 24), (1,)),
    ((20, 5, 300), (0, 2)),
    ((300, 5, 20), (0, 2)),
]


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32])
def test_reductions_of_large_layouts(device: Device, dtype: DTypeLike) -> None:
    """Rounded values tie often."""
    for shape, axes in LAYOUTS:
        values = (np.round(device.rng.standard_normal(shape) * 2) * 3).astype(dtype)
        if values.dtype.kind == "f" and values.ndim > 1:
            values.flat[device.rng.integers(values.size, size=3)] = [np.nan, np.nan, -np.inf]
        check_reductions(device.tensor(values), values, axes)


@pytest.mark.parametrize("dtype", FLOATS)
def test_reductions_of_rows_off_alignment_and_strided(device: Device, dtype: DTypeLike) -> None:
    values = device.values((40, 600), dtype)
    for start, stop, step in [(1, 600, 1), (3, 6, 1), (8, 520, 1), (0, 600, 2)]:
        x = make("xm_slice", device.tensor(values), 1, start, stop, step)
        for axes in [(0,), (1,), (0, 1)]:
            check_reductions(x, values[:, start:stop:step], axes)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint64])
def test_the_first_of_the_worst_values_is_found(device: Device, dtype: type) -> None:
    bounds = (-np.inf, np.inf) if dtype == np.float32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for name, worst in zip(["max", "min"], bounds, strict=True):
        x = device.tensor(np.full((300, 700), worst, dtype))
        for axes, shape in [((0,), (700,)), ((1,), (300,)), ((0, 1), ())]:
            assert_same(make(f"xm_arg{name}", x, axis_set(axes)), np.zeros(shape, np.int64))
            assert_same(make(f"xm_{name}", x, axis_set(axes)), np.full(shape, worst, dtype))


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 1e6), (np.float64, 1e14)])
def test_a_large_mean_or_an_outlier_costs_no_accuracy(device: Device, dtype: DTypeLike, mean: float) -> None:
    values = (device.rng.standard_normal((300, 1001)) + mean).astype(dtype)
    centred = widen(values) - mean
    outlying = centred.astype(dtype)
    outlying[0, 0] = 3000
    for axes in [(0,), (1,), (0, 1)]:
        assert_close(make("xm_variance", device.tensor(values), axis_set(axes), 0.0), centred.var(axes))
        assert_close(
            make("xm_variance", device.tensor(outlying), axis_set(axes), 0.0), widen(outlying).var(axes), 512
        )
    assert_close(make("xm_standardize", device.tensor(values), 0.0), standardize(centred, 0))


def test_long_sums_keep_their_small_terms(device: Device) -> None:
    values = device.rng.random((1 << 20, 4), np.float32)
    x = device.tensor(values)
    for axes in [(0,), (0, 1)]:
        assert_close(make("xm_sum", x, axis_set(axes)), values.sum(axes, np.float64), roundings=2)


def log_softmax(values: Array, axis: int) -> Array:
    deficits = values - values.max(axis, keepdims=True, initial=-np.inf)
    result: Array = deficits - np.log(np.exp(deficits).sum(axis, keepdims=True))
    return result


def standardize(values: Array, epsilon: float) -> Array:
    result: Array = (values - values.mean(-1, keepdims=True)) / np.sqrt(
        values.var(-1, keepdims=True) + epsilon
    )
    return result


def assert_each_close(tensor: Tensor, expected: Array) -> None:
    """Relative to each value, as probabilities are small."""
    info = np.finfo(tensor.dtype)
    roundings = {"e": 2, "f": 64, "d": 512}[tensor.dtype.char]
    np.testing.assert_allclose(
        widen(tensor.numpy()), expected, roundings * float(info.eps), float(info.smallest_subnormal)
    )


def check_softmax(x: Tensor, values: Array, axis: int) -> None:
    expected = log_softmax(widen(values), axis)
    assert_summed(make("xm_log_softmax", x, axis), expected)
    assert_each_close(make("xm_softmax", x, axis), np.exp(expected))


def check_last_axis(device: Device, x: Tensor, values: Array, place: Callable[[Array], Tensor]) -> None:
    weight, bias = device.values((2, values.shape[-1]), values.dtype)
    standardized = standardize(widen(values), 0.01)
    assert_summed(make("xm_standardize", x, 0.01), standardized)
    assert_summed(make("xm_layer_norm", x, place(weight), place(bias), 0.01), standardized * weight + bias)
    if values.shape[-1] == 0:
        return
    labels = device.rng.integers(values.shape[-1], size=values.shape[:-1])
    gradient = device.values(labels.shape, values.dtype)
    logs = log_softmax(widen(values), -1)
    assert_summed(
        make("xm_cross_entropy", x, place(labels)), -np.take_along_axis(logs, labels[..., None], -1)[..., 0]
    )
    excess = np.exp(logs) - (np.arange(values.shape[-1]) == labels[..., None])
    tape = make("xm_tape_begin", [x], 1)
    weighted = make("xm_multiply", make("xm_cross_entropy", x, place(labels)), place(gradient))
    gradients = (Tensor * 1)()
    call("xm_backward", tape, make("xm_sum_to", weighted, ()), gradients)
    slopes = gradients[0]
    assert_summed(slopes, excess * gradient[..., None])
    if (np.exp(logs) < 1 / 2).all():  # or the label's slope may cancel
        assert_each_close(slopes, excess * gradient[..., None])


@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_of_random_views(device: Device, dtype: DTypeLike) -> None:
    for trial in range(28):
        rank = trial % 7 + 1
        x, values = device.random(device.shape(rank, 2 + 20 // rank), dtype, special=trial % 3 == 0)
        check_softmax(x, values, int(device.rng.integers(-rank, rank)))
        check_last_axis(device, x, values, device.view)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_of_every_width(device: Device, dtype: DTypeLike) -> None:
    """From a thread's row to a cluster's, and one that no GPU can hold."""
    for width in [
        1,
        3,
        8,
        32,
        33,
        100,
        768,
        1001,
        4096,
        12_000,
        50_257,
        2_000_000 // np.dtype(dtype).itemsize,
    ]:
        values = device.values((min(110_000 // width + 1, 300), width), dtype)
        check_softmax(device.tensor(values), values, -1)
        check_last_axis(device, device.tensor(values), values, device.tensor)
    padded = device.values((9, 1000), dtype)
    x = make("xm_slice", device.tensor(padded), 1, 1, 990, 1)
    check_softmax(x, padded[:, 1:990], -1)
    check_last_axis(device, x, padded[:, 1:990], device.tensor)
    for width in [2700, 3900]:  # around the shared memory that a block has unasked
        spaced = device.values((2, 2 * width), dtype)
        x = make("xm_slice", device.tensor(spaced), 1, 0, 2 * width, 2)
        check_last_axis(device, x, spaced[:, ::2], device.tensor)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_along_other_axes(device: Device, dtype: DTypeLike) -> None:
    for shape in [(3, 5, 700), (2, 300, 70), (1, 3000, 40), (5, 1000, 3), (1, 70_000, 8)]:
        values = device.values(shape, dtype)
        values[0, ::2, 0] = -np.inf
        check_softmax(device.tensor(values), values, 1)
