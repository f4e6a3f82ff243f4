#include "peers.h"

#include <stdlib.h>
#include <string.h>

#include "common/timing.h"
#include "common/tsv.h"
#include "cuda/gpu.h"

static void note_time(Fastest *fastest, const char *allocator, double seconds) {
    if (fastest->seconds > 0 && fastest->seconds <= seconds)
        return;
    snprintf(fastest->allocator, sizeof fastest->allocator, "%s", allocator);
    fastest->seconds = seconds;
}

static cudaMemPool_t async_pool_new(void) {
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                          .location = {.type = cudaMemLocationTypeDevice, .id = GPU_ID}};
    cudaMemPool_t pool = NULL;
    uint64_t threshold = UINT64_MAX;
    CUDA(cudaMemPoolCreate(&pool, &properties));
    CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    return pool;
}

/* A request for no bytes gives NULL, which is not freed. */
static void async_free(void *address, cudaStream_t stream) {
    if (address)
        CUDA(cudaFreeAsync(address, stream));
}

static double async_play(const Workload *workload, cudaMemPool_t pool, cudaStream_t stream) {
    const Trace *trace = &workload->trace;
    double start = now();
    for (const TraceEvent *event = trace->events; event < trace->events + trace->event_count; event++) {
        void **address = &workload->addresses[event->block];
        if (event->frees)
            async_free(*address, stream);
        else
            CUDA(cudaMallocFromPoolAsync(address, trace->blocks[event->block].bytes, pool, stream));
    }
    double seconds = now() - start;

    for (size_t i = 0; i < trace->block_count; i++)
        if (trace->blocks[i].freed == NEVER_FREED)
            async_free(workload->addresses[i], stream);
    gpu_wait();
    return seconds;
}

void print_malloc_async(Table *table, const Workload *workload, Fastest *fastest) {
    cudaMemPool_t pool = async_pool_new();
    cudaStream_t stream = NULL;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    double seconds = async_play(workload, pool, stream);
    uint64_t reserved = 0;
    CUDA(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &reserved));
    CUDA(cudaMemPoolTrimTo(pool, 0));
    CUDA(cudaMemPoolDestroy(pool));
    CUDA(cudaStreamDestroy(stream));

    char held[32];
    char milliseconds[32];
    snprintf(held, sizeof held, "%.3f", (double)reserved / (double)workload->trace.peak_bytes);
    snprintf(milliseconds, sizeof milliseconds, "%.1f", seconds * 1e3);
    footprint_print_peer(table, workload, &(PeerFootprint){"cudaMallocAsync", held, "-", milliseconds, "-"});
    note_time(fastest, "cudaMallocAsync", seconds);
}

void print_torch(Table *table, const Workload *workload, const char *path, Fastest *fastest) {
    enum { TRACE, ALLOCATOR, HELD, REPEAT_CALLS, MILLISECONDS, TIGHT_MILLISECONDS, FIELD_COUNT };
    Tsv tsv = tsv_open(path);
    for (char *fields[FIELD_COUNT]; tsv_next(&tsv, fields, FIELD_COUNT);) {
        PeerFootprint peer = {fields[ALLOCATOR], fields[HELD], fields[REPEAT_CALLS], fields[MILLISECONDS],
                              fields[TIGHT_MILLISECONDS]};
        if (strcmp(fields[TRACE], workload->name) != 0)
            continue;
        char *end = NULL;
        double milliseconds = strtod(peer.milliseconds, &end);
        if (*end != '\0' || !(milliseconds >= 0))
            tsv_refuse(&tsv, peer.milliseconds, "is not a time in milliseconds");
        footprint_print_peer(table, workload, &peer);
        note_time(fastest, peer.allocator, milliseconds / 1e3);
    }
    tsv_close(&tsv);
}
