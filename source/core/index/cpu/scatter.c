/* Adding at indices, as scatter.h describes. */
#include "core/index/scatter.h"
#include "core/cpu/kernels.h"
#include "core/cpu/vector.h"

XStatus cpu_find_targets(const KernelCall *call) {
    int64_t first_wrong = -1;
    for (int64_t place = last_dim(&call->operand[0], 1) - 1; place >= 0; place--)
        if (!find_target(call, place))
            first_wrong = place;
    if (first_wrong < 0)
        return XM_OK;
    return cpu_mistake(call, index_mistake(call, &call->operand[1], first_wrong, (int64_t)call->seed));
}

/* Defines a step's part, whose tasks run through `count` chunks or ranks for each group of columns. */
#define DEFINE_PART(step, count)                                                             \
    VECTORIZED static void step##_part(const KernelCall *call, int64_t begin, int64_t end) { \
        const Scattering scattering = scattering_of(call, false);                            \
        int64_t group = begin / scattering.count;                                            \
        for (int64_t task = begin, i = begin % scattering.count; task < end; task++) {       \
            if (scattering.form.part == XM_F32)                                              \
                step(call, &scattering, XM_F32, i, group);                                   \
            else                                                                             \
                step(call, &scattering, scattering.form.part, i, group);                     \
            i = i + 1 < scattering.count ? i + 1 : 0;                                        \
            group += i == 0;                                                                 \
        }                                                                                    \
    }
DEFINE_PART(sum_chunk, chunks)
DEFINE_PART(add_run, places)

XStatus cpu_scatter_add(const KernelCall *call) {
    Scattering scattering = scattering_of(call, false);
    int64_t cost = 4 + scattering.numbers / scattering.groups;
    if (scattering.chunks > 0)
        cpu_for(call, scattering.chunks * scattering.groups, cost << scattering.chunk_bits, sum_chunk_part);
    cpu_for(call, scattering.places * scattering.groups, cost, add_run_part);
    return XM_OK;
}
