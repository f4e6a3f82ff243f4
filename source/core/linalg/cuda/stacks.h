/* The kernels that stand between the calls of cuBLAS and cuSOLVER. Those that take `tables` fill them, unless
 * that is NULL, with the addresses of the matrices of operand 0 followed by those of operand 1. */
#ifndef XMEM_CORE_LINALG_CUDA_STACKS_H
#define XMEM_CORE_LINALG_CUDA_STACKS_H

#include "core/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

XStatus fill_tables(Queue queue, const KernelCall *call, void **tables);

/* cuSOLVER is quicker with column-major lower triangles. So for KERNEL_CHOLESKY the first of these copies the
 * matrices into that form, and the second makes results and a status of what the library has left. */
XStatus stage_triangles(Queue queue, const KernelCall *call, void **tables);
XStatus finish_factors(Queue queue, const KernelCall *call);

/* For KERNEL_CHOLESKY_SOLVE: copies the right-hand sides into the result. */
XStatus stage_sides(Queue queue, const KernelCall *call, void **tables);

/* For KERNEL_LEAST_SQUARES: fills the stack, and multiplies each system by its safe_scale. The second table
 * leads to the right-hand sides in the stack. */
XStatus stage_systems(Queue queue, const KernelCall *call, void **tables);

/* KERNEL_HOUSEHOLDER for many short matrices. geqrfBatched is no choice: it squares numbers as they are, so
 * its Q is not orthogonal once a column has shrunk far, as those of a matrix without full rank do. */
XStatus householder_by_blocks(Queue queue, const KernelCall *call);

/* KERNEL_REFLECT for many short matrices, for which the libraries have no batched call. */
XStatus reflect_by_warps(Queue queue, const KernelCall *call);

#ifdef __cplusplus
}
#endif

#endif
