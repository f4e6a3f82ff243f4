/* Matrix products of tensors, in the forms in which kernels take their operands. */
#ifndef XMEM_CORE_LINALG_MULTIPLY_H
#define XMEM_CORE_LINALG_MULTIPLY_H

#include "tensor/tensor.h"

/* Whether xm_matmul takes the dtype. */
bool can_multiply(XDType dtype);

/* As xm_matmul, for factors that it would take and that are not empty. The result is row-major, and is filled
 * as if its shape were that of the product, `matrices`. */
XStatus multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b);

#endif
