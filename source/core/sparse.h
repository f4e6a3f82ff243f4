/* Work on sparse tensors, on their own device, for other operations. Results belong to no scope. */
#ifndef XMEM_CORE_SPARSE_H
#define XMEM_CORE_SPARSE_H

#include "tensor/acquire.h"

/* A copy of a permuted sparse view, in `pool` on the same device, with its keys in the view's row-major
 * order. */
XTensor *sparse_sorted(const XTensor *view, XMem *pool);

/* dense += factor * sparse, for one device, dtype and shape, and a dense view that can be written. Only the
 * elements under stored entries are touched. Floats are computed in f64. Integers wrap, and for them a factor
 * that is not whole is XM_ERR_ARGUMENT. */
XStatus sparse_add_into(XTensor *dense, const XTensor *sparse, double factor);

/* The same for real floats, of which those under 32 bits are rounded stochastically. */
XStatus sparse_step_into(XTensor *weight, const XTensor *sparse, double factor, uint64_t seed);

/* For a call that writes `dense`, perhaps from `other`, and then puts the entries in. The first parts `dense`
 * from its clones and keeps all three in their pools, so that no later step needs room. The second follows a
 * success. */
typedef struct {
    XTensor *dense;
    Use uses[3];
} SparseWrites;
XStatus sparse_begin_writes(SparseWrites *writes, XTensor *dense, const XTensor *sparse,
                            const XTensor *other);
void sparse_end_writes(SparseWrites *writes);

/* dense = sparse, for such operands. */
XStatus sparse_assign(XTensor *dense, const XTensor *sparse);

/* As scratch_copy, for a tensor that may be sparse. */
XTensor *scratch_dense_copy(XMem *pool, const XTensor *tensor);

/* As multiply_into, where one factor or both are sparse. */
XStatus sparse_multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b);

#endif
