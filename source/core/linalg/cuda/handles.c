#include "core/linalg/cuda/handles.h"

#include <pthread.h>
#include <stdlib.h>

#include "device/device.h"

XStatus cublas_check(cublasStatus_t status, const char *what) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return XM_OK;
    (void)cudaGetLastError(); /* or the next call that looks would take it for its own */
    return fail(status == CUBLAS_STATUS_ALLOC_FAILED ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE, "%s failed: %s",
                what, cublasGetStatusString(status));
}

XStatus cusolver_check(cusolverStatus_t status, const char *what) {
    if (status == CUSOLVER_STATUS_SUCCESS)
        return XM_OK;
    (void)cudaGetLastError();
    return fail(status == CUSOLVER_STATUS_ALLOC_FAILED ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE,
                "%s failed with cuSOLVER's status %d", what, (int)status);
}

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

XStatus borrow_handle(const Device *device, Handle **borrowed) {
    pthread_mutex_lock(&idle_mutex);
    Handle *handle = idle[device_index(device)];
    if (handle)
        idle[device_index(device)] = handle->next;
    pthread_mutex_unlock(&idle_mutex);

    if (!handle) {
        handle = calloc(1, sizeof *handle);
        XStatus status = handle ? create_cublas(&handle->cublas) : fail_records();
        if (status != XM_OK) {
            free(handle);
            return status;
        }
    }
    *borrowed = handle;
    return XM_OK;
}

void return_handle(const Device *device, Handle *handle) {
    pthread_mutex_lock(&idle_mutex);
    handle->next = idle[device_index(device)];
    idle[device_index(device)] = handle;
    pthread_mutex_unlock(&idle_mutex);
}

XStatus need_cusolver(Handle *handle) {
    if (!handle->cusolver) {
        cusolverDnHandle_t cusolver;
        TRY(cusolver_check(cusolverDnCreate(&cusolver), "cusolverDnCreate"));
        handle->cusolver = cusolver;
    }
    if (!handle->jacobi) {
        gesvdjInfo_t jacobi;
        TRY(cusolver_check(cusolverDnCreateGesvdjInfo(&jacobi), "cusolverDnCreateGesvdjInfo"));
        handle->jacobi = jacobi;
    }
    return XM_OK;
}

/* Setting the stream forgets the workspace, so it comes first. */
XStatus prepare_cublas(cublasHandle_t cublas, Queue queue, char *workspace, size_t bytes) {
    TRY(cublas_check(cublasSetStream(cublas, queue.handle), "cublasSetStream"));
    return cublas_check(cublasSetWorkspace(cublas, workspace, bytes), "cublasSetWorkspace");
}
