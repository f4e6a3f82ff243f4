"""Einsums of many operands."""

from functools import reduce

import numpy as np
import pytest
from test_einsum import DTYPES, pick
from xmem_ctypes import Device, assert_close, make, widen


def check(device: Device, spec: str, shapes: list[tuple[int, ...]], dtype: str) -> None:
    arrays = [device.values(shape, dtype) / 2 for shape in shapes]
    expected = np.einsum(spec, *map(widen, arrays), optimize=("greedy", 1 << 24))
    for lay in (device.view, device.tensor):
        operands = [lay(np.asarray(array, dtype)) for array in arrays]
        assert_close(make("xm_einsum_many", spec, operands, len(operands)), expected, roundings=64)


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_specs(device: Device, dtype: str) -> None:
    for _ in range(30):
        lengths = dict(zip("abcXYZ", device.shape(6, 4), strict=True))
        terms = [
            pick(device, "abcXYZ", int(device.rng.integers(4)), True)
            for _ in range(device.rng.integers(1, 6))
        ]
        used = "".join(sorted(set("".join(terms))))
        output = "->" + pick(device, used, int(device.rng.integers(len(used) + 1)))
        shapes = [tuple(lengths[label] for label in term) for term in terms]
        check(device, ",".join(terms) + (output if device.rng.integers(4) else ""), shapes, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("...ij,...jk,...k", [(2, 1, 3, 4), (5, 4, 2), (1, 2)]),
        ("ij,ij,ij->j", [(1, 7), (5, 1), (5, 7)]),
        ("ij,jk,kl->il", [(150, 140), (140, 130), (130, 160)]),
        ("bij,bjk,bk->ib", [(37, 20, 30), (37, 30, 10), (37, 10)]),
        ("pa,qb,abcd,rc,sd->pqrs", [(9, 10), (11, 10), (10, 10, 10, 10), (7, 10), (12, 10)]),
        ("ijk,jr,kr->ir", [(30, 40, 50), (40, 6), (50, 6)]),
        ("ij,j,i->ij", [(1009, 13), (13,), (1009,)]),
        ("i,i,i", [(70001,)] * 3),
        ("ijik->kj", [(20, 9, 20, 11)]),
        ("ijkl->j", [(12, 9, 20, 11)]),
    ],
)
def test_usual_specs(device: Device, spec: str, shapes: list[tuple[int, ...]], dtype: str) -> None:
    check(device, spec, shapes, dtype)


def test_more_labels_than_letters(device: Device) -> None:
    matrices = [np.linalg.qr(device.values((3, 3), "complex128")).Q for _ in range(200)]
    labels = np.array([[i * 9973 - 5000, (i + 1) * 9973 - 5000] for i in range(200)], np.int32)
    output = np.array([labels[-1, 1], labels[0, 0]], np.int32)
    result = make("xm_einsum_labeled", labels, output, 2, [device.tensor(m) for m in matrices], 200)
    assert_close(result, reduce(np.dot, matrices).T, roundings=256)
