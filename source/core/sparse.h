/* Making sparse tensors on their own device. Both return a tensor that belongs to no scope. */
#ifndef XMEM_CORE_SPARSE_H
#define XMEM_CORE_SPARSE_H

#include "tensor/tensor.h"

/* As xm_to_sparse. */
XTensor *tensor_to_sparse(const XTensor *tensor);

/* A copy of a permuted sparse view, in `pool` on the same device, with its keys in the view's row-major
 * order. */
XTensor *sparse_sorted(const XTensor *view, XMem *pool);

/* As multiply_into, where one factor or both are sparse. */
XStatus sparse_multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b);

#endif
