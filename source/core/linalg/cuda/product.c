/* Dense products through cuBLAS. */
#include <cublasLt.h>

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
    cudaDataType_t type = data_types[a->dtype];
    cudaDataType_t sums = data_types[c->dtype];
    BlasScalar alpha = blas_scalar(c->dtype, call->parameter[PRODUCT_ALPHA]);
    BlasScalar beta = blas_scalar(c->dtype, call->parameter[PRODUCT_BETA]);
    if (c->layout.rank == 2)
        return cublas_check(cublasGemmEx_64(cublas, cublas_operation(right.transposed),
                                            cublas_operation(left.transposed), n, m, k, &alpha, b->data, type,
                                            right.lead, a->data, type, left.lead, &beta, c->data, sums, lead,
                                            compute_type(call), CUBLAS_GEMM_DEFAULT),
                            "cublasGemmEx");
    return cublas_check(cublasGemmStridedBatchedEx_64(
                            cublas, cublas_operation(right.transposed), cublas_operation(left.transposed), n,
                            m, k, &alpha, matrix_at(b, outer, index), type, right.lead, last_stride(b, 3),
                            matrix_at(a, outer, index), type, left.lead, last_stride(a, 3), &beta,
                            matrix_at(c, outer, index), sums, lead, last_stride(c, 3), last_dim(c, 3),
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

/* ---- with a bias, which cuBLASLt adds as it stores the product ---- */

/* Its descriptors are plain memory, so they need no freeing. */
typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t matrix[3]; /* of c, a and b */
    cublasLtMatmulPreferenceOpaque_t wishes;
} Description;

#define DESCRIBE(call) TRY(cublas_check(call, "describing a product to cuBLASLt"))
#define SET(kind, descriptor, name, value) \
    DESCRIBE(cublasLtMatmul##kind##SetAttribute(descriptor, CUBLASLT_MATMUL_##name, &(value), sizeof(value)))

static XStatus describe_matrix(cublasLtMatrixLayout_t layout, const Operand *matrix) {
    BlasMatrix form = blas_matrix(&matrix->layout);
    uint64_t along = (uint64_t)last_dim(matrix, form.transposed ? 2 : 1);
    uint64_t across = (uint64_t)last_dim(matrix, form.transposed ? 1 : 2);
    DESCRIBE(cublasLtMatrixLayoutInit(layout, data_types[matrix->dtype], along, across, form.lead));
    return XM_OK;
}

static XStatus describe_operation(cublasLtMatmulDesc_t operation, const KernelCall *call) {
    cublasOperation_t left = cublas_operation(blas_matrix(&call->operand[1].layout).transposed);
    cublasOperation_t right = cublas_operation(blas_matrix(&call->operand[2].layout).transposed);
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    cudaDataType_t scalars = data_types[lane_wide(call->operand[0].dtype)];
    DESCRIBE(cublasLtMatmulDescInit(operation, compute_type(call), scalars));
    SET(Desc, operation, DESC_TRANSA, right);
    SET(Desc, operation, DESC_TRANSB, left);
    SET(Desc, operation, DESC_EPILOGUE, epilogue);
    SET(Desc, operation, DESC_BIAS_POINTER, call->operand[3].data);
    return XM_OK;
}

/* No kernel gains by more than 16 bytes, so no more is told, and the choice does not follow the addresses. */
static uint32_t alignment_of(const Operand *operand) {
    return 1U << __builtin_ctzll((uintptr_t)operand->data | 16);
}

static XStatus describe_wishes(cublasLtMatmulPreference_t wishes, const KernelCall *call) {
    uint64_t workspace = workspace_bytes(call);
    uint32_t partial_sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    uint32_t a = alignment_of(&call->operand[1]);
    uint32_t b = alignment_of(&call->operand[2]);
    uint32_t c = (uint32_t)min_size(alignment_of(&call->operand[0]), alignment_of(&call->operand[3]));
    DESCRIBE(cublasLtMatmulPreferenceInit(wishes));
    SET(Preference, wishes, PREF_MAX_WORKSPACE_BYTES, workspace);
    SET(Preference, wishes, PREF_REDUCTION_SCHEME_MASK, partial_sums);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_A_BYTES, b);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_B_BYTES, a);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_C_BYTES, c);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_D_BYTES, c);
    return XM_OK;
}

static XStatus multiply_and_add(cublasLtHandle_t library, Queue queue, const KernelCall *call) {
    Description it;
    for (int i = 0; i < 3; i++)
        TRY(describe_matrix(&it.matrix[i], &call->operand[i]));
    TRY(describe_operation(&it.operation, call));
    TRY(describe_wishes(&it.wishes, call));

    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    TRY(cublas_check(cublasLtMatmulAlgoGetHeuristic(library, &it.operation, &it.matrix[2], &it.matrix[1],
                                                    &it.matrix[0], &it.matrix[0], &it.wishes, 1, &best,
                                                    &found),
                     "cublasLtMatmulAlgoGetHeuristic"));
    if (found == 0)
        return fail(XM_ERR_UNSUPPORTED, "cuBLASLt has no kernel for this product with a bias");
    const Operand *c = &call->operand[0];
    BlasScalar one = blas_scalar(c->dtype, 1);
    BlasScalar zero = blas_scalar(c->dtype, 0);
    return cublas_check(cublasLtMatmul(library, &it.operation, &one, call->operand[2].data, &it.matrix[2],
                                       call->operand[1].data, &it.matrix[1], &zero, c->data, &it.matrix[0],
                                       c->data, &it.matrix[0], &best.algo, workspace_start(call),
                                       workspace_bytes(call), queue.handle),
                        "cublasLtMatmul");
}

/* A handle of cuBLAS serves as one of cuBLASLt. */
XStatus cuda_biased_product(Queue queue, const KernelCall *call) {
    Handle *handle;
    TRY(borrow_handle(queue.device, &handle));
    XStatus status = multiply_and_add((cublasLtHandle_t)handle->cublas, queue, call);
    return_handle(queue.device, handle);
    return status;
}
