"""cuSPARSE on PyTorch's CSR matrices of f32 with 32-bit indices. Each function gives a way for each
algorithm, with its result, workspace and preprocessing done beforehand."""

# ruff: noqa: ANN401

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

Ways = dict[str, Callable[[], Any]]

PLAIN, TRANSPOSED = 0, 1
F32, I32, BASE_0 = 0, 2, 0
COLUMN_MAJOR, ROW_MAJOR = 1, 2
NUMERIC = 1
ONE, ZERO = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))

SPMV = {"CSR 1": 2, "CSR 2": 3, "COO 1": 1, "COO 2": 4}
SPMM = {"CSR 1": 4, "CSR 2": 6, "CSR 3": 12, "COO 4": 5}


class UnsupportedError(Exception):
    pass


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcusparse.so.12")


def to_c(argument: Any) -> object:
    if hasattr(argument, "data_ptr"):
        return ctypes.c_void_p(argument.data_ptr())
    return ctypes.c_int64(argument) if isinstance(argument, int) else argument


def call(name: str, *arguments: object) -> None:
    if status := library()[f"cusparse{name}"](*map(to_c, arguments)):
        raise UnsupportedError(f"cusparse{name} gives {status}")


def create(kind: str, *arguments: object) -> ctypes.c_void_p:
    made = ctypes.c_void_p()
    call(f"Create{kind}", ctypes.byref(made), *arguments)
    return made


@cache
def handle() -> ctypes.c_void_p:
    return create("")


def arrays(csr: Any) -> tuple[Any, Any, Any]:
    return csr.crow_indices(), csr.col_indices(), csr.values()


def describe_csr(csr: Any) -> ctypes.c_void_p:
    return create("Csr", *csr.shape, len(csr.values()), *arrays(csr), I32, I32, BASE_0, F32)


def describe_dense(dense: Any) -> ctypes.c_void_p:
    if dense.ndim == 1:
        return create("DnVec", len(dense), dense, F32)
    order = ROW_MAJOR if dense.is_contiguous() else COLUMN_MAJOR
    return create("DnMat", *dense.shape, max(dense.stride()), dense, F32, order)


def workspace(name: str, like: Any, *arguments: object) -> Any:
    size = ctypes.c_size_t()
    call(f"{name}_bufferSize", handle(), *arguments, ctypes.byref(size))
    return like.new_empty(size.value // like.itemsize + 1)


def prepared(
    name: str, arguments: tuple[object, ...], room: Any, result: Any, *held: object
) -> Callable[[], Any]:
    """`held` are the arrays that the descriptors point to."""
    function = library()[f"cusparse{name}"]
    converted = [to_c(argument) for argument in (handle(), *arguments, room)]
    call(name, *converted)
    return lambda: (function(*converted), room, held, result)[-1]


def products(csr: Any, dense: Any, result: Any, transposed: bool = False) -> Ways:
    """The matrix, or its transpose, by a dense vector or matrix."""
    name, algorithms = ("SpMV", SPMV) if dense.ndim == 1 else ("SpMM", SPMM)
    operations = (TRANSPOSED if transposed else PLAIN, PLAIN)[: dense.ndim]
    rows = csr.to_sparse_coo().indices()[0].int()
    ways = {}
    for label, algorithm in algorithms.items():
        if transposed and label == "CSR 3":
            continue
        is_csr = label.startswith("CSR")
        sparse = (
            describe_csr(csr)
            if is_csr
            else create("Coo", *csr.shape, len(rows), rows, *arrays(csr)[1:], I32, BASE_0, F32)
        )
        arguments = (
            *operations,
            ONE,
            sparse,
            describe_dense(dense),
            ZERO,
            describe_dense(result),
            F32,
            algorithm,
        )
        try:
            room = workspace(name, dense, *arguments)
            if is_csr:
                call(f"{name}_preprocess", handle(), *arguments, room)
            ways[label] = prepared(name, arguments, room, result, rows, csr, dense)
        except UnsupportedError:
            continue
    return ways


def transposes(csr: Any) -> Ways:
    """Of a square matrix."""
    result = csr.clone()
    (starts, columns, values), (to_starts, to_columns, to_values) = arrays(csr), arrays(result)
    arguments = (
        *csr.shape,
        len(values),
        values,
        starts,
        columns,
        to_values,
        to_starts,
        to_columns,
        F32,
        NUMERIC,
        BASE_0,
        1,
    )
    return {"": prepared("Csr2cscEx2", arguments, workspace("Csr2cscEx2", values, *arguments), result, csr)}


def to_dense(csr: Any) -> Ways:
    result = csr.values().new_empty(csr.shape)
    arguments = (describe_csr(csr), describe_dense(result), 0)
    return {
        "": prepared("SparseToDense", arguments, workspace("SparseToDense", result, *arguments), result, csr)
    }


def from_dense(dense: Any, csr: Any) -> Ways:
    """`csr` has room for the result."""
    result = csr.clone()
    arguments = (describe_dense(dense), describe_csr(result), 0)
    room = workspace("DenseToSparse", dense, *arguments)
    count = prepared("DenseToSparse_analysis", arguments, room, result, dense)
    convert = prepared("DenseToSparse_convert", arguments, room, result)
    return {"": lambda: (count(), convert())[-1]}


def sums(a: Any, b: Any) -> Ways:
    result, plain = a + b, create("MatDescr")
    terms = [(plain, len(x.values()), x.values(), x.crow_indices(), x.col_indices()) for x in (a, b)]
    starts, columns, values = arrays(result)
    arguments = (*a.shape, ONE, *terms[0], ONE, *terms[1], plain, values, starts, columns)
    size, entries = ctypes.c_size_t(), ctypes.c_int()
    call("Scsrgeam2_bufferSizeExt", handle(), *arguments, ctypes.byref(size))
    room = values.new_empty(size.value // values.itemsize + 1)
    patterns = [part for term in terms for part in (*term[:2], *term[3:])]
    count = prepared(
        "Xcsrgeam2Nnz", (*a.shape, *patterns, plain, starts, ctypes.byref(entries)), room, result
    )
    add = prepared("Scsrgeam2", arguments, room, result, a, b)
    return {"": lambda: (count(), add())[-1]}
