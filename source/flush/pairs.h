/* The pairs of xm_copy_many. */
#ifndef XMEM_FLUSH_PAIRS_H
#define XMEM_FLUSH_PAIRS_H

#include "tensor/tensor.h"

static inline bool same_dims(const XTensor *a, const XTensor *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = tensor_dims(a)[axis] == tensor_dims(b)[axis];
    return same;
}

/* Whether a pair that has passed the check is one range of bytes on both sides. */
static inline bool pair_is_plain(const XTensor *dst, const XTensor *src) {
    return dst->row_major && src->row_major && !tensor_is_sparse(src) &&
           tensor_count(dst) == tensor_count(src);
}

/* Whether one that has not been checked is valid and plain, if the two do not overlap. */
static inline bool pair_is_usual(const XTensor *dst, const XTensor *src) {
    return dst->dtype == src->dtype && same_dims(dst, src) && dst->row_major && src->row_major &&
           !tensor_is_sparse(dst) && !tensor_is_sparse(src);
}

/* Checks dtypes, shapes and overlaps. */
XStatus pairs_check(XTensor *const *dst, XTensor *const *src, size_t count);

/* Copies plain pairs, as one transfer for each two kinds of memory. */
XStatus pairs_send(XTensor *const *dst, XTensor *const *src, size_t count);

/* The same for a list that has not been checked, if it is of the usual kind: from one pool to one pool, with
 * no tensor that is locked, shares anything or can be spilled. Else it does nothing. */
XStatus pairs_send_if_usual(XTensor *const *dst, XTensor *const *src, size_t count, bool *is_usual);

#endif
