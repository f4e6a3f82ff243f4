/* xmem's own calls, with their allocation and bookkeeping. */
#include "cell.h"
#include "common/fail.h"
#include "common/timing.h"
#include "contents.h"
#include "pair.h"

enum { FEWEST_SAMPLES = 15 };

typedef struct {
    XMem *from, *to;
    bool scattered;
    Tensors tensors;
} Flush;

static double sample_flush(void *context) {
    Flush *flush = context;
    if (flush->scattered)
        tensors_scatter(&flush->tensors, flush->from);
    else
        tensors_flush(&flush->tensors, flush->from);
    contents_write(&flush->tensors);
    return tensors_flush(&flush->tensors, flush->to);
}

static double measure_flush(const Cell *cell) {
    XMem *from = cell->direction == UP ? cell_host_pool(cell) : cell->rig->gpu;
    XMem *to = cell->direction == UP ? cell->rig->gpu : cell_host_pool(cell);
    Flush flush = {from, to, cell_is_scattered(cell), tensors_new(cell->list, to)};
    double seconds = median_of_at_least(FEWEST_SAMPLES, sample_flush, &flush, cell->rig->budget);
    contents_check(&flush.tensors, flush.tensors.version, "xm_flush");
    tensors_free(&flush.tensors);
    return seconds;
}

static double sample_copy_many(void *context) {
    Pair *pair = context;
    contents_write(&pair->source);
    succeed(xm_sync(GPU_ID));

    double start = now();
    succeed(xm_copy_many(pair->destination.handles, pair->source.handles, pair->source.list->count));
    succeed(xm_sync(GPU_ID));
    return now() - start;
}

static double measure_copy_many(const Cell *cell) {
    Pair pair = pair_new(cell);
    double seconds = median_of_at_least(FEWEST_SAMPLES, sample_copy_many, &pair, cell->rig->budget);
    contents_check(&pair.destination, pair.source.version, "xm_copy_many");
    pair_free(&pair);
    return seconds;
}

double measure_xmem(const Cell *cell) {
    return cell->direction == DOWN && cell_is_scattered(cell) ? measure_copy_many(cell) : measure_flush(cell);
}
