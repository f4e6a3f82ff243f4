/* Dot products, for other operations. */
#ifndef XMEM_CORE_LINALG_NORM_H
#define XMEM_CORE_LINALG_NORM_H

#include "tensor/tensor.h"

/* As xm_dot over the last axis, for tensors of one shape that it would take and that are not empty. The
 * result is row-major, and is filled as if its shape were that of their batch. */
XStatus dot_into(XTensor *result, const XTensor *a, const XTensor *b);

#endif
