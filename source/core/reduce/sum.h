/* The sum that undoes a broadcast. */
#ifndef XMEM_CORE_REDUCE_SUM_H
#define XMEM_CORE_REDUCE_SUM_H

#include "tensor/tensor.h"

/* As xm_sum_to. The result belongs to no scope. */
XTensor *sum_to(const XTensor *x, const XShape *shape);

/* The same for an x that it would take, into a row-major result that is not empty. That may be f32 for
 * narrower floats. */
XStatus sum_into(XTensor *result, const XTensor *x);

#endif
