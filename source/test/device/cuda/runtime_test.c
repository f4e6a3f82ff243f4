/* The library beside a program's own use of the CUDA runtime. */
#include <cuda_runtime_api.h>
#include <string.h>

#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("device/cuda/runtime", ON_GPU);

enum { BYTES = 5000 };

#define CHECK_CUDA(call) CHECK_TEXT(cudaGetErrorName(call), "cudaSuccess")

static cudaStream_t cuda_stream_new(void) {
    cudaStream_t own = NULL;
    CHECK_CUDA(cudaSetDevice(test_device()));
    CHECK_CUDA(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
    return own;
}

TEST(a_wrapped_cuda_stream_is_ordered_with_others_and_may_be_destroyed_with_work_pending) {
    Sample sample = sample_new(test_pool(), BYTES);
    sample_rewrite_slowly(&sample);
    cudaStream_t own = cuda_stream_new();
    XStream *stream = xm_stream_wrap(test_device(), own);
    CHECK_OK(xm_stream_set_current(stream));
    void *address = xm_lock(sample.tensor, XM_READ_WRITE);
    queue_slow_work();
    CHECK_CUDA(cudaMemsetAsync(address, 7, 100, own));
    CHECK_OK(xm_unlock(sample.tensor));
    memset(sample.values, 7, 100);

    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_CUDA(cudaStreamDestroy(own));
    CHECK_SAMPLE(sample);
    CHECK_OK(xm_stream_free(stream));
    CHECK_NULL(xm_stream_wrap(test_device(), cudaStreamPerThread), XM_ERR_UNSUPPORTED, "cudaStreamPerThread");
}

TEST(a_flush_is_refused_during_a_capture_and_leaves_the_graph_whole) {
    cudaStream_t own = cuda_stream_new();
    XStream *stream = xm_stream_wrap(test_device(), own);
    CHECK_OK(xm_stream_set_current(stream));
    Sample up = sample_new(pinned_pool(), BYTES);
    Sample down = sample_new(test_pool(), BYTES);
    Sample target = sample_new(test_pool(), BYTES);
    void *address = xm_lock(target.tensor, XM_READ_WRITE);

    /* The checks come after the capture, so that one that fails does not leave it open. */
    cudaGraph_t graph = NULL;
    CHECK_CUDA(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
    cudaError_t queued = cudaMemsetAsync(address, 7, BYTES, own);
    XStatus flushed_down = flush_one(down.tensor, host_pool());
    XStatus prefetched = xm_prefetch(&up.tensor, 1, test_pool());
    XStatus flushed_up = flush_one(up.tensor, test_pool());
    CHECK_CUDA(cudaStreamEndCapture(own, &graph));
    CHECK_CUDA(queued);
    CHECK_EQUAL(flushed_down, XM_ERR_UNSUPPORTED);
    CHECK_EQUAL(prefetched, XM_ERR_UNSUPPORTED);
    CHECK_FAILS(flushed_up, XM_ERR_UNSUPPORTED, "xm_flush", "captured");

    cudaGraphExec_t replay = NULL;
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    CHECK_CUDA(cudaGraphLaunch(replay, own));
    CHECK_OK(xm_unlock(target.tensor));
    CHECK_HOLDS(target.tensor, bytes_of(7, BYTES), BYTES);
    CHECK_OK(flush_one(up.tensor, test_pool()));
    CHECK_SAMPLE(up);
    CHECK_SAMPLE(down);

    CHECK_CUDA(cudaGraphExecDestroy(replay));
    CHECK_CUDA(cudaGraphDestroy(graph));
    CHECK_OK(xm_stream_free(stream));
    CHECK_CUDA(cudaStreamDestroy(own));
}

TEST(the_host_reaches_the_managed_memory_of_a_gpus_pool) {
    Sample sample = sample_new(extra_pool(test_device(), XM_POOL_OPTIONS(.kind = XM_MANAGED)), BYTES);
    sample_rewrite_slowly(&sample);
    void *address = xm_lock(sample.tensor, XM_READ_WRITE);
    struct cudaPointerAttributes attributes;
    CHECK_CUDA(cudaPointerGetAttributes(&attributes, address));
    CHECK_EQUAL(attributes.type, cudaMemoryTypeManaged);

    CHECK_OK(xm_sync(test_device()));
    CHECK_BYTES(address, sample.values, BYTES);
    memset(address, 3, BYTES);
    CHECK_OK(xm_unlock(sample.tensor));
    CHECK_HOLDS(xm_add(sample.tensor, sample.tensor), bytes_of(6, BYTES), BYTES);
}

static void free_cuda_memory(void *memory) {
    CHECK_CUDA(cudaFree(memory));
}

TEST(memory_from_cuda_malloc_can_be_wrapped) {
    void *memory = NULL;
    CHECK_CUDA(cudaSetDevice(test_device()));
    CHECK_CUDA(cudaMalloc(&memory, BYTES));
    CHECK_CUDA(cudaMemset(memory, 3, BYTES));
    XTensor *tensor = xm_wrap(test_device(), XM_U8, XM_SHAPE(BYTES), NULL, memory, free_cuda_memory, memory);
    CHECK_HOLDS(xm_add(tensor, tensor), bytes_of(6, BYTES), BYTES);
    CHECK_OK(flush_one(tensor, pinned_pool()));
    CHECK_HOLDS(tensor, bytes_of(3, BYTES), BYTES);
}
