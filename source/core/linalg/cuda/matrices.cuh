/* A stack of matrices as a kernel's argument. */
#ifndef XMEM_CORE_LINALG_CUDA_MATRICES_CUH
#define XMEM_CORE_LINALG_CUDA_MATRICES_CUH

#include "core/cuda/pack.cuh"
#include "core/linalg/kernels.h"

/* An operand [count, rows, columns]. */
template <typename Real> struct Matrices {
    Real *data;
    int64_t count, step, down, across;
    int rows, columns;

    explicit Matrices(const Operand &operand)
        : data(reinterpret_cast<Real *>(operand.data)), count(stack_count(&operand)),
          step(last_stride(&operand, 3)), down(last_stride(&operand, 2)), across(last_stride(&operand, 1)),
          rows(static_cast<int>(last_dim(&operand, 2))), columns(static_cast<int>(last_dim(&operand, 1))) {}

    __device__ Real &at(int64_t matrix, int row, int column) const {
        return data[matrix * step + row * down + column * across];
    }
};

#endif
