/* The kernels of a running sum. Both cut each row into stretches of as many columns as the seed says, and sum
 * in f64, or for booleans and integers in u64. Their operands have two axes of rows.
 *
 * STRETCH_SUMS  The sum of each stretch [..., stretches], in that type, and x.
 * CUMSUM        The result, x, and if there are several stretches, the running sums of their sums. */
#ifndef XMEM_CORE_REDUCE_SCAN_H
#define XMEM_CORE_REDUCE_SCAN_H

#include "core/reduce/operands.h"

enum { CARRIES = SOURCE + 1 };

/* The parameter: 1 if the sums run from the end of the row, where the first stretch then lies. */
enum { SCAN_REVERSES };

/* Where fewer rows lie side by side, a warp goes along one. Otherwise each thread has its own. */
enum { FEWEST_ROWS_ABREAST = 8 };

/* The call itself if it runs forward, or else a copy whose rows start at their ends. */
static inline const KernelCall *running_forward(const KernelCall *call, KernelCall *copy) {
    if (call->parameter[SCAN_REVERSES] == 0)
        return call;
    *copy = *call;
    for (int i = call->id == KERNEL_CUMSUM ? RESULT : SOURCE; i <= SOURCE; i++) {
        Operand *operand = &copy->operand[i];
        operand->data +=
            (last_dim(operand, 1) - 1) * last_stride(operand, 1) * (int64_t)xm_dtype_size(operand->dtype);
        operand->layout.stride[operand->layout.rank - 1] *= -1;
    }
    return copy;
}

#endif
