/* Kernels on sparse entries. */
#include "core/cuda/grid.cuh"
#include "core/sparse/steps.h"

/* ---- kernels of independent steps ---- */

#define DEFINE_STEPS(ID, name)                                                              \
    static __global__ void name##_kernel(CALL_PARAMETER, ElementForm form, int64_t count) { \
        await_earlier_kernels();                                                            \
        const KernelCall &call = descriptor;                                                \
        for (int64_t i = grid_thread(); i < count; i += grid_threads())                     \
            name##_step(&call, form, i);                                                    \
    }                                                                                       \
    XStatus cuda_##name(Queue queue, const KernelCall *call) {                              \
        int64_t count = step_count(call);                                                   \
        return launch(queue, name##_kernel, count, BLOCK, *call, step_form(call), count);   \
    }
STEPWISE_KERNELS(DEFINE_STEPS)

/* ---- from dense to sparse ---- */

/* A warp counts the entries of each tile, or stores them from the place that its count has become. */
static __global__ void tiles_kernel(CALL_PARAMETER, ElementForm form) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    int64_t *starts = reinterpret_cast<int64_t *>(call.operand[1].data);
    const Operand &dense = call.operand[2];
    bool collects = call.id == KERNEL_COLLECT_ENTRIES;
    int64_t count = operand_count(&dense);
    int64_t tiles = operand_count(&call.operand[1]);
    unsigned lane = threadIdx.x % WARP;
    for (int64_t tile = grid_thread() / WARP; tile < tiles; tile += grid_threads() / WARP) {
        int64_t entry = collects ? starts[tile] : 0;
        for (int64_t first = tile * ENTRY_TILE; first < lesser((tile + 1) * ENTRY_TILE, count);
             first += WARP) {
            int64_t key = first + lane;
            int64_t offset = key < count ? operand_offset(&dense, key) : 0;
            bool found = key < count && makes_entry(form, dense.data, offset);
            unsigned finders = __ballot_sync(WHOLE_WARP, found);
            if (found && collects)
                set_entry(&call.operand[0], entry + __popc(finders & ((1U << lane) - 1)), key, form,
                          dense.data, offset);
            entry += __popc(finders);
        }
        if (!collects && lane == 0)
            starts[tile] = entry;
    }
}

/* One block turns each count into the sum of those before it. Each thread takes a stretch of them. */
static __global__ void running_total_kernel(int64_t *counts, int64_t tiles, int64_t *total) {
    await_earlier_kernels();
    __shared__ int64_t stretch_totals[BLOCK];
    int64_t stretch = (tiles - 1) / BLOCK + 1;
    int64_t begin = threadIdx.x * stretch;
    int64_t end = lesser(begin + stretch, tiles);
    int64_t sum = 0;
    for (int64_t tile = begin; tile < end; tile++)
        sum += counts[tile];
    stretch_totals[threadIdx.x] = sum;
    __syncthreads();

    sum = 0;
    for (unsigned earlier = 0; earlier < threadIdx.x; earlier++)
        sum += stretch_totals[earlier];
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t count = counts[tile];
        counts[tile] = sum;
        sum += count;
    }
    if (threadIdx.x == BLOCK - 1)
        *total = sum;
}

static XStatus over_tiles(Queue queue, const KernelCall *call) {
    return launch(queue, tiles_kernel, operand_count(&call->operand[1]), BLOCK / WARP, *call,
                  element_form(call->operand[2].dtype));
}

XStatus cuda_count_entries(Queue queue, const KernelCall *call) {
    TRY(over_tiles(queue, call));
    return launch(queue, running_total_kernel, 1, 1, reinterpret_cast<int64_t *>(call->operand[1].data),
                  operand_count(&call->operand[1]), reinterpret_cast<int64_t *>(call->operand[0].data));
}

XStatus cuda_collect_entries(Queue queue, const KernelCall *call) {
    return over_tiles(queue, call);
}
