/* Runs a reduction as one or more stages. */
#ifndef XMEM_CORE_REDUCE_STAGES_H
#define XMEM_CORE_REDUCE_STAGES_H

#include "core/axis_set.h"
#include "core/reduce/reduction.h"
#include "tensor/tensor.h"

/* Reduces the masked axes of x into a row-major result that is not empty, and has the elements of the others.
 * `how` is complete but for what differs between stages. */
XStatus reduce_into(XTensor *result, const XTensor *x, AxisMask mask, Reduction how);

#endif
