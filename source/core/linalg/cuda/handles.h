/* The handles of cuBLAS and cuSOLVER. One serves one call at a time, and is given its stream and workspace
 * anew for each. So a device has as many as it has had simultaneous callers, and they last as long as the
 * process. */
#ifndef XMEM_CORE_LINALG_CUDA_HANDLES_H
#define XMEM_CORE_LINALG_CUDA_HANDLES_H

#include <cublas_v2.h>
#include <cusolverDn.h>

#include "core/cuda/kernels.h"

typedef struct Handle {
    cublasHandle_t cublas;
    cusolverDnHandle_t cusolver; /* this and `jacobi` are NULL until need_cusolver */
    gesvdjInfo_t jacobi;
    struct Recipe *recipes; /* NULL until the first is wanted */
    struct Handle *next;
} Handle;

static inline cublasOperation_t cublas_operation(bool transposed) {
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

XStatus cublas_check(cublasStatus_t status, const char *what);
XStatus cusolver_check(cusolverStatus_t status, const char *what);

/* The device is the current one. */
XStatus borrow_handle(const Device *device, Handle **borrowed);
void return_handle(const Device *device, Handle *handle);
XStatus need_cusolver(Handle *handle);

XStatus prepare_cublas(cublasHandle_t cublas, Queue queue, char *workspace, size_t bytes);

#endif
