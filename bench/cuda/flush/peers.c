/* The ways to move a list with CUDA alone. */
#include <stdlib.h>
#include <string.h>

#include "cell.h"
#include "common/fail.h"
#include "common/timing.h"
#include "contents.h"
#include "pair.h"

typedef struct Copies Copies;

typedef struct {
    const char *name;
    void (*start)(const Copies *copies); /* NULL where this CUDA lacks the call */
} Method;

struct Copies {
    const Cell *cell;
    const Method *method;
    Pair pair; /* locked throughout */
    void *const *to;
    const void *const *from;
    size_t *sizes;
};

static void copy_each(const Copies *copies) {
    const Cell *cell = copies->cell;
    for (size_t i = 0; i < cell->list->count; i++)
        CUDA(cudaMemcpyAsync(copies->to[i], copies->from[i], copies->sizes[i], cell_copy_kind(cell),
                             cell->rig->stream));
}

#if CUDART_VERSION >= 13000
static void copy_batch(const Copies *copies) {
    struct cudaMemcpyAttributes attributes = {.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
    size_t first_copy = 0;
    CUDA(cudaMemcpyBatchAsync(copies->to, copies->from, copies->sizes, copies->cell->list->count, &attributes,
                              &first_copy, 1, copies->cell->rig->stream));
}
#else
#define copy_batch NULL
#endif

static void pack_into_malloc(const Copies *copies) {
    const List *list = copies->cell->list;
    cudaStream_t stream = copies->cell->rig->stream;
    char *buffer = malloc(list->span);
    if (!buffer)
        fail("malloc has no room for %zu bytes", list->span);

    if (copies->cell->direction == UP) {
        for (size_t i = 0; i < list->count; i++)
            memcpy(buffer + list->entries[i].offset, copies->from[i], copies->sizes[i]);
        CUDA(cudaMemcpyAsync(copies->to[0], buffer, list->span, cudaMemcpyHostToDevice, stream));
        CUDA(cudaStreamSynchronize(stream));
    } else {
        CUDA(cudaMemcpyAsync(buffer, copies->from[0], list->span, cudaMemcpyDeviceToHost, stream));
        CUDA(cudaStreamSynchronize(stream));
        for (size_t i = 0; i < list->count; i++)
            memcpy(copies->to[i], buffer + list->entries[i].offset, copies->sizes[i]);
    }
    free(buffer);
}

static const Method methods[PEER_COUNT] = {
    [COPY_EACH] = {"a copy per tensor", copy_each},
    [COPY_BATCH] = {"cudaMemcpyBatchAsync", copy_batch},
    [PACK_INTO_MALLOC] = {"packing into malloc", pack_into_malloc},
};

static double sample_method(void *context) {
    Copies *copies = context;
    contents_write(&copies->pair.source);
    gpu_wait();

    double start = now();
    copies->method->start(copies);
    gpu_wait();
    return now() - start;
}

static double measure_method(Copies *copies, const Method *method) {
    if (!method->start)
        return 0;
    copies->method = method;
    double seconds = median_seconds(sample_method, copies, copies->cell->rig->budget);
    contents_check(&copies->pair.destination, copies->pair.source.version, method->name);
    return seconds;
}

void measure_peers(const Cell *cell, double seconds[PEER_COUNT]) {
    const List *list = cell->list;
    Copies copies = {.cell = cell, .pair = pair_new(cell), .sizes = new_array(list->count, sizeof(size_t))};
    tensors_lock(&copies.pair.source, XM_READ_WRITE);
    tensors_lock(&copies.pair.destination, XM_READ_WRITE);
    copies.to = copies.pair.destination.addresses;
    copies.from = (const void *const *)copies.pair.source.addresses;
    for (size_t i = 0; i < list->count; i++)
        copies.sizes[i] = list->entries[i].bytes;

    for (Peer peer = 0; peer < PEER_COUNT; peer++)
        seconds[peer] = measure_method(&copies, &methods[peer]);

    tensors_unlock(&copies.pair.source);
    tensors_unlock(&copies.pair.destination);
    pair_free(&copies.pair);
    free(copies.sizes);
}
