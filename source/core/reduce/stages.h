/* Runs a reduction as one or more stages. */
#ifndef XMEM_CORE_REDUCE_STAGES_H
#define XMEM_CORE_REDUCE_STAGES_H

#include "core/reduce/reduction.h"
#include "tensor/tensor.h"

/* Bit n stands for axis n. */
typedef uint32_t AxisMask;

static inline bool mask_has(AxisMask mask, int axis) {
    return mask >> axis & 1;
}

/* Reduces the masked axes of x into a row-major result that is not empty, and has the elements of the others.
 * `how` is complete but for what differs between stages. */
XStatus reduce_into(XTensor *result, const XTensor *x, AxisMask mask, Reduction how);

#endif
