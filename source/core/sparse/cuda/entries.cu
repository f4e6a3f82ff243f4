/* The sparse kernels of independent steps, and reductions. */
#include "core/cuda/grid.cuh"
#include "core/sparse/fold.h"
#include "core/sparse/steps.h"

/* A warp takes a stretch of steps in several turns, if there are enough, so that its searches get hints. Each
 * thread of a merge reads lines of its own, and the caches hold those of only so many. */
static int turns_for(KernelId id, int64_t steps) {
    constexpr int64_t ENOUGH_THREADS = 1 << 19;
    constexpr int64_t MERGING_THREADS = 1 << 16;
    constexpr int64_t MOST_TURNS = 8;
    return static_cast<int>(id == KERNEL_MARK_MERGED
                                ? parts_to_cover(steps, MERGING_THREADS)
                                : lesser(parts_to_cover(steps, ENOUGH_THREADS), MOST_TURNS));
}

#define DEFINE_STEPS(ID, name)                                                                              \
    static __global__ void name##_kernel(CALL_PARAMETER_OF(WORKS_ON_PAIRS(KERNEL_##ID) ? 6 : 4), Walk walk, \
                                         int64_t count, int turns) {                                        \
        await_earlier_kernels();                                                                            \
        const KernelCall &call = descriptor;                                                                \
        int64_t first = grid_thread() / WARP * WARP * turns + threadIdx.x % WARP;                           \
        _Pragma("unroll 1") for (int64_t i = first; i < lesser(first + WARP * turns, count); i += WARP)     \
            name##_step(&call, &walk, i);                                                                   \
    }                                                                                                       \
    XStatus cuda_##name(Queue queue, const KernelCall *call) {                                              \
        int64_t count = step_count(call);                                                                   \
        int turns = turns_for(call->id, count);                                                             \
        return launch_grid(queue, name##_kernel, {parts_to_cover(count, BLOCK * turns), 1}, *call,          \
                           walk_begin(call), count, turns);                                                 \
    }
STEPWISE_KERNELS(DEFINE_STEPS)

static __global__ void __launch_bounds__(WARP *WARP)
    fold_kernel(CALL_PARAMETER, Folding folding, int64_t numbers) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    for (int64_t number = blockIdx.x; number < numbers; number += gridDim.x)
        fold_number(&call, &folding, number);
}

XStatus cuda_fold_entries(Queue queue, const KernelCall *call) {
    constexpr int64_t ENTRIES_OF_A_THREAD = 16;
    Folding folding = folding_of(call);
    int64_t rows = last_dim(&call->operand[1], 2);
    int64_t numbers = rows * folding.form.parts;
    int team = WARP;
    while (team < WARP * WARP && team * ENTRIES_OF_A_THREAD < call->operand[1].entries / rows)
        team *= 2;
    return launch_grid(queue, fold_kernel, {lesser(numbers, MOST_BLOCKS), 1, team}, *call, folding, numbers);
}
