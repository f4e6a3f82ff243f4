/* Products of two real matrices so small that calling cuBLAS would take longer than multiplying them. */
#ifndef XMEM_CORE_LINALG_CUDA_TINY_H
#define XMEM_CORE_LINALG_CUDA_TINY_H

#include "core/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For a tiny call of KERNEL_PRODUCT or KERNEL_BIASED_PRODUCT. It never rounds to TF32. */
XStatus tiny_product(Queue queue, const KernelCall *call);

#ifdef __cplusplus
}
#endif

#endif
