/* Free and allocate in a GPU pool, against cudaMallocAsync. */
#include <stdint.h>

#include "common/churn.h"
#include "gpu.h"

static void *async_allocate(void *stream, size_t bytes) {
    void *block = NULL;
    CUDA(cudaMallocAsync(&block, bytes, stream));
    return block;
}

static void async_release(void *stream, void *block) {
    CUDA(cudaFreeAsync(block, stream));
}

static void async_finish(void *stream) {
    (void)stream;
    gpu_wait();
}

/* By default CUDA's pool gives its memory back at every wait, which no program that minds speed allows. */
static void let_cuda_keep_its_memory(void) {
    cudaMemPool_t pool = NULL;
    uint64_t threshold = UINT64_MAX;
    CUDA(cudaDeviceGetDefaultMemPool(&pool, GPU_ID));
    CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
}

int main(void) {
    if (!gpu_begin_section("Free and allocate on the GPU"))
        return 0;
    let_cuda_keep_its_memory();
    cudaStream_t stream = NULL;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    Allocator peer = {"cudaMallocAsync", async_allocate, async_release, async_finish, stream};
    churn_compare(GPU_ID, &peer, 0.1);
    CUDA(cudaStreamDestroy(stream));
    return 0;
}
