"""Element-wise operations, casts and fills."""

from collections.abc import Callable, Iterator

import numpy as np
import pytest
from scipy import special
from xmem_ctypes import CODES, Array, Device, Status, Tensor, XmemError, assert_same, call, make, widen

ALL, REAL, INEXACT, FLOATS = "biufc", "biuf", "fc", "f"


def gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


def same_name(kinds: str, inputs: int, names: str) -> dict[str, tuple[str, int, Callable[..., Array]]]:
    return {name: (kinds, inputs, getattr(np, name)) for name in names.split()}


# For each: the kinds of dtype that it takes, its tensors, and its definition.
OPERATIONS: dict[str, tuple[str, int, Callable[..., Array]]] = {
    **same_name(ALL, 2, "add subtract multiply equal not_equal logical_and logical_or"),
    **same_name(ALL, 1, "square abs conjugate logical_not"),
    **same_name(REAL, 2, "floor_divide remainder maximum minimum less less_equal greater greater_equal"),
    **same_name(REAL, 1, "sign"),
    **same_name(INEXACT, 2, "divide"),
    **same_name(INEXACT, 1, "reciprocal exp"),
    **same_name(FLOATS, 2, "power"),
    **same_name(FLOATS, 1, "sqrt expm1 log log1p sin cos tan tanh floor ceil round"),
    "negate": (ALL, 1, np.negative),
    "real_part": (ALL, 1, np.real),
    "imaginary_part": (ALL, 1, np.imag),
    "is_nan": (INEXACT, 1, np.isnan),
    "is_finite": (INEXACT, 1, np.isfinite),
    "rsqrt": (FLOATS, 1, lambda x: 1 / np.sqrt(x)),
    "erf": (FLOATS, 1, special.erf),
    "relu": (FLOATS, 1, lambda x: np.maximum(x, 0)),
    "sigmoid": (FLOATS, 1, special.expit),
    "silu": (FLOATS, 1, lambda x: x * special.expit(x)),
    "gated_silu": (FLOATS, 2, lambda gate, x: gate * special.expit(gate) * x),
    "softplus": (FLOATS, 1, lambda x: np.logaddexp(x, 0)),
    "gelu": (FLOATS, 1, lambda x: x * special.ndtr(x)),
    "gelu_tanh": (FLOATS, 1, gelu_tanh),
}

# The same for those that also take numbers, which are given.
WITH_NUMBERS: dict[str, tuple[str, int, Callable[..., Array], tuple[float, ...]]] = {
    "leaky_relu": (FLOATS, 1, lambda x: np.where(x < 0, x / 4, x), (0.25,)),
    "scale": ("iufc", 1, lambda x: 3 * x, (3.0,)),
    "affine": ("iufc", 1, lambda x: 2 * x + 5, (2.0, 5.0)),
    "add_scaled": ("iufc", 2, lambda a, b: a + 2 * b, (2.0,)),
    "clip": (REAL, 1, lambda x: np.clip(x, 1, 90), (1.0, 90.0)),
}


def operand(device: Device, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """With zeros, ties and repeats among the values. NumPy's complex infinities follow no one rule."""
    values = device.values(shape, dtype, special=dtype.kind == "f")
    small = device.rng.integers(-5, 6, shape) / (2 if dtype.kind in INEXACT else 1)
    small = small.astype(np.int64) if dtype.kind in "biu" else small + 0.25 * (dtype.kind == "c")
    return np.where(device.rng.integers(3, size=shape) == 0, np.asarray(small).astype(dtype), values)


def broadcast_source(device: Device, shape: tuple[int, ...]) -> tuple[int, ...]:
    kept = shape[device.rng.integers(len(shape) + 1) :]
    return tuple(length if device.rng.integers(4) else 1 for length in kept)


def cases(device: Device, dtypes: list[np.dtype[np.generic]]) -> Iterator[tuple[list[Tensor], list[Array]]]:
    """Random views that broadcast, and row-major tensors that a GPU can take in packs."""
    shape = device.shape(int(device.rng.integers(5)))
    for lay_out, shapes in [
        (device.view, [broadcast_source(device, shape), shape, broadcast_source(device, shape)]),
        (
            device.tensor,
            [(5, 12), *map(tuple, device.rng.permutation([(5, 1), (1, 12), (5, 12)])[:2].tolist())],
        ),
    ]:
        values = [operand(device, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=False)]
        yield list(map(lay_out, values)), values


def assert_matches(tensor: Tensor, expected: Array, dtype: np.dtype[np.generic]) -> None:
    """`dtype` is the inputs'. The reference is wider than that for floats and booleans."""
    actual = tensor.numpy()
    assert actual.shape == expected.shape
    if expected.dtype == bool or dtype.kind not in INEXACT:
        assert_same(tensor, expected.astype(bool if expected.dtype == bool else dtype))
        return
    assert actual.dtype == (dtype if expected.dtype.kind == "c" else np.zeros(0, dtype).real.dtype)
    epsilon = float(np.finfo(actual.dtype).eps) * (1 if dtype == np.float16 else 6)
    np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol=epsilon, atol=epsilon)


@pytest.mark.parametrize("name", [*OPERATIONS, *WITH_NUMBERS])
def test_operation(device: Device, name: str) -> None:
    kinds, inputs, definition, numbers = WITH_NUMBERS.get(name) or (*OPERATIONS[name], ())
    for dtype in CODES:
        if dtype.kind not in kinds:
            with pytest.raises(XmemError, match=f"xm_{name}") as failure:
                make(f"xm_{name}", *[device.tensor(np.zeros(1, dtype))] * inputs, *numbers)
            assert failure.value.status == (
                Status.ARGUMENT if dtype.kind == "b" and "i" in kinds else Status.UNSUPPORTED
            )
            continue
        for tensors, values in cases(device, [dtype] * inputs):
            wide = [
                widen(x) if dtype.kind in INEXACT else x.astype(np.int8) if dtype.kind == "b" else x
                for x in values
            ]
            with np.errstate(all="ignore"):
                expected = np.asarray(definition(*wide))
            result = make(f"xm_{name}", *tensors, *numbers)
            assert_matches(result, expected, dtype)
            dst, _ = device.random(expected.shape, result.dtype)
            call(f"xm_{name}_into", dst, *tensors, *numbers)
            assert_matches(dst, expected, dtype)


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_where_and_mask(device: Device, dtype: np.dtype[np.generic]) -> None:
    for tensors, (keep, a, b) in cases(device, [np.dtype(bool), dtype, dtype]):
        assert_same(make("xm_where", *tensors), np.where(keep, a, b))
        assert_same(make("xm_mask", tensors[1], tensors[0], 1.0), np.where(keep, a, np.ones((), dtype)))


def cast(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """NumPy's, but where C leaves a float's way to an integer undefined."""
    if values.dtype.kind == "c" and dtype.kind not in "bc":
        values = values.real
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    limits = np.iinfo(dtype.name)
    whole = [min(max(int(x), limits.min), limits.max) for x in np.nan_to_num(widen(values)).flat]
    return np.array(whole, dtype).reshape(values.shape)


@pytest.mark.parametrize("source", CODES, ids=str)
def test_cast(device: Device, source: np.dtype[np.generic]) -> None:
    limits = [
        sign * (2.0**bits + step)
        for bits in (7, 8, 15, 16, 31, 32, 63, 64)
        for step in (-1, -0.5, 0)
        for sign in (1, -1)
    ]
    edges = np.array([*limits, 1 + 2**-11 + 2**-40, 65519.999999, 2**-25 + 2**-70, 1e300])
    for dtype, code in CODES.items():
        for (tensor,), (values,) in cases(device, [source]):
            assert_same(make("xm_cast", tensor, code), cast(values, dtype))
        values = cast(edges, source)
        dst, _ = device.random(values.shape, dtype)
        call("xm_cast_into", dst, device.tensor(values))
        assert_same(dst, cast(values, dtype))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex64", "complex128"])
def test_large_layouts(device: Device, dtype: str) -> None:
    for a_shape, b_shape in [
        ((2**20 + 7,), (2**20 + 7,)),
        ((301, 777), (777,)),
        ((7, 30, 512), (7, 1, 512)),
        ((40000, 3), (3,)),
        ((9, 9000, 2), (9, 9000, 1)),
        ((2, 1) * 8, (1, 2) * 8),
    ]:
        a, b = device.values(a_shape, dtype), device.values(b_shape, dtype)
        assert_same(make("xm_add", device.tensor(a), device.tensor(b)), a + b)
    a, b = device.values((300, 300), dtype), device.values((300, 300), dtype)
    turned = [make("xm_transpose", device.tensor(x), 0, 1) for x in (a, b)]
    assert_same(make("xm_subtract", device.tensor(a), turned[1]), a - b.T)
    assert_same(make("xm_subtract", *turned), a.T - b.T)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex128"])
def test_sums_with_sparse_terms(device: Device, dtype: str) -> None:
    for case in range(24):
        shape = device.shape(2)
        shapes = [shape, broadcast_source(device, shape)][:: 1 if case % 2 else -1]
        values = [
            np.asarray(operand(device, shape, np.dtype(dtype)).real.round()).astype(dtype) for shape in shapes
        ]
        terms = [
            make("xm_to_sparse", device.view(x)) if device.rng.integers(3) else device.view(x) for x in values
        ]
        a, b = (x.astype(np.int8) if dtype == "bool" else x for x in values)
        assert_same(make("xm_add", *terms), (a + b).astype(dtype))
        assert_same(make("xm_subtract", *terms), (a - b).astype(dtype))
        dst, _ = device.random(shape, dtype)
        call("xm_add_scaled_into", dst, *terms, 1.0 if dtype == "bool" else 2.0)
        assert_same(dst, (a + 2 * b).astype(dtype))


def test_overlapping_views_are_read_as_they_were(device: Device) -> None:
    for _ in range(40):
        values = device.values((8, 8), np.int32)
        whole = device.tensor(values)
        views = []
        for _ in range(3):
            start, turned = int(device.rng.integers(2)), int(device.rng.integers(2))
            tensor = make("xm_slice", make("xm_slice", whole, 0, start, start + 7, 1), 1, 0, 7, 1)
            array = values[start : start + 7, :7]
            views.append((make("xm_transpose", tensor, 0, turned), array.T if turned else array))
        (dst, target), (a, a_values), (b, b_values) = views
        call("xm_subtract_into", dst, a, b)
        target[...] = a_values - b_values
        assert_same(whole, values)


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_fills(device: Device, dtype: np.dtype[np.generic]) -> None:
    for rank in range(4):
        shape = device.shape(rank)
        assert_same(make("xm_full", device.pool, CODES[dtype], shape, 1.0), np.ones(shape, dtype))
        view, _ = device.random(shape, dtype)
        call("xm_fill", view, 0.0)
        assert_same(view, np.zeros(shape, dtype))
        labels = device.rng.integers(7, size=shape).astype(np.int16)
        assert_same(make("xm_one_hot", device.view(labels), 7, CODES[dtype]), np.eye(7, dtype=dtype)[labels])
    ranges = [(0.0, 2.0, 1.0), (3.0, 3.0, 1.0), (1.0, 0.0, 1.0)]
    ranges += [(100.0, 1.5, -7.0)] * (dtype.kind != "b") + [(-1.0, 70.0, 0.1)] * (dtype.kind in INEXACT)
    for start, stop, step in ranges:
        expected = start + np.arange(len(np.arange(start, stop, step))) * step
        assert_same(make("xm_range", device.pool, CODES[dtype], start, stop, step), expected.astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_dropout(device: Device, dtype: str) -> None:
    values = np.abs(device.values((333, 301), dtype)) + 1
    dropped = make("xm_dropout", device.tensor(values), 0.75, 5).numpy()
    kept = dropped != 0
    assert np.array_equal(dropped[kept], 4 * values[kept])
    assert abs(kept.mean() - 0.25) < 0.01  # noqa: PLR2004
    assert abs(np.corrcoef(kept.flat[1:], kept.flat[:-1])[0, 1]) < 0.02  # noqa: PLR2004
    assert_same(make("xm_dropout", device.view(values), 0.75, 5), dropped)
    assert not np.array_equal(make("xm_dropout", device.tensor(values), 0.75, 6).numpy(), dropped)
    assert_same(make("xm_dropout", device.view(values), 0.0, 5), values)
    assert_same(make("xm_dropout", device.view(values), 1.0, 5), np.zeros_like(values))
