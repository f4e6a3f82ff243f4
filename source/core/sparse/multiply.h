/* Products in which one factor or both are sparse. */
#ifndef XMEM_CORE_SPARSE_MULTIPLY_H
#define XMEM_CORE_SPARSE_MULTIPLY_H

#include "tensor/tensor.h"

/* As multiply_into of linalg/multiply.h. */
XStatus sparse_multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b);

#endif
