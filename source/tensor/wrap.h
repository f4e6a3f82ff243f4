/* The checks of memory that comes from outside, before tensor_borrow. */
#ifndef XMEM_TENSOR_WRAP_H
#define XMEM_TENSOR_WRAP_H

#include "tensor/tensor.h"

/* Checks all but the alignment, and makes the layout. NULL strides mean row-major. */
XStatus wrap_layout(Layout *layout, XDType dtype, int rank, const int64_t *dims, const int64_t *strides,
                    const void *data);

bool wrap_is_aligned(XDType dtype, const Layout *layout, const void *data);

#endif
