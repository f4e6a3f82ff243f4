/* Names for the operands that list.h describes. */
#ifndef XMEM_CORE_REDUCE_OPERANDS_H
#define XMEM_CORE_REDUCE_OPERANDS_H

#include "core/kernel.h"

enum { RESULT, SOURCE, WEIGHT, BIAS, LABELS = WEIGHT, LOSS_GRADIENT = BIAS };

static inline int64_t row_count(const Operand *operand) {
    return count_over(&operand->layout, operand->layout.rank - 1);
}

#endif
