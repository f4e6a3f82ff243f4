/* Cholesky factors of matrices whose lower triangle fits a block's shared memory, in one launch. */
#ifndef XMEM_CORE_LINALG_CUDA_CHOLESKY_H
#define XMEM_CORE_LINALG_CUDA_CHOLESKY_H

#include "core/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether this is such a call of KERNEL_CHOLESKY. It then needs no workspace. */
bool is_small_cholesky(const KernelCall *call);

XStatus small_cholesky(Queue queue, const KernelCall *call);

#ifdef __cplusplus
}
#endif

#endif
