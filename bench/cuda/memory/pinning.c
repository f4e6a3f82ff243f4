#include "pinning.h"

#include "common/fail.h"
#include "common/table.h"
#include "common/timing.h"
#include "cuda/gpu.h"
#include "memory/workload.h"

enum { PINNED_BYTES = 1 << 30, TARGET_SPEEDUP = 5 };

static void check_pinned(const char *memory) {
    struct cudaPointerAttributes first;
    struct cudaPointerAttributes last;
    CUDA(cudaPointerGetAttributes(&first, memory));
    CUDA(cudaPointerGetAttributes(&last, memory + PINNED_BYTES - 1));
    if (first.type != cudaMemoryTypeHost || last.type != cudaMemoryTypeHost)
        fail("CUDA does not know the pinned pool's block as pinned memory");
}

static double sample_pool(void *reserved_bytes) {
    double start = now();
    XMem *pool = made(xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED)));
    void *memory = made(xm_alloc(pool, PINNED_BYTES));
    double seconds = now() - start;

    check_pinned(memory);
    *(size_t *)reserved_bytes = xm_pool_stat(pool, XM_RESERVED_BYTES);
    succeed(xm_free(pool, memory));
    succeed(xm_pool_free(pool));
    return seconds;
}

static double sample_host_alloc(void *context) {
    (void)context;
    void *memory = NULL;
    double start = now();
    CUDA(cudaHostAlloc(&memory, PINNED_BYTES, cudaHostAllocDefault));
    double seconds = now() - start;
    CUDA(cudaFreeHost(memory));
    return seconds;
}

void pinning_print(void) {
    static const Column columns[] = {{"xmem", 6},     {"MiB held", 8}, {"cudaHostAlloc", 13},
                                     {"Speed-up", 8}, {"Target", -10}, {NULL}};
    size_t reserved_bytes = 0;
    double ours = median_seconds(sample_pool, &reserved_bytes, 0);
    double theirs = median_seconds(sample_host_alloc, NULL, 0);

    printf("\nMilliseconds to get %.0f MiB of pinned memory, from a new pool and from CUDA.\n",
           mebibytes(PINNED_BYTES));
    Table table = table_begin(columns);
    table_cell(&table, "%.1f", ours * 1e3);
    table_cell(&table, "%.1f", mebibytes(reserved_bytes));
    table_cell(&table, "%.1f", theirs * 1e3);
    table_cell(&table, "%.1fx", theirs / ours);
    table_cell(&table, "%dx: %s", TARGET_SPEEDUP, verdict(theirs >= TARGET_SPEEDUP * ours));
}
