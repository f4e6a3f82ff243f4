/* Reading indices on the host a batch at a time, which keeps the choice of dtype out of the loops. */
#ifndef XMEM_CORE_INDEX_CPU_TARGETS_H
#define XMEM_CORE_INDEX_CPU_TARGETS_H

#include "core/cpu/run.h"
#include "core/index.h"

/* As index_target, for up to RUN places from `first` on and before `end`. Gives their number. */
static inline int64_t read_targets(const Operand *indices, int64_t first, int64_t end, int64_t length,
                                   uint64_t *targets) {
    int64_t count = run_length(indices, first, end);
    run_widen((Run){indices, operand_offset(indices, first), count}, targets);
    if (scalar_is_signed_integer(indices->dtype))
        for (int64_t i = 0; i < count; i++)
            targets[i] += -(targets[i] >> 63) & (uint64_t)length;
    return count;
}

/* The first place whose index is out of range, or -1. */
static inline int64_t first_stray(const Operand *indices, int64_t length) {
    uint64_t targets[RUN];
    for (int64_t place = 0, count = operand_count(indices), read = 0; place < count; place += read) {
        read = read_targets(indices, place, count, length, targets);
        for (int64_t i = 0; i < read; i++)
            if (targets[i] >= (uint64_t)length)
                return place + i;
    }
    return -1;
}

#endif
