/* Dense products through cuBLAS. */
#include <cublas_v2.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/blas.h"
#include "core/cuda/kernels.h"
#include "device/device.h"

static XStatus cublas_check(cublasStatus_t status, const char *what) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return XM_OK;
    (void)cudaGetLastError(); /* or the next call that looks would take it for its own */
    return fail(status == CUBLAS_STATUS_ALLOC_FAILED ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE, "%s failed: %s",
                what, cublasGetStatusString(status));
}

/* ---- handles ---- */

/* A handle serves one call at a time, and is given its stream and workspace anew for each. So a device has as
 * many as it has had simultaneous callers, and they last as long as the process. */
typedef struct Handle {
    cublasHandle_t cublas;
    struct Handle *next;
} Handle;

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static Handle *idle[MAX_DEVICES];

/* Partial sums of 16-bit products stay in f32. */
static XStatus create_cublas(cublasHandle_t *cublas) {
    TRY(cublas_check(cublasCreate(cublas), "cublasCreate"));
    XStatus status = cublas_check(
        cublasSetMathMode(*cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "cublasSetMathMode");
    if (status != XM_OK)
        cublasDestroy(*cublas);
    return status;
}

static XStatus borrow_handle(const Device *device, Handle **borrowed) {
    pthread_mutex_lock(&idle_mutex);
    Handle *handle = idle[device_index(device)];
    if (handle)
        idle[device_index(device)] = handle->next;
    pthread_mutex_unlock(&idle_mutex);

    if (!handle) {
        handle = malloc(sizeof *handle);
        XStatus status = handle ? create_cublas(&handle->cublas) : fail_records();
        if (status != XM_OK) {
            free(handle);
            return status;
        }
    }
    *borrowed = handle;
    return XM_OK;
}

static void return_handle(const Device *device, Handle *handle) {
    pthread_mutex_lock(&idle_mutex);
    handle->next = idle[device_index(device)];
    idle[device_index(device)] = handle;
    pthread_mutex_unlock(&idle_mutex);
}

/* Setting the stream forgets the workspace, so it comes first. A pool's step may be finer than cuBLAS wants;
 * the size is the same wherever the workspace lies, since it steers the choice of algorithm. */
static XStatus prepare_handle(cublasHandle_t cublas, Queue queue, const Operand *workspace) {
    const size_t alignment = 256;
    size_t skipped = -(uintptr_t)workspace->data % alignment;
    TRY(cublas_check(cublasSetStream(cublas, queue.handle), "cublasSetStream"));
    return cublas_check(
        cublasSetWorkspace(cublas, workspace->data + skipped, (size_t)operand_count(workspace) - alignment),
        "cublasSetWorkspace");
}

/* ---- products ---- */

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
    XStatus status = prepare_handle(handle->cublas, queue, &call->operand[3]);
    for (int64_t index = 0; index < count_over(result, outer) && status == XM_OK; index++)
        status = multiply(handle->cublas, call, outer, index);
    return_handle(queue.device, handle);
    return status;
}
