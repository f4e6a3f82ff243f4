/* Operands that run across the result's rows, as a transpose does. Both back ends then go by tiles, which use
 * whole lines of the cache on both sides. */
#ifndef XMEM_CORE_EVAL_AXES_H
#define XMEM_CORE_EVAL_AXES_H

#include "core/kernel.h"

/* Whether its elements lie closer along an axis than along the last one. */
static inline bool runs_along(const Operand *operand, int axis) {
    return operand->layout.stride[axis] > 0 && operand->layout.stride[axis] < last_stride(operand, 1);
}

/* The axis along which the first such operand has its elements closest, of those with some length; else -1.
 */
static inline int crossing_axis(const KernelCall *call) {
    enum { SHORTEST = 8 };
    for (const Operand *operand = call->operand; operand < call->operand + call->operand_count; operand++) {
        const Layout *layout = &operand->layout;
        int closest = -1;
        for (int axis = 0; axis < layout->rank - 1 && last_dim(operand, 1) >= SHORTEST; axis++)
            if (runs_along(operand, axis) && layout->dim[axis] >= SHORTEST &&
                (closest < 0 || layout->stride[axis] < layout->stride[closest]))
                closest = axis;
        if (closest >= 0)
            return closest;
    }
    return -1;
}

#endif
