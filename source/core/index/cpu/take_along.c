/* Taking along an axis, a run of indices at a time. */
#include "core/cpu/kernels.h"
#include "core/index/cpu/targets.h"

enum { TAKE_COST = 8 };

/* With a constant size, each memcpy is one move. The steps count elements. */
static inline void take_each(char *to, const char *from, const uint64_t *targets, int64_t count,
                             int64_t by_target, int64_t by_place, int64_t bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * bytes, from + ((int64_t)targets[i] * by_target + i * by_place) * bytes,
               (size_t)bytes);
}

static void take_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *x = &call->operand[1];
    int64_t bytes = (int64_t)xm_dtype_size(x->dtype);
    int64_t by_target = last_stride(x, 1);
    int64_t by_place = last_stride(x, 2);
    uint64_t targets[RUN];
    for (int64_t place = begin, count = 0; place < end; place += count) {
        count = read_targets(&call->operand[2], place, end, last_dim(x, 1), targets);
        char *to = call->operand[0].data + place * bytes;
        const char *from = x->data + offset_over(&x->layout, x->layout.rank - 1, place) * bytes;
        if (bytes == 2)
            take_each(to, from, targets, count, by_target, by_place, 2);
        else if (bytes == 4)
            take_each(to, from, targets, count, by_target, by_place, 4);
        else if (bytes == 8)
            take_each(to, from, targets, count, by_target, by_place, 8);
        else
            take_each(to, from, targets, count, by_target, by_place, bytes);
    }
}

XStatus cpu_take_along(const KernelCall *call) {
    const Operand *indices = &call->operand[2];
    int64_t length = last_dim(&call->operand[1], 1);
    int64_t stray = first_stray(indices, length);
    if (stray >= 0)
        return cpu_defer_error(call, index_error(call, indices, stray, length));
    cpu_for(call, operand_count(indices), TAKE_COST, take_part);
    return XM_OK;
}
