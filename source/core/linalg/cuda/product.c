/* Dense products: by a kernel of our own if they are tiny, and otherwise through cuBLAS. */
#include "core/linalg/cuda/recipes.h"
#include "core/linalg/cuda/tiny.h"
#include "core/linalg/cuda/types.h"
#include "core/linalg/kernels.h"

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
    cudaDataType_t type = cublas_type(a->dtype);
    cudaDataType_t sums = cublas_type(c->dtype);
    BlasScalar alpha = blas_scalar(c->dtype, call->parameter[PRODUCT_ALPHA]);
    BlasScalar beta = blas_scalar(c->dtype, call->parameter[PRODUCT_BETA]);
    if (c->layout.rank == 2)
        return cublas_check(cublasGemmEx_64(cublas, cublas_operation(right.transposed),
                                            cublas_operation(left.transposed), n, m, k, &alpha, b->data, type,
                                            right.lead, a->data, type, left.lead, &beta, c->data, sums, lead,
                                            cublas_compute_type(call), CUBLAS_GEMM_DEFAULT),
                            "cublasGemmEx");
    return cublas_check(cublasGemmStridedBatchedEx_64(
                            cublas, cublas_operation(right.transposed), cublas_operation(left.transposed), n,
                            m, k, &alpha, matrix_at(b, outer, index), type, right.lead, last_stride(b, 3),
                            matrix_at(a, outer, index), type, left.lead, last_stride(a, 3), &beta,
                            matrix_at(c, outer, index), sums, lead, last_stride(c, 3), last_dim(c, 3),
                            cublas_compute_type(call), CUBLAS_GEMM_DEFAULT),
                        "cublasGemmStridedBatchedEx");
}

static XStatus run_product(Handle *handle, Queue queue, const KernelCall *call) {
    bool has_bias = call->id == KERNEL_BIASED_PRODUCT;
    Recipe *recipe = NULL;
    if (product_is_usual(call))
        TRY(recipe_find(handle, call, &recipe));
    if (recipe)
        return recipe_run(handle, recipe, queue, call);
    if (has_bias)
        return fail(XM_ERR_UNSUPPORTED, "cuBLASLt has no kernel for this product with a bias");

    const Layout *result = &call->operand[0].layout;
    int outer = result->rank > 3 ? result->rank - 3 : 0;
    TRY(prepare_cublas(handle->cublas, queue, workspace_start(call), workspace_bytes(call)));
    for (int64_t index = 0; index < count_over(result, outer); index++)
        TRY(multiply(handle->cublas, call, outer, index));
    return XM_OK;
}

XStatus cuda_product(Queue queue, const KernelCall *call) {
    if (product_is_tiny(call))
        return tiny_product(queue, call);
    Handle *handle;
    TRY(borrow_handle(queue.device, &handle));
    XStatus status = run_product(handle, queue, call);
    return_handle(queue.device, handle);
    return status;
}

XStatus cuda_biased_product(Queue queue, const KernelCall *call) {
    return cuda_product(queue, call);
}
