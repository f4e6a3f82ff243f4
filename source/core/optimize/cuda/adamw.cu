#include "core/cuda/grid.cuh"
#include "core/optimize/adamw.h"

template <typename Wide, void update(Wide *, const Wide *)>
static __global__ void adamw_kernel(CALL_PARAMETER, int64_t count) {
    Wide p[MAX_PARAMETERS];
#pragma unroll
    for (int k = 0; k < MAX_PARAMETERS; k++)
        p[k] = static_cast<Wide>(call.parameter[k]);

    for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
        int64_t offset[ROLES];
        Wide x[ROLES];
#pragma unroll
        for (int role = 0; role < ROLES; role++) {
            offset[role] = operand_offset(&call.operand[role], i);
            x[role] = load<Wide>(call.operand[role], offset[role]);
        }
        update(x, p);
#pragma unroll
        for (int role = 0; role < GRADIENT; role++)
            store(call.operand[role], offset[role], x[role]);
    }
}

XStatus cuda_adamw(Queue queue, const KernelCall *call) {
    int64_t count = operand_count(&call->operand[WEIGHT]);
    auto kernel = call->operand[WEIGHT].dtype == XM_F64 ? adamw_kernel<double, adamw_f64>
                                                        : adamw_kernel<float, adamw_f32>;
    return launch(queue, kernel, count, BLOCK, *call, count);
}
