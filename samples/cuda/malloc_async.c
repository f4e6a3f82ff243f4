/* Puts cudaMallocAsync under a pool, so that xmem shares CUDA's own memory pool with the rest of a program.
 * xmem asks it for large segments, and divides and caches them as usual. */
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <xmem.h>

enum { GPU = 0, COUNT = 1 << 20, STEPS = 100 };

/* ---- the allocator ---- */

/* Callbacks may come from several threads at once. */
typedef struct {
    cudaMemPool_t cuda_pool;
    atomic_size_t allocations, frees;
} Source;

static XStatus start(void *payload, int dev_id) {
    Source *source = payload;
    return cudaDeviceGetMemPool(&source->cuda_pool, dev_id) == cudaSuccess ? XM_OK : XM_ERR_UNSUPPORTED;
}

/* CUDA's pool keeps what it is given back in stream order, just as xmem needs: neither call has to wait. */
static void *allocate(void *payload, const XRequest *request) {
    Source *source = payload;
    void *segment = NULL;
    if (cudaMallocAsync(&segment, request->bytes, xm_stream_handle(request->stream)) != cudaSuccess) {
        (void)cudaGetLastError(); /* or a later CUDA call would report it again */
        return NULL;
    }
    source->allocations++;
    return segment;
}

static void give_back(void *payload, void *segment, size_t bytes, XStream *stream) {
    Source *source = payload;
    (void)bytes;
    if (cudaFreeAsync(segment, xm_stream_handle(stream)) == cudaSuccess)
        source->frees++;
}

static void trim(void *payload) {
    const Source *source = payload;
    (void)cudaMemPoolTrimTo(source->cuda_pool, 0);
}

static void report(void *payload, FILE *file) {
    Source *source = payload;
    uint64_t reserved = 0;
    (void)cudaMemPoolGetAttribute(source->cuda_pool, cudaMemPoolAttrReservedMemCurrent, &reserved);
    fprintf(file, "  cudaMallocAsync: %zu calls, %zu frees, %.1f MiB reserved\n", (size_t)source->allocations,
            (size_t)source->frees, (double)reserved / (1 << 20));
}

/* ---- a program that uses it ---- */

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "malloc_async: %s\n", otherwise);
        exit(EXIT_FAILURE);
    }
}

static void check(XStatus status) {
    require(status == XM_OK, xm_last_error());
}

/* Each step takes a new tensor from the pool, and gives it back. */
static void accumulate(XTensor *total, const XTensor *term, int steps) {
    for (int step = 0; step < steps; step++) {
        XScope scope = xm_scope_begin();
        check(xm_assign(total, xm_add(total, term)));
        xm_scope_end(scope);
    }
}

static void compute(XMem *pool, const Source *source) {
    static int32_t values[COUNT];
    for (int32_t i = 0; i < COUNT; i++)
        values[i] = i;

    XScope scope = xm_scope_begin();
    XTensor *term = xm_from_host(pool, XM_I32, XM_SHAPE(COUNT), values);
    XTensor *total = xm_zeros(pool, XM_I32, XM_SHAPE(COUNT));
    check(xm_set_name(term, "term"));
    check(xm_set_name(total, "total"));

    accumulate(total, term, 1);
    size_t after_one_step = source->allocations;
    accumulate(total, term, STEPS - 1);
    require(after_one_step > 0, "the pool has not used cudaMallocAsync");
    require(source->allocations == after_one_step, "the pool keeps growing");

    check(xm_read(total, values, sizeof values));
    for (int32_t i = 0; i < COUNT; i++)
        require(values[i] == STEPS * i, "a sum is wrong");
    check(xm_pool_report(pool, stdout));
    xm_scope_end(scope);
}

int main(void) {
    if (xm_gpu_count() == 0) {
        puts("There is no GPU here, so there is nothing to show.");
        return EXIT_SUCCESS;
    }
    Source source = {0};
    const XAllocator *allocator = XM_ALLOCATOR(.payload = &source, .start = start, .allocate = allocate,
                                               .free = give_back, .trim = trim, .report = report);
    XMem *pool = xm_pool_new(GPU, XM_POOL_OPTIONS(.source = allocator));
    require(pool != NULL, xm_last_error());
    compute(pool, &source);
    check(xm_pool_free(pool));
    require(source.frees == source.allocations, "not every segment has gone back");
    puts("The sums are right, and every segment has gone back to CUDA.");
    return EXIT_SUCCESS;
}
