/* Sorting the entries of a sparse view, on its own device. */
#ifndef XMEM_CORE_SPARSE_CONVERT_H
#define XMEM_CORE_SPARSE_CONVERT_H

#include "tensor/tensor.h"

/* A copy of a permuted sparse view, in `pool` on the same device, with its keys in the view's row-major
 * order. */
XTensor *sparse_sorted(const XTensor *view, XMem *pool);

#endif
