"""Operations on sparse operands, against the same operations on their dense forms."""

# ruff: noqa: PLR2004

from typing import Any

import numpy as np
import pytest
from test_sparse import HUGE, sparse_view, thinned
from xmem_ctypes import CODES, Array, Device, Tensor, assert_close, assert_same, axis_set, call, library, make

KEEP_ZERO = (
    "negate square conjugate abs real_part imaginary_part sign sqrt expm1 log1p sin tan erf floor ceil"
)
KEEP_ZERO += " round relu tanh silu gelu gelu_tanh is_nan"
FILL_IN = "logical_not is_finite reciprocal exp rsqrt log cos sigmoid softplus"
UNIONS = ["add", "subtract", "maximum", "minimum", "not_equal", "less", "greater", "logical_or"]
PRODUCTS = ["multiply", "logical_and", "gated_silu"]


def is_sparse(tensor: Tensor) -> bool:
    return bool(library.xm_is_sparse(tensor) & 1)


def stored(tensor: Tensor) -> int:
    return int(library.xm_stored_count(tensor))


def check(device: Device, name: str, *arguments: object, sparse: bool, into: bool = True) -> Tensor:
    """The result, whose values are those that dense operands give, in every form."""
    dense = [make("xm_to_dense", x) if isinstance(x, Tensor) else x for x in arguments]
    expected = make(f"xm_{name}", *dense).numpy()
    result = make(f"xm_{name}", *arguments)
    assert is_sparse(result) == sparse, name
    assert_same(result, expected)
    if into:
        old = thinned(device, (2, *expected.shape)[device.rng.integers(2) :], str(expected.dtype))
        for dst in device.view(old), sparse_view(device, old):
            call(f"xm_{name}_into", dst, *arguments)
            assert_same(dst, np.broadcast_to(expected, old.shape))
    return result


def some_ones(device: Device, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A shape that broadcasts to this one."""
    return tuple(
        1 if device.rng.integers(3) == 0 else n for n in shape[device.rng.integers(len(shape) + 1) :]
    )


def test_functions_of_one_operand(device: Device) -> None:
    for name in KEEP_ZERO.split() + FILL_IN.split():
        values = thinned(device, device.shape(int(device.rng.integers(4))), "float32", special=True)
        x = sparse_view(device, values)
        result = check(device, name, x, sparse=name in KEEP_ZERO.split())
        assert_same(make("xm_reshape", result, (values.size,)), result.numpy().ravel())
        if result.dtype == x.dtype:
            call(f"xm_{name}_into", x, x)
            assert_same(x, result.numpy())


@pytest.mark.parametrize("dtype", ["int16", "float16", "float64"])
def test_numbers_decide_whether_zeros_stay(device: Device, dtype: str) -> None:
    x = sparse_view(device, thinned(device, (5, 3, 4), dtype))
    cases: list[tuple[Any, ...]] = [
        ("maximum", 0, -1),
        ("minimum", 2, 0),
        ("greater", 0, 1),
        ("less", -1, 0),
        ("not_equal", 0),
        ("equal", 1, 2, -1),
    ]
    for name, *keeping in cases + ([("power", 1, 2)] if dtype != "int16" else []):
        for number in -1, 0, 1, 2:
            at_zero = make(f"xm_{name}", *(device.tensor(np.array(n, dtype)) for n in (0, number))).numpy()
            assert number not in keeping or at_zero == 0
            check(device, name, x, device.tensor(np.array(number, dtype)), sparse=bool(at_zero == 0))
    check(device, "less", device.tensor(np.array([1], dtype)), x, sparse=True)
    check(device, "add", x, device.tensor(np.array(0, dtype)), sparse=False)
    check(device, "clip", x, -2.0, 1.0, sparse=True)
    check(device, "clip", x, 1.0, 2.0, sparse=False)
    check(device, "affine", x, 3.0, 0.0, sparse=True)
    check(device, "affine", x, 3.0, 1.0, sparse=False)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_two_sparse_operands(device: Device, dtype: str) -> None:
    for case, name in enumerate(3 * (UNIONS + PRODUCTS[: 2 if dtype == "uint8" else 3])):
        shape = (90, 110) if case % 7 == 0 else device.shape(case % 4)
        a, b = (
            thinned(device, shape if device.rng.integers(3) else some_ones(device, shape), dtype)
            for _ in "ab"
        )
        result = check(device, name, sparse_view(device, a), sparse_view(device, b), sparse=True)
        assert stored(result) == np.count_nonzero(
            (a != 0) | (b != 0) if name in UNIONS else (a != 0) & (b != 0)
        )
    x = sparse_view(device, thinned(device, (7, 7), dtype))
    check(device, "add_scaled", x, make("xm_transpose", x, 0, 1), 2.0, sparse=True)
    check(device, "multiply", x, x, sparse=True)
    check(device, "equal", x, x, sparse=False)


@pytest.mark.parametrize("dtype", ["int32", "float16", "complex64"])
def test_products_and_quotients_with_dense_operands(device: Device, dtype: str) -> None:
    for case in range(16):
        shape = device.shape(case % 4)
        x = sparse_view(device, thinned(device, some_ones(device, shape) if case % 3 == 0 else shape, dtype))
        dense, _ = device.random(some_ones(device, shape) if case % 3 == 1 else shape, dtype)
        check(device, "multiply", *(x, dense)[:: 1 if case % 2 else -1], sparse=True)
        check(device, "floor_divide" if dtype == "int32" else "divide", x, dense, sparse=True)


def test_conditions(device: Device) -> None:
    for case in range(24):
        shape = (3, 2, 5)
        kinds = [case % 2, case // 2 % 3, case // 6 % 3]  # sparse, dense, or the number 0
        arrays = [
            thinned(device, (2, 5) if case > 17 else shape, dtype) for dtype in ("bool", "float32", "float32")
        ]
        condition, a, b = (
            (sparse_view(device, array), device.view(array), device.tensor(np.float32(0)))[kind]
            for array, kind in zip(arrays, kinds, strict=True)
        )
        check(
            device,
            "where",
            condition,
            a,
            b,
            sparse=0 in kinds and kinds[2] != 1 and (kinds[0] == 0 or kinds[1] != 1),
        )
        check(device, "mask", a, condition, 0.0, sparse=0 in kinds[:2])
        check(device, "mask", a, condition, 1.0, sparse=False)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"])
def test_reductions(device: Device, dtype: str) -> None:
    for case in range(14):
        shape = [(3, 5000), (700, 9)][case] if case < 2 else device.shape(case % 4)
        values = thinned(device, shape, dtype, special=case % 3 == 2)
        x = sparse_view(device, -np.abs(values) if case % 5 == 0 and dtype[0] == "f" else values)
        dense = make("xm_to_dense", x)
        axes = [axis for axis in range(len(shape)) if device.rng.integers(2)]
        calls: list[tuple[Any, ...]] = [("sum",), ("mean",)]
        if dtype != "complex64" and all(shape[axis] for axis in axes):
            calls += [("max",), ("min",), ("argmax",), ("argmin",), ("variance", 0.0)]
        if dtype in {"float32", "float64"}:
            calls += [("norm", norm) for norm in (1, 2, 3)]
        for name, *more in calls:
            ours, expected = (make(f"xm_{name}", t, axis_set(axes, case % 2 == 0), *more) for t in (x, dense))
            assert not is_sparse(ours)
            assert ours.dtype == expected.dtype
            if ours.dtype.kind in "fc":
                assert_close(ours, expected.numpy(), 1000 if ours.dtype == np.float64 else 16)
            else:
                assert_same(ours, expected.numpy())


def test_the_whole_has_a_zero_only_if_one_is_not_stored(device: Device) -> None:
    for values in np.array([-2.0, -1]), np.array([-2.0, 0, -1]), np.zeros(2):
        assert_same(make("xm_max", sparse_view(device, values), axis_set([0])), values.max())


def test_reductions_keep_their_range(device: Device) -> None:
    x = sparse_view(
        device, np.array([[1e308, 0, 1e308, -1e308], [0, 3e-200, 4e-200, 0], [1e9 + 1, 1e9, 1e9, 1e9 - 1]])
    )
    rows = axis_set([1])
    np.testing.assert_allclose(make("xm_sum", x, rows).numpy(), [1e308, 7e-200, 4e9])
    np.testing.assert_allclose(make("xm_norm", x, rows, 2).numpy(), [3**0.5 * 1e308, 5e-200, 2e9])
    assert make("xm_variance", x, rows, 0.0).numpy()[2] == 0.5


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_gathering_and_joining(device: Device, dtype: str) -> None:
    for case in range(12):
        shape = device.shape(1 + case % 3)
        axis = int(device.rng.integers(len(shape)))
        arrays = [thinned(device, shape, dtype) for _ in range(3)]
        parts = [sparse_view(device, array) for array in arrays]
        if shape[axis]:
            indices = device.rng.integers(-shape[axis], shape[axis], device.shape(case % 3))
            check(device, "gather", parts[0], axis, device.view(indices), sparse=True, into=False)
        if case % 4 == 0:
            parts[1] = device.view(arrays[1])
        for name, join in ("xm_concatenate", np.concatenate), ("xm_stack", np.stack):
            joined = make(name, parts, 3, axis)
            assert is_sparse(joined) == (case % 4 != 0)
            assert_same(joined, join(arrays, axis))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_dropout_drops_the_same_places(device: Device, dtype: str) -> None:
    for rate in 0.0, 0.3, 1.0:
        check(
            device,
            "dropout",
            sparse_view(device, thinned(device, (9, 4, 7), dtype)),
            rate,
            5,
            sparse=True,
            into=False,
        )


def test_other_operations_take_the_dense_form(device: Device) -> None:
    def both(*shape: int) -> Tensor:
        return sparse_view(device, thinned(device, shape, "float32"))

    x, row, heads = both(4, 4), both(4), both(1, 3, 2, 4)
    labels, definite = sparse_view(device, np.array([0, 3, 0, 1])), sparse_view(device, np.diag([1.0, 2, 3]))
    for name, *arguments in [
        ("softmax", x, 0),
        ("log_softmax", x, 1),
        ("cumsum", x, 0),
        ("standardize", x, 1e-5),
        ("sort", x, 0, 0),
        ("layer_norm", x, row, row, 1e-5),
        ("rms_norm", x, row, 1e-5),
        ("argsort", x, 1, 1),
        ("top_k", x, 0, 2, 0, None),
        ("cross_entropy", x, labels),
        ("linear_cross_entropy", x, x, labels),
        ("one_hot", labels, 4, CODES[x.dtype]),
        ("take_along_axis", row, 0, labels),
        ("attention", heads, heads, heads, 0),
        ("einsum", "ij,j->i", x, row),
        ("rotary", heads, both(3, 2), both(3, 2), 0),
        ("cholesky", definite),
        ("lstsq", definite, definite),
        ("singular_values", x),
    ]:
        check(device, str(name), *arguments, sparse=False, into=False)
    assert_close(make("xm_einsum_many", "ij,jk,k", [x, x, row], 3), x.numpy() @ x.numpy() @ row.numpy())
    assert_close(make("xm_linear", x, x, row), x.numpy() @ x.numpy() + row.numpy())
    assert_close(make("xm_dot", x, row, axis_set([1])), x.numpy() @ row.numpy())


def test_ten_entries_cost_the_same_in_any_shape(device: Device) -> None:
    def entries(tensor: Tensor) -> Array:
        return make("xm_sum", tensor, axis_set([0, 1])).numpy()

    keys, values = device.rng.choice(HUGE * HUGE, 10, replace=False), np.arange(1.0, 11)
    x = make("xm_sparse", device.pool, CODES[values.dtype], (HUGE, HUGE), 10, keys, values)
    turned, two = make("xm_transpose", x, 0, 1), device.tensor(2.0)
    row = make("xm_expand", two, (HUGE,))
    sparse_row = make("xm_sparse", device.pool, CODES[values.dtype], (HUGE,), 1, keys[2:] % HUGE, values)
    assert entries(make("xm_negate", turned)) == -values.sum()
    assert entries(make("xm_power", turned, two)) == (values**2).sum()
    assert entries(make("xm_greater", x, two)) == (values > 2).sum()
    assert entries(make("xm_divide", make("xm_multiply", row, turned), two)) == values.sum()
    assert entries(make("xm_multiply", sparse_row, x)) == values[2]
    assert entries(make("xm_maximum", make("xm_subtract", x, turned), turned)) == 2 * values.sum()
    assert entries(make("xm_sparse_matmul", x, turned)) == (values**2).sum()
    assert entries(make("xm_gather", x, 0, device.tensor(keys[3:5] // HUGE))) == values[3:5].sum()
    assert entries(make("xm_concatenate", [x, turned], 2, 1)) == 2 * values.sum()
    assert make("xm_argmax", x, axis_set([0, 1])).numpy() == keys[-1]
    assert_close(make("xm_norm", turned, axis_set([0, 1]), 2), np.linalg.norm(values))
    assert_close(make("xm_dot", x, x, axis_set([0, 1])), values @ values)
