"""Contractions and sums by labels."""

import string

import numpy as np
import pytest
from xmem_ctypes import Device, assert_close, assert_same, make, widen

DTYPES = ["float16", "float32", "float64", "complex64", "complex128"]


def pick(device: Device, labels: str, count: int, repeats: bool = False) -> str:
    return "".join(device.rng.choice(list(labels), count, replace=repeats)) if count else ""


def shape_of(term: str, lengths: dict[str, int]) -> tuple[int, ...]:
    return tuple(lengths[label] for label in term)


def check(device: Device, spec: str, a_shape: tuple[int, ...], b_shape: tuple[int, ...], dtype: str) -> None:
    a, a_values = device.random(a_shape, dtype)
    b, b_values = device.random(b_shape, dtype)
    expected = np.einsum(spec, widen(a_values), widen(b_values))
    assert_close(make("xm_einsum", spec, a, b), expected, roundings=64)
    assert_close(
        make("xm_einsum", spec, device.tensor(a_values), device.tensor(b_values)), expected, roundings=64
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_specs(device: Device, dtype: str) -> None:
    labels = "abcdYZ"
    for case in range(150):
        lengths = dict(zip(labels, device.shape(len(labels), longest=4), strict=True))
        a, b = (pick(device, labels, int(device.rng.integers(6)), repeats=case % 3 == 0) for _ in range(2))
        used = "".join(sorted(set(a + b)))
        output = "->" + pick(device, used, int(device.rng.integers(len(used) + 1))) if case % 5 else ""
        broadcast = {pick(device, labels, 1): 1} if case % 4 == 0 else {}
        check(device, f"{a},{b}{output}", shape_of(a, lengths), shape_of(b, lengths | broadcast), dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("spec", "a_shape", "b_shape"),
    [
        (",", (), ()),
        (" i j , j k -> k i ", (70, 33), (33, 41)),
        ("bqhd,bkhd->bhqk", (3, 17, 4, 8), (3, 19, 4, 8)),
        ("bqhd,bkhd->bhqk", (11, 5, 4, 8), (11, 6, 4, 8)),
        ("bhqk,bkhd->bqhd", (3, 4, 17, 19), (3, 19, 4, 8)),
        ("ijk,jl->ilk", (5, 6, 20), (6, 7)),
        ("jl,ijk->ilk", (6, 7), (5, 6, 20)),
        ("ij,ji->ij", (40, 30), (30, 40)),
        ("iij,jkk", (4, 4, 5), (5, 6, 6)),
        ("...ij,...jk", (2, 1, 3, 4), (5, 4, 6)),
        ("i...j,j...->...i", (3, 2, 5, 4), (4, 5)),
        ("...i,i->...", (4,), (4,)),
        ("i,i->...", (4,), (4,)),
        ("...,...", (2, 0), (1,)),
    ],
)
def test_usual_specs(
    device: Device, spec: str, a_shape: tuple[int, ...], b_shape: tuple[int, ...], dtype: str
) -> None:
    check(device, spec, a_shape, b_shape, dtype)


def test_rank_32(device: Device) -> None:
    labels = string.ascii_letters[:48]
    lengths = {label: 1 if place % 4 else 2 for place, label in enumerate(labels)}
    for _ in range(5):
        terms = [pick(device, some, 32) for some in (labels[:32], labels[16:], labels[:16] + labels[32:])]
        a, a_values = device.random(shape_of(terms[0], lengths), np.complex64)
        b, b_values = device.random(shape_of(terms[1], lengths), np.complex64)
        spec = "{},{}->{}".format(*terms)
        short_spec = "".join(symbol for symbol in spec if lengths.get(symbol) != 1)
        expected = np.einsum(short_spec, widen(a_values).squeeze(), widen(b_values).squeeze())
        assert_close(make("xm_einsum", spec, a, b), expected.reshape(shape_of(terms[2], lengths)))


@pytest.mark.parametrize("spec", ["ij,jk->ki", "ij,kj->ikj", "ij,ij->i", "ij,kl->ikjl"])
def test_nan_and_infinity_spread(device: Device, spec: str) -> None:
    a, a_values = device.random((6, 6), np.float64, special=True)
    b, b_values = device.random((6, 6), np.float64)
    assert_close(make("xm_einsum", spec, a, b), np.einsum(spec, a_values, b_values))


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
def test_add_by_labels(device: Device, dtype: str) -> None:
    labels = "abcYZ"
    for case in range(60):
        lengths = dict(zip(labels, device.shape(len(labels), longest=4), strict=True))
        terms = [pick(device, labels, int(device.rng.integers(6)), repeats=case % 3 == 0) for _ in range(2)]
        used = "".join(dict.fromkeys("".join(terms)))
        output = pick(device, used, len(used)) if case % 2 else used
        operands, expected = [], []
        for term in terms:
            tensor, values = device.random(shape_of(term, lengths), dtype, special=True)
            own = "".join(label for label in output if label in term)
            spread = [lengths[label] if label in term else 1 for label in output]
            operands.append(tensor)
            expected.append(np.einsum(f"{term}->{own}", values).reshape(spread))
        spec = ",".join(terms) + (f"->{output}" if case % 2 else "")
        assert_same(make("xm_add_by_labels", spec, *operands), expected[0] + expected[1])
