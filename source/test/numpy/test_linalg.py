"""Batched linear algebra against NumPy and SciPy."""

from collections.abc import Iterator
from ctypes import byref
from typing import Any

import numpy as np
import pytest
import scipy.linalg
from xmem_ctypes import (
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

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])

Real = type[np.floating[Any]]

NORMS = {1: 1, 2: 2, 3: np.inf}  # XNorm, and NumPy's order


def sizes(device: Device) -> Iterator[tuple[tuple[int, ...], int, int, int]]:
    """A batch and three dimensions: empty ones, large ones and random ones."""
    yield from [((0,), 3, 2, 1), ((2,), 0, 3, 2), ((2,), 3, 0, 2), ((2,), 3, 2, 0), ((), 0, 0, 0)]
    yield from [((), 150, 90, 70), ((2,), 65, 100, 1), ((20,), 64, 16, 40), ((6,), 40, 40, 3)]
    for _ in range(40):
        m, n, k = device.shape(3, 12)
        yield device.shape(int(device.rng.integers(4)), 3), m, n, k


def part_of(device: Device, batch: tuple[int, ...]) -> tuple[int, ...]:
    """A batch that broadcasts to this one."""
    kept = batch[device.rng.integers(len(batch) + 1) :] if device.rng.integers(2) else batch
    return tuple(length if device.rng.integers(4) else 1 for length in kept)


def turned(matrices: Array) -> Array:
    return np.swapaxes(matrices, -1, -2)


def conditioned(device: Device, shape: tuple[int, ...], dtype: Real, ranks: Array | None = None) -> Array:
    """Matrices whose singular values lie between 1 and 2, or are zero past their ranks."""
    u, s, vt = np.linalg.svd(device.values(shape, np.float64), full_matrices=False)
    s = device.rng.uniform(1, 2, s.shape)
    if ranks is not None:
        s *= np.arange(s.shape[-1]) < ranks[..., None]
    return np.asarray(u * s[..., None, :] @ vt, dtype)


def assert_near(values: Array, expected: Array, dtype: Real) -> None:
    tolerance = 500 * float(np.finfo(dtype).eps) * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(values, np.broadcast_to(expected, values.shape), rtol=0, atol=tolerance)


def test_gemm(device: Device, dtype: Real) -> None:
    for batch, m, n, k in sizes(device):
        a, a_values = device.random((*part_of(device, batch), m, k), dtype)
        b, b_values = device.random((*part_of(device, batch), k, n), dtype)
        c, c_values = device.random((*batch, m, n), dtype)
        alpha, beta = map(float, device.rng.choice([0, 1, -0.5, 3], 2))
        call("xm_gemm", c, a, b, alpha, beta)
        assert_close(c, alpha * (widen(a_values) @ widen(b_values)) + beta * widen(c_values), 64)


def test_gemm_does_not_read_what_is_scaled_by_zero(device: Device, dtype: Real) -> None:
    nans, ones = np.full((2, 3, 3), np.nan, dtype), np.ones((2, 3, 3), dtype)
    c = device.view(nans)
    call("xm_gemm", c, device.view(ones), device.view(ones), 1.0, 0.0)
    call("xm_gemm", c, device.view(nans), device.view(nans), 0.0, 2.0)
    assert_same(c, 6 * ones)


def test_cholesky_and_its_solve(device: Device, dtype: Real) -> None:
    for batch, n, _, k in sizes(device):
        root = conditioned(device, (*part_of(device, batch), n, n), np.float64)
        a = np.asarray(root @ turned(root), dtype)
        unread = np.triu(np.full((n, n), np.nan, dtype), 1)
        factor = make("xm_cholesky", device.view(a + unread))
        assert_close(factor, np.linalg.cholesky(widen(a)), 64)
        assert not np.triu(factor.numpy(), 1).any()

        b, b_values = device.random((*part_of(device, batch), n, k), dtype)
        expected = np.linalg.inv(widen(a)) @ widen(b_values)
        assert_close(make("xm_cholesky_solve", factor, b), expected, 200)
        given = factor.numpy() + unread
        for view in device.view(given), make("xm_transpose", device.tensor(turned(given)), -1, -2):
            assert_close(make("xm_cholesky_solve", view, b), expected, 200)
            column, values = device.random((n,), dtype)
            assert_close(make("xm_cholesky_solve", view, column), np.linalg.inv(widen(a)) @ values, 200)
            assert_same(view, given)


@pytest.mark.parametrize(
    ("count", "n"), [(1500, 7), (1100, 17), (3, 104), (3, 105), (2, 152), (1, 153), (3, 160)]
)
def test_cholesky_on_both_sides_of_a_gpus_shared_memory(
    device: Device, dtype: Real, count: int, n: int
) -> None:
    root = device.values((count, n, 2 * n), np.float64)
    a = np.asarray(root @ turned(root) + np.eye(n), dtype)
    assert_close(make("xm_cholesky", device.tensor(a)), np.linalg.cholesky(widen(a)), 64)
    for place, fault in ((n - 1, n - 1), -1), ((0, 0), 0), ((n - 1, 0), np.inf), ((n // 2, 1), np.nan):
        faulty = a.copy()
        faulty[count // 2][place] = fault
        with pytest.raises(XmemError, match=f"matrix {count // 2} of"):
            make("xm_cholesky", device.tensor(faulty))


def test_lstsq(device: Device, dtype: Real) -> None:
    for batch, m, n, k in sizes(device):
        a = conditioned(device, (*part_of(device, batch), m, n), dtype)
        for shape in (*part_of(device, batch), m, k), (m,):
            b, b_values = device.random(shape, dtype)
            assert_close(make("xm_lstsq", device.view(a), b), np.linalg.pinv(widen(a)) @ widen(b_values), 200)


def test_qr(device: Device, dtype: Real) -> None:
    for batch, m, n, _ in sizes(device):
        a = conditioned(device, (*batch, m, n), dtype, device.rng.integers(0, 2 * min(m, n) + 1, batch))
        q, r = Tensor(), Tensor()
        call("xm_qr", device.view(a), byref(q), byref(r))
        assert (q.shape, r.shape) == ((*batch, m, min(m, n)), (*batch, min(m, n), n))
        assert not np.tril(r.numpy(), -1).any()
        assert_near(widen(q.numpy()) @ r.numpy(), a, dtype)
        assert_near(turned(q.numpy()) @ widen(q.numpy()), np.eye(min(m, n)), dtype)


def test_svd(device: Device, dtype: Real) -> None:
    for batch, m, n, _ in sizes(device):
        a, a_values = device.random((*batch, m, n), dtype)
        u, s, vt = Tensor(), Tensor(), Tensor()
        call("xm_svd", a, byref(u), byref(s), byref(vt))
        expected = np.linalg.svd(widen(a_values), compute_uv=False)
        assert_close(s, expected, 200)
        assert_close(make("xm_singular_values", a), expected, 200)
        assert (u.shape, vt.shape) == ((*batch, m, min(m, n)), (*batch, min(m, n), n))
        assert_near(widen(u.numpy()) * s.numpy()[..., None, :] @ vt.numpy(), a_values, dtype)
        for columns in u.numpy(), turned(vt.numpy()):
            assert_near(turned(columns) @ widen(columns), np.eye(min(m, n)), dtype)


def test_ranks_and_null_spaces(device: Device, dtype: Real) -> None:
    for batch, m, n, _ in sizes(device):
        ranks = np.asarray(device.rng.integers(0, min(m, n) + 1, batch))
        a = conditioned(device, (*batch, m, n), dtype, ranks)
        assert_same(make("xm_matrix_rank", device.view(a), 0.0), ranks)
        counted = Tensor()
        bases = widen(make("xm_null_space", device.view(a), 0.0, byref(counted)).numpy())
        assert_same(counted, ranks)
        assert bases.shape == (*batch, n, n)
        for index in np.ndindex(batch):
            assert not bases[index][:, : ranks[index]].any()
            basis = scipy.linalg.null_space(widen(a[index]), 1e-3) if m * n else np.eye(n)
            assert_near(bases[index] @ bases[index].T, basis @ basis.T, dtype)


def test_matrices_whose_squares_are_out_of_range(device: Device, dtype: Real) -> None:
    scales = np.array([np.finfo(dtype).max ** 0.8, 1, np.finfo(dtype).tiny ** 0.8], dtype)[:, None, None]
    for m, n in (8, 6), (6, 8), (7, 7), (80, 60):
        plain, b = conditioned(device, (3, m, n), dtype), device.values((3, m, 2), dtype)
        a = device.view(plain * scales)
        assert_close(make("xm_lstsq", a, device.view(b * scales)), np.linalg.pinv(widen(plain)) @ b, 200)
        values = make("xm_singular_values", a).numpy() / scales[:, 0]
        assert_near(values, np.linalg.svd(widen(plain), compute_uv=False), dtype)
        q, r = Tensor(), Tensor()
        call("xm_qr", a, byref(q), byref(r))
        assert_near(widen(q.numpy()) @ (r.numpy() / scales), plain, dtype)


def test_columns_that_shrink_far(device: Device, dtype: Real) -> None:
    repeated, graded = device.values((2, 30, 40, 25), dtype)
    repeated[..., :20] = 1
    graded *= np.geomspace(np.finfo(dtype).tiny ** 0.8, 1, 25)
    for a in repeated, graded, graded[0]:
        q, r, s = Tensor(), Tensor(), Tensor()
        call("xm_qr", device.view(a), byref(q), byref(r))
        assert_near(widen(q.numpy()) @ r.numpy(), a, dtype)
        assert_near(turned(q.numpy()) @ widen(q.numpy()), np.eye(25), dtype)
        call("xm_svd", device.view(a), byref(q), byref(s), byref(r))
        assert_near(turned(q.numpy()) @ widen(q.numpy()), np.eye(25), dtype)


def test_a_tolerance_is_relative(device: Device, dtype: Real) -> None:
    a = device.tensor(np.diag([1e-3, 1e3, 1]).astype(dtype))
    assert [make("xm_matrix_rank", a, tolerance).numpy() for tolerance in (1e-7, 1e-4, 0.1)] == [3, 2, 1]


def test_dots_and_norms(device: Device, dtype: Real) -> None:
    tails = [(2049,), (3, 12_000), (300,), *(device.shape(int(device.rng.integers(4))) for _ in range(60))]
    for tail in tails:
        batch, axes = device.shape(int(device.rng.integers(3)), 3), tuple(range(-len(tail), 0))
        a, a_values = device.random((*batch, *tail), dtype, special=device.rng.integers(4) == 0)
        b, b_values = device.random((*part_of(device, batch), *tail), dtype)
        assert_close(make("xm_dot", a, b, axis_set(axes)), np.sum(widen(a_values) * b_values, axes), 1000)
        vectors = widen(a_values).reshape(*batch, int(np.prod(tail)))
        for norm, order in NORMS.items():
            expected = np.linalg.norm(vectors, order, -1) if vectors.size else np.zeros(batch)
            assert_close(make("xm_norm", a, axis_set(axes), norm), expected, 100)


def test_dots_and_norms_over_any_axes(device: Device, dtype: Real) -> None:
    for _ in range(80):
        shape = device.shape(int(device.rng.integers(5)))
        axes = tuple(axis for axis in range(len(shape)) if device.rng.integers(2))
        keep = bool(device.rng.integers(2))
        a, a_values = device.random(shape, dtype)
        b, b_values = device.random(part_of(device, shape), dtype)
        chosen = axis_set(axes, keep=keep)
        products = np.sum(widen(a_values) * b_values, axes, keepdims=keep)
        assert_close(make("xm_dot", a, b, chosen), products, 1000)
        assert_close(make("xm_dot", b, a, chosen), products, 1000)
        assert_close(make("xm_norm", a, chosen, 1), np.sum(abs(widen(a_values)), axes, keepdims=keep), 100)


def test_dots_and_norms_of_aligned_vectors(device: Device, dtype: Real) -> None:
    for shape in (700, 4), (300, 24), (9, 1000), (3, 2**14), (2, 2**16 + 4):
        a, b = device.values(shape, dtype), device.values(shape, dtype)
        assert_close(
            make("xm_dot", device.tensor(a), device.tensor(b), axis_set([1])), np.sum(widen(a) * b, -1), 100
        )
        for norm, order in NORMS.items():
            assert_close(
                make("xm_norm", device.tensor(a), axis_set([1]), norm),
                np.linalg.norm(widen(a), order, -1),
                100,
            )


def test_squares_stay_in_range(device: Device, dtype: Real) -> None:
    limits = np.finfo(dtype)
    sizes = np.array([limits.max / 512, 1, limits.tiny], dtype)
    for root in 2, 64, 256:
        norms = make("xm_norm", device.tensor(np.repeat(sizes[:, None], root**2, 1)), axis_set([1]), 2)
        assert norms.numpy() / sizes == pytest.approx(root)
