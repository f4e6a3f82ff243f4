/* Assignment in place, under the rules of ops.h.
 *
 * The destination is any dense view that does not repeat elements, of any dtype, and the write shows through
 * all views of its data. A clone is copied by its first assignment, as by any write. An operand that overlaps
 * the destination is read as it was before the call, through a temporary; a sparse source counts as the dense
 * tensor that it stands for, which is a temporary too, unless xm_assign gets one of the destination's shape.
 * Nothing else is allocated, except as said below. xm_assign also takes a sparse destination, as xm_cast_into
 * does. To assign across devices, use xm_copy_many. */
#ifndef XMEM_ASSIGN_H
#define XMEM_ASSIGN_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* dst[...] = src, where src broadcasts to the shape of dst, or else the call is XM_ERR_SHAPE. */
XStatus xm_assign(XTensor *dst, const XTensor *src);

/* dst[..., indices[i], ...] = src[..., i, ...] along one axis. `indices` is a vector of integers of any
 * width, in which negative ones count from the end. src broadcasts to the shape of dst with the number of
 * indices along that axis. Where an index is repeated the last one wins, on every device. For that a GPU
 * takes 16 to 32 bytes of workspace an index if there are more than 2,048.
 *
 * An index out of range is XM_ERR_ARGUMENT, and touches no memory. On the host the call fails and assigns
 * nothing. A GPU is not waited for: it may assign at the other indices, and the error is deferred, as
 * device.h describes. */
XStatus xm_assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src);

/* dst[..., indices, ...] += src along one axis, in which every repeat of an index counts, as in NumPy's
 * add.at. `indices` may have any rank, and src broadcasts to the shape of xm_gather(dst, axis, indices).
 * Indices are otherwise taken and checked as by xm_assign_at. Floats are summed in f64, in an order that the
 * indices alone fix, so every device gives the same numbers. Integers wrap and booleans take "or". It takes
 * 16 to 58 bytes of workspace an index, a quarter of a byte at most for each real number that they pick, and
 * a copy of src if its axes for the indices cannot be viewed as one. */
XStatus xm_scatter_add(XTensor *dst, int axis, const XTensor *indices, const XTensor *src);

#ifdef __cplusplus
}
#endif

#endif
