/* The operations that others are composed of. They publish no failure, and give no tensor to a scope. */
#ifndef XMEM_CORE_COMPOSE_H
#define XMEM_CORE_COMPOSE_H

#include "tensor/access.h"

/* As xm_add and xm_multiply. */
XTensor *tensor_add(const XTensor *a, const XTensor *b);
XTensor *tensor_multiply(const XTensor *a, const XTensor *b);

/* As xm_sum_to, for an x that it would take, into a row-major result that is not empty. */
XStatus sum_into(XTensor *result, const XTensor *x);

/* As xm_dot over the last axis, for tensors of one shape that it would take and that are not empty. The
 * result is row-major, and is filled as if its shape were that of their batch. */
XStatus dot_into(XTensor *result, const XTensor *a, const XTensor *b);

/* Whether xm_matmul takes the dtype. */
bool can_multiply(XDType dtype);

/* As xm_matmul, for factors that it would take and that are not empty. The result is row-major, and is filled
 * as if its shape were that of the product, `matrices`. */
XStatus multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b);

#endif
