/* Views share their source's data, keep it alive, and follow it when it moves. A write shows through all
 * views; one that repeats elements can only be read. Negative axes count from the end; an axis out of range
 * is XM_ERR_ARGUMENT. */
#ifndef XMEM_VIEW_H
#define XMEM_VIEW_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Treats start and stop as Python does, negative and out of range too; step is positive. Dense only. */
XTensor *xm_slice(XTensor *tensor, int axis, int64_t start, int64_t stop, int64_t step);

/* Swaps two axes. */
XTensor *xm_transpose(XTensor *tensor, int axis_a, int axis_b);

/* Axis i of the view is axes[i] of the tensor; `axes` names each of its `rank` axes once. Another rank
 * than the tensor's is XM_ERR_SHAPE. */
XTensor *xm_permute(XTensor *tensor, int rank, const int *axes);

/* The same elements in another shape. Always a view: XM_ERR_SHAPE where strides forbid one, so call
 * xm_contiguous first. One length may be -1, for what the others leave; none of those may then be 0. */
XTensor *xm_reshape(XTensor *tensor, XShape shape);

/* Repeats the tensor along new leading axes and axes of length 1, as NumPy broadcasts. Dense only. */
XTensor *xm_expand(XTensor *tensor, XShape shape);

/* A view if the tensor is already row-major, else a row-major copy, placed as an operation's result is.
 * Sparse stays sparse, and a permuted view costs a sort of its entries. */
XTensor *xm_contiguous(XTensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
