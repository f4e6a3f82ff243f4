"""Products and permutations."""

import numpy as np
import pytest
from xmem_ctypes import Device, Status, XmemError, assert_close, assert_same, make, widen


def broadcast_source(device: Device, shape: tuple[int, ...]) -> tuple[int, ...]:
    kept = shape[device.rng.integers(len(shape) + 1) :]
    return tuple(length if device.rng.integers(4) else 1 for length in kept)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_matmul(device: Device, dtype: str) -> None:
    for case in range(40):
        batch, (m, k, n) = device.shape(case % 3), device.shape(3, longest=12)
        a_shape = (*broadcast_source(device, batch), m, k) if case % 5 else (k,)
        b_shape = (*broadcast_source(device, batch), k, n) if case % 7 else (k,)
        a, a_values = device.random(a_shape, dtype, special=case % 2 == 0 and dtype.startswith("float"))
        b, b_values = device.random(b_shape, dtype)
        assert_close(make("xm_matmul", a, b), widen(a_values) @ widen(b_values))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_permute(device: Device, dtype: str) -> None:
    shapes = [device.shape(rank % 7) for rank in range(21)]
    for shape in [*shapes, (131, 67), (33, 5, 70), (2,) * 12 + (1,) * 20]:
        tensor, values = device.random(shape, dtype, special=True)
        axes = device.rng.permutation(len(shape)).astype(np.intc)
        permuted = make("xm_permute", tensor, len(axes), axes)
        assert_same(make("xm_contiguous", permuted), values.transpose(axes))


def test_a_permute_whose_tiles_go_in_the_order_of_its_source(device: Device) -> None:
    values = np.arange(361 * 363 * 67, dtype=np.uint64).reshape(361, 363, 67)
    permuted = make("xm_transpose", device.tensor(values), 0, 2)
    assert_same(make("xm_contiguous", permuted), values.T)


def test_a_failure_is_an_exception(device: Device) -> None:
    with pytest.raises(XmemError, match=r"xm_add.*f64\[2\].*f64\[3\]") as failure:
        make("xm_add", device.tensor(np.zeros(2)), device.tensor(np.zeros(3)))
    assert failure.value.status == Status.SHAPE
