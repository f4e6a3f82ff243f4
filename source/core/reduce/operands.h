/* Names for the operands and parameters that kernels/reduce.h describes. */
#ifndef XMEM_CORE_REDUCE_OPERANDS_H
#define XMEM_CORE_REDUCE_OPERANDS_H

#include "core/kernel.h"

enum { RESULT, SOURCE, WEIGHT, BIAS, LABELS = WEIGHT, LOSS_GRADIENT = BIAS };
enum { RESULT_GRADIENT = SOURCE + 1, NORM_WEIGHT, SHARES_OF_SUMS, WEIGHT_SUMS, BIAS_SUMS };

/* The parameters of the norms. */
enum { NORM_EPSILON, NORM_CENTRES };

static inline int64_t row_count(const Operand *operand) {
    return count_over(&operand->layout, operand->layout.rank - 1);
}

#endif
