/* Rearranging the entries of sparse tensors on their own device, without waiting. The results are row-major.
 */
#ifndef XMEM_CORE_SPARSE_ARRANGE_H
#define XMEM_CORE_SPARSE_ARRANGE_H

#include "tensor/tensor.h"

/* A copy of a permuted view. */
XTensor *sparse_sorted(const XTensor *view, XMem *pool);

/* The tensor under a layout that permutes or reshapes its own: a view if that is row-major, else a copy. */
XTensor *sparse_laid_out(const XTensor *tensor, const Layout *layout, XMem *pool);

/* The tensor in a shape to which it broadcasts, likewise. */
XTensor *sparse_expanded(const XTensor *tensor, const XShape *shape, XMem *pool);

/* Tensors of one dtype, end to end along an axis of this shape. They lack the axis if it `is_new`. */
XTensor *sparse_joined(XTensor *const *parts, size_t count, int axis, bool is_new, const XShape *shape);

/* The entries of row-major tensors of one shape and dtype, in each of which the keys lie above all before. */
XTensor *sparse_chained(XTensor *const *parts, size_t count, XMem *pool);

/* For a row-major matrix: sets the i64 start of each row and one more, and the columns unless they are NULL.
 */
XStatus sparse_find_rows(const XTensor *matrix, XTensor *starts, XTensor *columns);

#endif
