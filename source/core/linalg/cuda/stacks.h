/* The kernels that stand between the calls of cuBLAS and cuSOLVER. */
#ifndef XMEM_CORE_LINALG_CUDA_STACKS_H
#define XMEM_CORE_LINALG_CUDA_STACKS_H

#include "core/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fills a table with the addresses of the matrices of operand 0, followed by those of operand 1. */
XStatus fill_pointer_tables(Queue queue, const KernelCall *call, void **tables);

/* KERNEL_REFLECT for many short matrices, for which the libraries have no batched call. */
XStatus reflect_by_warps(Queue queue, const KernelCall *call);

#ifdef __cplusplus
}
#endif

#endif
