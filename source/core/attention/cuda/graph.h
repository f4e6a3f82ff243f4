/* Attention as a graph of cuDNN's operations. HAS_CUDNN says whether its headers are there; the library is
 * opened as the program runs. */
#ifndef XMEM_CORE_ATTENTION_CUDA_GRAPH_H
#define XMEM_CORE_ATTENTION_CUDA_GRAPH_H

#include "core/attention/heads.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#if defined CUDNN_MAJOR && CUDNN_MAJOR == 9
#define HAS_CUDNN

#define CUDNN_FUNCTIONS(X)           \
    X(cudnnGetVersion)               \
    X(cudnnGetErrorString)           \
    X(cudnnCreate)                   \
    X(cudnnSetStream)                \
    X(cudnnBackendCreateDescriptor)  \
    X(cudnnBackendDestroyDescriptor) \
    X(cudnnBackendSetAttribute)      \
    X(cudnnBackendGetAttribute)      \
    X(cudnnBackendFinalize)          \
    X(cudnnBackendExecute)

typedef struct {
#define POINTER_TO(function) __typeof__(function) *(function);
    CUDNN_FUNCTIONS(POINTER_TO)
#undef POINTER_TO
} Cudnn;

/* All that a plan depends on. It has no padding, so it is compared as bytes. */
typedef struct {
    int64_t dtype, is_causal;
    int64_t sequences, heads, key_heads, positions, width;
    int64_t stride[ATTENDED + 1][3]; /* between sequences, heads and rows */
} Problem;

enum { MOST_DESCRIPTORS = 96 };

typedef struct {
    int count;
    cudnnBackendDescriptor_t at[MOST_DESCRIPTORS];
} Descriptors;

/* Zeros for none. */
typedef struct {
    cudnnBackendDescriptor_t descriptor;
    int64_t workspace; /* in bytes */
    Descriptors parts; /* it, and all that it may refer to */
} Plan;

/* With the first engine that cuDNN's heuristics name, that gives the same bits each time, and that compiles.
 */
cudnnStatus_t plan_make(const Cudnn *cudnn, cudnnHandle_t handle, const Problem *problem, Plan *plan);

void plan_destroy(const Cudnn *cudnn, Plan *plan);

cudnnStatus_t plan_run(const Cudnn *cudnn, cudnnHandle_t handle, const Plan *plan, const Heads *heads,
                       float *log_totals, void *workspace);

static inline bool cudnn_lacks_memory(cudnnStatus_t status) {
    return status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
           status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
}

/* A failure that may pass is no reason to take another kernel, which would give other bits. */
static inline bool cudnn_refuses(cudnnStatus_t status) {
    return status != CUDNN_STATUS_SUCCESS && !cudnn_lacks_memory(status) &&
           CUDNN_STATUS_CATEGORY(status) != CUDNN_STATUS_EXECUTION_FAILED;
}

#endif
#endif
