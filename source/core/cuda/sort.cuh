/* A merge sort. Keys are unique, so an item's place in a run is the number of lesser keys there. */
#ifndef XMEM_CORE_CUDA_SORT_CUH
#define XMEM_CORE_CUDA_SORT_CUH

#include "core/cuda/grid.cuh"
#include "core/entries.h"

/* Makes sorted runs of BLOCK items. */
template <typename Source>
static __global__ void first_runs_kernel(CALL_PARAMETER, SortItem *items, int64_t count) {
    __shared__ int64_t keys[BLOCK];
    for (int64_t run = grid_thread() - threadIdx.x; run < count; run += grid_threads()) {
        int64_t length = lesser(BLOCK, count - run);
        SortItem item = {0, 0};
        if (threadIdx.x < length)
            item = Source::item(call, run + threadIdx.x);
        keys[threadIdx.x] = item.key;
        __syncthreads();
        int64_t place = run;
        for (int64_t other = 0; other < length; other++)
            place += keys[other] < item.key;
        if (threadIdx.x < length)
            items[place] = item;
        __syncthreads();
    }
}

static __device__ int64_t count_lesser(const SortItem *items, int64_t count, int64_t key) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (items[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Merges runs of `length` items, a power of two, in pairs. */
static __global__ void merge_runs_kernel(SortItem *to, const SortItem *from, int64_t count, int64_t length) {
    for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
        int64_t within = i & (length - 1);
        int64_t pair = i & ~(2 * length - 1);
        int64_t other = lesser((i - within) ^ length, count);
        to[pair + within + count_lesser(from + other, lesser(length, count - other), from[i].key)] = from[i];
    }
}

/* Sorts Source::item(call, i) for each i below `count`, which is not 0. `items` leads to room for twice as
 * many, and afterwards to the half that will hold them. */
template <typename Source>
static XStatus sort_items(Queue queue, const KernelCall *call, int64_t count, SortItem **items) {
    SortItem *spare = *items + count;
    TRY(launch(queue, first_runs_kernel<Source>, count, BLOCK, *call, *items, count));
    for (int64_t length = BLOCK; length < count; length *= 2) {
        SortItem *merged = spare;
        TRY(launch(queue, merge_runs_kernel, count, BLOCK, merged, *items, count, length));
        spare = *items;
        *items = merged;
    }
    return XM_OK;
}

#endif
