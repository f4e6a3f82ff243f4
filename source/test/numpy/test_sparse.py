"""Sparse tensors, against scipy.sparse."""

from typing import Any

import numpy as np
import pytest
from scipy import sparse
from xmem_ctypes import (
    CODES,
    Array,
    Csr,
    Device,
    Tensor,
    XmemError,
    assert_close,
    assert_same,
    call,
    library,
    make,
    widen,
)

HUGE = 1 << 30


def thinned(device: Device, shape: tuple[int, ...], dtype: str, special: bool = False) -> Array:
    values = device.values(shape, dtype, special)
    return np.where(device.rng.random(shape) < device.rng.random(), values, np.zeros_like(values))


def sparse_view(device: Device, values: Array) -> Tensor:
    """Stored with its axes in a random order."""
    order = device.rng.permutation(values.ndim)
    stored = make("xm_to_sparse", device.tensor(values.transpose(order)))
    return make("xm_permute", stored, values.ndim, np.argsort(order).astype(np.intc))


def random_coo(device: Device, shape: tuple[int, int], count: int, inner: Array | None = None) -> Any:  # noqa: ANN401
    """`inner` holds the columns to choose from."""
    rows = device.rng.integers(shape[0], size=count)
    columns = device.rng.integers(shape[1], size=count) if inner is None else device.rng.choice(inner, count)
    return sparse.coo_array((device.values((count,), np.float64), (rows, columns)), shape)


def from_coo(device: Device, coo: Any) -> Tensor:  # noqa: ANN401
    keys = coo.row.astype(np.int64) * coo.shape[1] + coo.col
    return make("xm_sparse", device.pool, CODES[coo.dtype], coo.shape, len(keys), keys, coo.data)


def to_csr(matrix: Tensor) -> list[Tensor]:
    parts = (Tensor * 3)()
    call("xm_to_csr", matrix, parts)
    return list(parts)


def get(tensor: Tensor, *index: int) -> Array:
    value = np.empty((), tensor.dtype)
    call("xm_get_element", tensor, len(index), np.array(index, np.int64), value, value.nbytes)
    return value


def put(tensor: Tensor, value: object, *index: int) -> None:
    array = np.array(value, tensor.dtype)
    call("xm_set_element", tensor, len(index), np.array(index, np.int64), array, array.nbytes)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_products(device: Device, dtype: str) -> None:
    for case in range(18):
        m, k, n = device.shape(3, longest=70)
        a = thinned(device, [(m, k), (2, 1, m, k), (k,)][case % 3], dtype)
        b = thinned(device, [(k, n), (3, k, n), (k,)][case // 3 % 3], dtype)
        expected = widen(a) @ widen(b)
        assert_close(make("xm_matmul", sparse_view(device, a), sparse_view(device, b)), expected)
        assert_close(make("xm_matmul", sparse_view(device, a), device.view(b)), expected)
        assert_close(make("xm_matmul", device.view(a), sparse_view(device, b)), expected)


def test_a_product_over_a_huge_axis(device: Device) -> None:
    inner = np.unique(device.rng.integers(1 << 50, size=300))
    a, b = random_coo(device, (90, 1 << 50), 6000, inner), random_coo(device, (70, 1 << 50), 5000, inner)
    short_a, short_b = (
        sparse.csr_array((x.data, (x.row, inner.searchsorted(x.col))), (x.shape[0], len(inner)))
        for x in (a, b)
    )
    product = make("xm_matmul", from_coo(device, a), make("xm_transpose", from_coo(device, b), 0, 1))
    assert_close(product, (short_a @ short_b.T).toarray())


@pytest.mark.parametrize("dtype", list(map(str, CODES)))
def test_views_are_sorted_made_dense_and_assigned(device: Device, dtype: str) -> None:
    for case in range(10):
        values = thinned(device, device.shape(case % 5), dtype, special=True)
        view = sparse_view(device, values)
        flat = make("xm_reshape", make("xm_contiguous", view), (values.size,))
        assert_same(flat, values.ravel())
        assert_same(make("xm_to_dense", view), values)
        for shape in values.shape, (2, *values.shape):
            dense, _ = device.random(shape, dtype)
            call("xm_assign", dense, view)
            assert_same(dense, np.broadcast_to(values, shape))


def test_a_copy_between_permuted_views(device: Device) -> None:
    for case in range(30):
        shape = device.shape(case % 5)
        old, new = (thinned(device, shape, "float32") for _ in range(2))
        destination = sparse_view(device, old)
        call("xm_copy_many", [destination], [sparse_view(device, new)], 1)
        assert_same(destination, new)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
def test_single_elements(device: Device, dtype: str) -> None:
    for case in range(8):
        values = thinned(device, tuple(device.rng.integers(1, 4, case % 4).tolist()), dtype)
        tensor = sparse_view(device, values) if case < 4 else device.view(values)  # noqa: PLR2004
        for _ in range(12):
            index = tuple(int(device.rng.integers(-length, length)) for length in values.shape)
            assert get(tensor, *index) == values[index]
            values[index] = thinned(device, (), dtype)
            put(tensor, values[index], *index)
            assert_same(tensor, values)
            if library.xm_is_sparse(tensor) & 1:
                assert library.xm_stored_count(tensor) == np.count_nonzero(values)


def test_a_huge_matrix_costs_its_entries(device: Device) -> None:
    coo = random_coo(device, (HUGE, HUGE), 9000)
    matrix = from_coo(device, coo)
    put(matrix, 7, -1, 2)
    put(matrix, 0, coo.row[0], coo.col[0])
    turned = make("xm_contiguous", make("xm_transpose", matrix, 0, 1))
    _, keys, values = to_csr(make("xm_reshape", turned, (1, HUGE * HUGE)))
    expected = np.append(coo.col[1:].astype(np.int64) * HUGE + coo.row[1:], 3 * HUGE - 1)
    assert_same(keys, np.sort(expected))
    assert_same(values, np.append(coo.data[1:], 7)[expected.argsort()])
    assert get(turned, coo.col[5], coo.row[5]) == coo.data[5]
    assert get(turned, coo.col[0], coo.row[0]) == 0


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_csr(device: Device, dtype: str) -> None:
    for shape in [(0, 3), (3, 0), (1, 1), (300, 200), *(device.shape(2, longest=30) for _ in range(10))]:
        values = thinned(device, shape, dtype, special=True)
        expected = sparse.csr_array(values)
        starts, columns, stored = to_csr(sparse_view(device, values))
        assert_same(starts, expected.indptr.astype(np.int64))
        assert_same(columns, expected.indices.astype(np.int64))
        assert_same(stored, expected.data)
        parts = map(device.view, (expected.indptr, expected.indices, expected.data))
        assert_same(make("xm_from_csr", Csr(*parts), shape[1]), values)


def skewed_coo(device: Device, shape: tuple[int, int], count: int, dtype: str) -> Any:  # noqa: ANN401
    """Some rows are far longer than a GPU's chunks, and many are empty. The values are small whole numbers,
    so that sums in any order are exact."""
    rows = device.rng.permutation(shape[0])[(device.rng.random(count) ** 12 * shape[0]).astype(int)]
    values = device.rng.integers(-2, 3, count) * (1 + 1j if dtype[0] == "c" else 1)
    return sparse.coo_array((widen(values), (rows, device.rng.integers(shape[1], size=count))), shape)


def cast(tensor: Tensor, dtype: str) -> Tensor:
    return make("xm_cast", tensor, CODES[np.dtype(dtype)])


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_csr_with_rows_of_any_length(device: Device, index: str) -> None:
    csr = skewed_coo(device, (30000, 2500), 20000, "float64").tocsr()
    starts, columns = csr.indptr.astype(index), csr.indices.astype(index)
    matrix = make("xm_from_csr", Csr(*map(device.tensor, (starts, columns, csr.data))), 2500)
    assert_same(to_csr(matrix)[0], starts.astype(np.int64))
    assert_same(to_csr(matrix)[1], columns.astype(np.int64))
    for place in np.setdiff1d([512, 1024, *device.rng.integers(csr.nnz, size=8)], starts):
        repeated = columns.copy()
        repeated[place] = columns[place - 1]
        with pytest.raises(XmemError, match=f"place {place} "):
            make("xm_from_csr", Csr(*map(device.tensor, (starts, repeated, csr.data))), 2500)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_products_with_rows_of_any_length(device: Device, dtype: str) -> None:
    coo = skewed_coo(device, (3000, 2500), 20000, dtype)
    matrix = cast(from_coo(device, coo), dtype)
    for columns in 1, 3, 24, 64, 136:
        right, left = (
            device.rng.integers(-1, 2, shape).astype(dtype) for shape in [(2500, columns), (columns, 3000)]
        )
        assert_same(make("xm_matmul", matrix, device.tensor(right)), (coo @ widen(right)).astype(dtype))
        assert_same(make("xm_matmul", device.tensor(left), matrix), (widen(left) @ coo).astype(dtype))
    tall = skewed_coo(device, (40000, 2500), 20000, dtype)  # a GPU takes a small one by rows
    vector = device.rng.integers(-1, 2, 2500).astype(dtype)
    product = make("xm_matmul", cast(from_coo(device, tall), dtype), device.view(vector))
    assert_same(product, (tall @ widen(vector)).astype(dtype))
    for columns in 1, 8:
        batch = device.rng.integers(-1, 2, (2, 1, 2500, columns)).astype(dtype)
        expected = np.stack([coo @ widen(part[0]) for part in batch]).reshape(2, 3, 1000, -1).astype(dtype)
        assert_same(
            make("xm_matmul", make("xm_reshape", matrix, (3, 1000, 2500)), device.tensor(batch)), expected
        )


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_sparse_products(device: Device, dtype: str) -> None:
    for m, k, n, count in (300, 200, 400, 3000), (50, 9000, 60, 500), (7, 1, 9, 4), (4, 5, 6, 0):
        a, b = skewed_coo(device, (m, k), count, dtype), skewed_coo(device, (n, k), count, dtype)
        left, right = (cast(from_coo(device, coo), dtype) for coo in (a, b))
        product = make("xm_sparse_matmul", left, make("xm_transpose", right, 0, 1))
        assert library.xm_is_sparse(product) & 1
        assert_same(product, (a @ b.T).toarray().astype(dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex128"])
def test_many_keys_in_any_order(device: Device, dtype: str) -> None:
    for elements in 7, 9000, 1 << 45:
        keys = device.rng.choice(device.rng.integers(elements, size=6000), 10000)
        values = device.values(keys.shape, dtype)
        distinct, places = np.unique(keys, return_inverse=True)
        sums = np.zeros(len(distinct), dtype if dtype[0] in "bi" else widen(values).dtype)
        np.add.at(sums, places, values)
        sums = sums.astype(dtype)
        for matrix in (
            make("xm_sparse", device.pool, CODES[values.dtype], (1, elements), len(keys), keys, values),
            make("xm_from_coo", device.view(keys), device.view(values), (1, elements)),
        ):
            _, columns, stored = to_csr(matrix)
            assert_same(columns, distinct)
            assert_same(stored, sums)
            assert_same(to_csr(make("xm_drop_zeros", matrix))[1], distinct[sums != 0])
