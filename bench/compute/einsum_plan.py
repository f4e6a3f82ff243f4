"""The plans of xmem/network.h, through ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_bool, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from xmem_ctypes import Tensor, XmemError, library, to_c


class Step(Structure):
    _fields_ = (("left", c_int32), ("right", c_int32))


class SlicedLabel(Structure):
    _fields_ = (("label", c_int32), ("parts", c_int64))


LISTS = (
    ("steps", POINTER(Step)),
    ("step_count", c_size_t),
    ("sliced", POINTER(SlicedLabel)),
    ("sliced_count", c_size_t),
)


class Options(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *LISTS,
        ("least_slices", c_int64),
        ("memory", c_size_t),
        ("unsliced", c_bool),
        ("effort", c_double),
        ("traffic_weight", c_double),
        ("seed", c_uint64),
        ("rescale", c_bool),
    )


class Info(Structure):
    _fields_ = (
        *LISTS,
        ("slices", c_int64),
        ("multiply_adds", c_double),
        ("shared_multiply_adds", c_double),
        ("largest", c_double),
        ("peak_bytes", c_double),
    )


library.xm_einsum_plan_labeled.restype = c_void_p
library.xm_einsum_plan_info.restype = POINTER(Info)
library.xm_einsum_run_slices.restype = Tensor
library.xm_einsum_run_slices.argtypes = c_void_p, c_void_p, c_size_t, c_int64, c_int64, c_void_p, c_void_p


class Plan:
    """`options` are the numbers of XEinsumOptions."""

    def __init__(
        self,
        terms: Sequence[Sequence[int]],
        output: Sequence[int],
        operands: list[Tensor],
        path: Sequence[tuple[int, int]] = (),
        **options: float,
    ) -> None:
        labels = np.array([label for term in terms for label in term], np.int32)
        given = Options(
            ctypes.sizeof(Options), (Step * len(path))(*(Step(*pair) for pair in path)), len(path), **options
        )
        arguments = (labels, np.array(output, np.int32), len(output), operands, len(operands))
        self.handle = c_void_p(library.xm_einsum_plan_labeled(*map(to_c, arguments), ctypes.byref(given)))
        if not self.handle:
            raise XmemError
        self.operands = to_c(operands), len(operands)
        self.info: Info = library.xm_einsum_plan_info(self.handle).contents

    def __del__(self) -> None:
        library.xm_einsum_plan_free(self.handle)

    @property
    def path(self) -> list[tuple[int, int]]:
        return [(step.left, step.right) for step in self.info.steps[: self.info.step_count]]

    @property
    def sliced(self) -> dict[int, int]:
        """The parts of each sliced label, in the order of the digits of a slice's number."""
        return {sliced.label: sliced.parts for sliced in self.info.sliced[: self.info.sliced_count]}

    def run(self, slices: int) -> Tensor:
        """The first so many."""
        result: Tensor = library.xm_einsum_run_slices(self.handle, *self.operands, 0, slices, None, None)
        if not result:
            raise XmemError
        return result
