/* Dense products through cuBLAS. */
#include "core/blas.h"
#include "core/linalg/cuda/handles.h"
#include "core/linalg/kernels.h"

static const cudaDataType_t data_types[] = {
    [XM_F16] = CUDA_R_16F, [XM_BF16] = CUDA_R_16BF, [XM_F32] = CUDA_R_32F,
    [XM_F64] = CUDA_R_64F, [XM_C64] = CUDA_C_32F,   [XM_C128] = CUDA_C_64F,
};

static cublasComputeType_t compute_type(const KernelCall *call) {
    XDType dtype = call->operand[0].dtype;
    if (lane_wide(dtype) == XM_F64)
        return CUBLAS_COMPUTE_64F;
    bool in_tf32 = call->parameter[PRODUCT_TF32] != 0 && lane_part(dtype) == XM_F32;
    return in_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/* Multiplies the matrices along the last leading axis, at the index-th place of the `outer` axes before it.
 * cuBLAS is column-major, so it sees each matrix transposed, and is asked for c' = b' a'. */
static XStatus multiply(cublasHandle_t cublas, const KernelCall *call, int outer, int64_t index) {
    const Operand *c = &call->operand[0];
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    BlasMatrix left = blas_matrix(&a->layout);
    BlasMatrix right = blas_matrix(&b->layout);
    int64_t lead = blas_matrix(&c->layout).lead;
    int64_t m = last_dim(c, 2);
    int64_t n = last_dim(c, 1);
    int64_t k = last_dim(a, 1);
    cudaDataType_t type = data_types[c->dtype];
    BlasScalar alpha = blas_scalar(c->dtype, call->parameter[PRODUCT_ALPHA]);
    BlasScalar beta = blas_scalar(c->dtype, call->parameter[PRODUCT_BETA]);
    if (c->layout.rank == 2)
        return cublas_check(cublasGemmEx_64(cublas, cublas_operation(right.transposed),
                                            cublas_operation(left.transposed), n, m, k, &alpha, b->data, type,
                                            right.lead, a->data, type, left.lead, &beta, c->data, type, lead,
                                            compute_type(call), CUBLAS_GEMM_DEFAULT),
                            "cublasGemmEx");
    return cublas_check(cublasGemmStridedBatchedEx_64(
                            cublas, cublas_operation(right.transposed), cublas_operation(left.transposed), n,
                            m, k, &alpha, matrix_at(b, outer, index), type, right.lead, last_stride(b, 3),
                            matrix_at(a, outer, index), type, left.lead, last_stride(a, 3), &beta,
                            matrix_at(c, outer, index), type, lead, last_stride(c, 3), last_dim(c, 3),
                            compute_type(call), CUBLAS_GEMM_DEFAULT),
                        "cublasGemmStridedBatchedEx");
}

XStatus cuda_product(Queue queue, const KernelCall *call) {
    const Layout *result = &call->operand[0].layout;
    int outer = result->rank > 3 ? result->rank - 3 : 0;
    Handle *handle;
    TRY(borrow_handle(queue.device, &handle));
    XStatus status = prepare_cublas(handle->cublas, queue, workspace_start(call), workspace_bytes(call));
    for (int64_t index = 0; index < count_over(result, outer) && status == XM_OK; index++)
        status = multiply(handle->cublas, call, outer, index);
    return_handle(queue.device, handle);
    return status;
}
