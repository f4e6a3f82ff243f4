/* The limit of the bus: one copy between pinned memory and the GPU. */
#include <math.h>

#include "cell.h"
#include "common/fail.h"
#include "common/pattern.h"
#include "common/timing.h"
#include "contents.h"

typedef struct {
    const Cell *cell;
    const List *block;
    void *host, *gpu;
    size_t version;
} Copy;

static double sample_copy(void *context) {
    Copy *copy = context;
    bool up = copy->cell->direction == UP;
    copy->version = pattern_next_version();
    if (up)
        pattern_write(copy->block, &copy->host, copy->version);
    else
        contents_write_block(copy->block, copy->gpu, copy->version);
    gpu_wait();

    double start = now();
    CUDA(cudaMemcpyAsync(up ? copy->gpu : copy->host, up ? copy->host : copy->gpu, copy->block->bytes,
                         cell_copy_kind(copy->cell), copy->cell->rig->stream));
    gpu_wait();
    return now() - start;
}

static double measure_copy(const Cell *cell, void *host, void *gpu) {
    Entry entry;
    List block = list_as_one_block(cell->list, &entry);
    Copy copy = {cell, &block, host, gpu};
    double seconds = median_seconds(sample_copy, &copy, cell->rig->budget);
    if (cell->direction == UP)
        contents_check_block(&block, gpu, copy.version, "one copy");
    else
        pattern_check(&block, &host, copy.version, "one copy");
    return seconds;
}

/* CUDA's pinned memory and a pool's can differ in page size, and so in speed. The faster is the limit. */
double measure_limit(const Cell *cell) {
    size_t bytes = cell->list->bytes;
    void *gpu = NULL;
    void *pinned_by_cuda = NULL;
    void *pinned_by_xmem = made(xm_alloc(cell->rig->pinned, bytes));
    CUDA(cudaMalloc(&gpu, bytes));
    CUDA(cudaMallocHost(&pinned_by_cuda, bytes));

    double seconds = fmin(measure_copy(cell, pinned_by_cuda, gpu), measure_copy(cell, pinned_by_xmem, gpu));

    CUDA(cudaFreeHost(pinned_by_cuda));
    CUDA(cudaFree(gpu));
    succeed(xm_free(cell->rig->pinned, pinned_by_xmem));
    return seconds;
}
