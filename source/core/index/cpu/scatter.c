/* Adding at indices, as scatter.h describes. */
#include "core/index/scatter.h"
#include "core/cpu/kernels.h"
#include "core/cpu/vector.h"
#include "core/index/cpu/targets.h"

XStatus cpu_find_targets(const KernelCall *call) {
    const Operand *indices = &call->operand[1];
    uint64_t length = call->seed;
    int64_t count = operand_count(indices);
    int64_t first_wrong = count;
    uint64_t targets[RUN];
    for (int64_t place = 0, read = 0; place < count; place += read) {
        read = read_targets(indices, place, count, (int64_t)length, targets);
        for (int64_t i = 0; i < read; i++) {
            if (targets[i] >= length) {
                targets[i] = length;
                first_wrong = lesser(first_wrong, place + i);
            }
        }
        run_narrow((Run){&call->operand[0], place, read}, targets);
    }
    return first_wrong < count ? cpu_mistake(call, index_mistake(call, indices, first_wrong, (int64_t)length))
                               : XM_OK;
}

/* The tasks of both steps run through all chunks or ranks for one group of columns after another. */
VECTORIZED static void chunks_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Scattering scattering = scattering_of(call, false);
    for (int64_t task = begin; task < end; task++) {
        if (scattering.form.part == XM_F32)
            sum_chunk(call, &scattering, XM_F32, task % scattering.chunks, task / scattering.chunks);
        else
            sum_chunk(call, &scattering, scattering.form.part, task % scattering.chunks,
                      task / scattering.chunks);
    }
}

VECTORIZED static void runs_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Scattering scattering = scattering_of(call, false);
    for (int64_t task = begin; task < end;) {
        int64_t rank = task % scattering.places;
        if (scattering.form.part == XM_F32)
            add_run(call, &scattering, XM_F32, rank, task / scattering.places);
        else
            add_run(call, &scattering, scattering.form.part, rank, task / scattering.places);
        task += end_of_run(call, scattering.places, rank) - rank;
    }
}

XStatus cpu_scatter_add(const KernelCall *call) {
    Scattering scattering = scattering_of(call, false);
    int64_t cost = 4 + scattering.numbers / scattering.groups;
    if (scattering.chunks > 0)
        cpu_for(call, scattering.chunks * scattering.groups, cost << scattering.chunk_bits, chunks_part);
    cpu_for(call, scattering.places * scattering.groups, cost, runs_part);
    return XM_OK;
}
