/* The pairs of xm_copy_many. */
#ifndef XMEM_FLUSH_PAIRS_H
#define XMEM_FLUSH_PAIRS_H

#include "tensor/acquire.h"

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

/* For a plain pair that the gate holds, destination first: its bytes, and the padding that both have. */
static inline Piece pair_piece(const Use *pair) {
    return (Piece){pair[0].data, pair[1].data, tensor_bytes(pair[0].tensor)};
}

static inline size_t pair_padding(const Use *pair) {
    size_t bytes = tensor_bytes(pair[0].tensor);
    return min_size(buffer_padding(pair[0].hold.buffer, pair[0].data + bytes),
                    buffer_padding(pair[1].hold.buffer, pair[1].data + bytes));
}

/* Checks dtypes, shapes and overlaps. */
XStatus pairs_check(XTensor *const *dst, XTensor *const *src, size_t count);

/* Copies the list and sets the status if it is of the usual kind: plain pairs from one pool to one pool, with
 * no tensor that is locked or shares anything. Else it returns false, having done nothing. */
bool copy_usual_pairs(XTensor *const *dst, XTensor *const *src, size_t count, XStatus *status);

#endif
