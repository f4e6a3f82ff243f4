/* Reading the indices of an operand, on the host and in kernels. */
#ifndef XMEM_CORE_INDEX_H
#define XMEM_CORE_INDEX_H

#include "core/kernel.h"

/* The integer at a row-major place, extended by its sign. */
PORTABLE uint64_t index_at(const Operand *indices, int64_t place) {
    return load_u64(indices->dtype, indices->data, operand_offset(indices, place));
}

/* The element of an axis that it names, a negative one from the end. Out of range, that is `length` or more.
 */
PORTABLE uint64_t index_target(const Operand *indices, int64_t place, int64_t length) {
    uint64_t index = index_at(indices, place);
    return scalar_is_signed_integer(indices->dtype) && (int64_t)index < 0 ? index + (uint64_t)length : index;
}

PORTABLE DeferredError index_error(const KernelCall *call, const Operand *indices, int64_t place,
                                   int64_t bound) {
    DeferredError error = {call->rule, place, index_at(indices, place), bound,
                           scalar_is_signed_integer(indices->dtype)};
    return error;
}

/* A GPU finds the last of equal indices in a hash table of 64-bit slots. That of a short list fits a block's
 * shared memory, and a longer one needs workspace. */
enum { SHORT_INDEX_LIST = 2048 };

static inline int64_t index_table_slots(int64_t count) {
    return (int64_t)2 << floor_log2(2 * (size_t)count - 1);
}

#endif
