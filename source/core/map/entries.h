/* Putting a sparse tensor's entries into a dense one, on their own device. */
#ifndef XMEM_CORE_MAP_ENTRIES_H
#define XMEM_CORE_MAP_ENTRIES_H

#include "tensor/acquire.h"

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

#endif
