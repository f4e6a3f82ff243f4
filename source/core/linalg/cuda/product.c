/* Dense products through cuBLAS. */
#include "core/blas.h"
#include "core/linalg/cuda/handles.h"

static const cudaDataType_t data_types[] = {
    [XM_F16] = CUDA_R_16F, [XM_BF16] = CUDA_R_16BF, [XM_F32] = CUDA_R_32F,
    [XM_F64] = CUDA_R_64F, [XM_C64] = CUDA_C_32F,   [XM_C128] = CUDA_C_64F,
};

static cublasOperation_t operation(BlasMatrix matrix) {
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* Multiplies the matrices along the last leading axis, at the index-th place of the `outer` axes before it.
 * cuBLAS is column-major, so it sees each matrix transposed, and is asked for c' = b' a'. */
static XStatus multiply(cublasHandle_t cublas, const KernelCall *call, int outer, int64_t index) {
    static const _Alignas(16) float floats[2][2] = {{0, 0}, {1, 0}};
    static const _Alignas(16) double doubles[2][2] = {{0, 0}, {1, 0}};
    const Operand *c = &call->operand[0];
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    BlasMatrix left = blas_matrix(&a->layout);
    BlasMatrix right = blas_matrix(&b->layout);
    int64_t m = last_dim(c, 2);
    int64_t n = last_dim(c, 1);
    int64_t k = last_dim(a, 1);

    cudaDataType_t type = data_types[c->dtype];
    bool in_f64 = lane_wide(c->dtype) == XM_F64;
    cublasComputeType_t compute = in_f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    const void *zero = in_f64 ? (const void *)doubles[0] : floats[0];
    const void *one = in_f64 ? (const void *)doubles[1] : floats[1];
    if (c->layout.rank == 2)
        return cublas_check(cublasGemmEx_64(cublas, operation(right), operation(left), n, m, k, one, b->data,
                                            type, right.lead, a->data, type, left.lead, zero, c->data, type,
                                            n, compute, CUBLAS_GEMM_DEFAULT),
                            "cublasGemmEx");
    return cublas_check(cublasGemmStridedBatchedEx_64(cublas, operation(right), operation(left), n, m, k, one,
                                                      matrix_at(b, outer, index), type, right.lead,
                                                      last_stride(b, 3), matrix_at(a, outer, index), type,
                                                      left.lead, last_stride(a, 3), zero,
                                                      matrix_at(c, outer, index), type, n, last_stride(c, 3),
                                                      last_dim(c, 3), compute, CUBLAS_GEMM_DEFAULT),
                        "cublasGemmStridedBatchedEx");
}

XStatus cuda_product(Queue queue, const KernelCall *call) {
    const Layout *result = &call->operand[0].layout;
    int outer = result->rank > 3 ? result->rank - 3 : 0;
    Handle *handle;
    TRY(borrow_handle(queue.device, &handle));
    const Operand *workspace = &call->operand[3];
    XStatus status = prepare_cublas(handle->cublas, queue, workspace->data, (size_t)operand_count(workspace));
    for (int64_t index = 0; index < count_over(result, outer) && status == XM_OK; index++)
        status = multiply(handle->cublas, call, outer, index);
    return_handle(queue.device, handle);
    return status;
}
