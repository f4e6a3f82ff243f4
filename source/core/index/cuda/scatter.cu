/* Adding at indices, as scatter.h describes. No two threads meet in an element. */
#include "core/cuda/grid.cuh"
#include "core/cuda/mistake.cuh"
#include "core/index/scatter.h"

static __global__ void find_targets_kernel(CALL_PARAMETER) {
    const Operand &keys = call.operand[0];
    int64_t length = static_cast<int64_t>(call.seed);
    for (int64_t place = grid_thread(); place < last_dim(&keys, 1); place += grid_threads()) {
        uint64_t target = index_target(&call.operand[1], place, length);
        if (target >= call.seed)
            leave_mistake(call, index_mistake(&call, &call.operand[1], place, length));
        store(keys, place, target < call.seed ? target : call.seed);
    }
}

XStatus cuda_find_targets(Queue queue, const KernelCall *call) {
    return launch(queue, find_targets_kernel, last_dim(&call->operand[0], 1), BLOCK, *call);
}

constexpr XDType ANY_PART = 0;

/* Neighbouring threads take neighbouring runs where the indexed axis is the innermost in memory, and
 * otherwise neighbouring columns. */
template <XDType PART, bool SUMS_CHUNKS>
static __global__ void step_kernel(CALL_PARAMETER, Scattering scattering) {
    XDType part = PART == ANY_PART ? scattering.form.part : PART;
    int64_t count = SUMS_CHUNKS ? scattering.chunks : scattering.places;
    bool runs_first = last_stride(&call.operand[0], 1) < last_stride(&call.operand[0], 2);
    int64_t inner_count = runs_first ? count : scattering.groups;
    for (int64_t task = grid_thread(); task < count * scattering.groups; task += grid_threads()) {
        int64_t outer = task / inner_count;
        int64_t inner = task - outer * inner_count;
        if constexpr (SUMS_CHUNKS)
            sum_chunk(&call, &scattering, part, runs_first ? inner : outer, runs_first ? outer : inner);
        else
            add_run(&call, &scattering, part, runs_first ? inner : outer, runs_first ? outer : inner);
    }
}

template <XDType PART>
static XStatus run_steps(Queue queue, const KernelCall *call, const Scattering &scattering) {
    if (scattering.chunks > 0)
        TRY(launch(queue, step_kernel<PART, true>, scattering.chunks * scattering.groups, BLOCK, *call,
                   scattering));
    return launch(queue, step_kernel<PART, false>, scattering.places * scattering.groups, BLOCK, *call,
                  scattering);
}

XStatus cuda_scatter_add(Queue queue, const KernelCall *call) {
    Scattering scattering = scattering_of(call, true);
    if (scattering.form.part == XM_F32)
        return run_steps<XM_F32>(queue, call, scattering);
    return scattering.form.part == XM_BF16 ? run_steps<XM_BF16>(queue, call, scattering)
                                           : run_steps<ANY_PART>(queue, call, scattering);
}
