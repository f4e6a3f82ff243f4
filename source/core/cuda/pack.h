/* Packs: neighbouring numbers that a thread loads or stores in one access. A GPU reaches the speed of its
 * memory only with wide accesses, and with some 32 bytes a thread under way at once. */
#ifndef XMEM_CORE_CUDA_PACK_H
#define XMEM_CORE_CUDA_PACK_H

#include "base/size.h"
#include "core/kernel.h"

enum { WIDEST_ACCESS = 16 };

/* Whether packs of `n` along the last axis are aligned, in every row. The last of a row may be cut short. */
static inline bool packs_are_aligned(const Operand *operand, int64_t n) {
    const Layout *layout = &operand->layout;
    size_t alignment = min_size(WIDEST_ACCESS, (size_t)n * xm_dtype_size(operand->dtype));
    bool are_aligned = last_stride(operand, 1) == 1 && (uintptr_t)operand->data % alignment == 0;
    for (int axis = 0; axis < layout->rank - 1; axis++)
        are_aligned &= layout->stride[axis] % n == 0;
    return are_aligned;
}

#endif
