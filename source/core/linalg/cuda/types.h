/* A product's types, as cuBLAS names them. */
#ifndef XMEM_CORE_LINALG_CUDA_TYPES_H
#define XMEM_CORE_LINALG_CUDA_TYPES_H

#include <cublas_v2.h>

#include "core/blas.h"

static inline cudaDataType_t cublas_type(XDType dtype) {
    static const cudaDataType_t types[] = {
        [XM_F16] = CUDA_R_16F, [XM_BF16] = CUDA_R_16BF, [XM_F32] = CUDA_R_32F,
        [XM_F64] = CUDA_R_64F, [XM_C64] = CUDA_C_32F,   [XM_C128] = CUDA_C_64F,
    };
    return types[dtype];
}

static inline cublasComputeType_t cublas_compute_type(const KernelCall *call) {
    XDType dtype = call->operand[0].dtype;
    if (scalar_wide(dtype) == XM_F64)
        return CUBLAS_COMPUTE_64F;
    bool in_tf32 = call->parameter[PRODUCT_TF32] != 0 && scalar_part(dtype) == XM_F32;
    return in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

#endif
