/* Kernels on sparse entries. */
#include "core/cpu/kernels.h"
#include "core/sparse/steps.h"

/* ---- kernels of independent steps ---- */

enum { ADDITIONS_IN_A_STEP = 32 };

#define DEFINE_STEPS(ID, name)                                                    \
    static void name##_part(const KernelCall *call, int64_t begin, int64_t end) { \
        ElementForm form = step_form(call);                                       \
        for (int64_t i = begin; i < end; i++)                                     \
            name##_step(call, form, i);                                           \
    }                                                                             \
    XStatus cpu_##name(const KernelCall *call) {                                  \
        cpu_for(call, step_count(call), ADDITIONS_IN_A_STEP, name##_part);        \
        return XM_OK;                                                             \
    }
STEPWISE_KERNELS(DEFINE_STEPS)

/* ---- from dense to sparse ---- */

/* Counts the entries of each tile, or stores them from the place that its count has become. */
static void tiles_part(const KernelCall *call, int64_t begin, int64_t end) {
    int64_t *starts = (int64_t *)call->operand[1].data;
    const Operand *dense = &call->operand[2];
    ElementForm form = element_form(dense->dtype);
    bool collects = call->id == KERNEL_COLLECT_ENTRIES;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t entry = collects ? starts[tile] : 0;
        int64_t end_key = lesser((tile + 1) * ENTRY_TILE, operand_count(dense));
        for (int64_t key = tile * ENTRY_TILE; key < end_key; key++) {
            int64_t offset = operand_offset(dense, key);
            if (!makes_entry(form, dense->data, offset))
                continue;
            if (collects)
                set_entry(&call->operand[0], entry, key, form, dense->data, offset);
            entry++;
        }
        if (!collects)
            starts[tile] = entry;
    }
}

XStatus cpu_count_entries(const KernelCall *call) {
    int64_t *starts = (int64_t *)call->operand[1].data;
    int64_t tiles = operand_count(&call->operand[1]);
    cpu_for(call, tiles, ENTRY_TILE, tiles_part);
    int64_t total = 0;
    for (int64_t tile = 0; tile < tiles; tile++) {
        int64_t count = starts[tile];
        starts[tile] = total;
        total += count;
    }
    *(int64_t *)call->operand[0].data = total;
    return XM_OK;
}

XStatus cpu_collect_entries(const KernelCall *call) {
    cpu_for(call, operand_count(&call->operand[1]), ENTRY_TILE, tiles_part);
    return XM_OK;
}
