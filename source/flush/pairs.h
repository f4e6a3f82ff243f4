/* Checking the pairs of xm_copy_many, before any of them is copied. */
#ifndef XMEM_FLUSH_PAIRS_H
#define XMEM_FLUSH_PAIRS_H

#include "tensor/tensor.h"

/* Whether a pair that has passed the check is one range of bytes on both sides. */
static inline bool pair_is_plain(const XTensor *dst, const XTensor *src) {
    return dst->row_major && src->row_major && !tensor_is_sparse(src) &&
           tensor_count(dst) == tensor_count(src);
}

typedef struct {
    bool all_plain;
    bool may_share; /* some destination's data with a clone */
} Survey;

/* Checks dtypes, shapes and overlaps. */
XStatus pairs_check(XTensor *const *dst, XTensor *const *src, size_t count, Survey *survey);

#endif
