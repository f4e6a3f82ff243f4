/* What the back ends' element-wise kernels share. */
#ifndef XMEM_CORE_MAP_KERNEL_H
#define XMEM_CORE_MAP_KERNEL_H

#include "core/kernel.h"
#include "core/map/arithmetic.h"
#include "core/map/formula.h"

/* The dtype of the wide type for a call of KERNEL_MAP. Only a condition differs from the other inputs. */
static inline XDType map_wide(const KernelCall *call) {
    size_t values = call->formula == FORMULA_MASK ? 1 : call->operand_count - 1;
    return wide_of(call->operand[values].dtype);
}

/* Launches a call as two: up to an index of one axis, and from there on. */
static inline XStatus launch_in_two(Launcher *launcher, Queue queue, const KernelCall *call, int axis,
                                    int64_t first_length) {
    KernelCall part = *call;
    for (size_t k = 0; k < call->operand_count; k++)
        part.operand[k].layout.dim[axis] = first_length;
    TRY(launcher(queue, &part));
    for (size_t k = 0; k < call->operand_count; k++) {
        Operand *operand = &part.operand[k];
        operand->data +=
            (size_t)(first_length * operand->layout.stride[axis]) * xm_dtype_size(operand->dtype);
        operand->layout.dim[axis] = call->operand[k].layout.dim[axis] - first_length;
    }
    return launcher(queue, &part);
}

#endif
