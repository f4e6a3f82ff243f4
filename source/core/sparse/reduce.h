/* Reductions of a sparse tensor, in time that follows its entries and the size of the result. */
#ifndef XMEM_CORE_SPARSE_REDUCE_H
#define XMEM_CORE_SPARSE_REDUCE_H

#include "core/axis_set.h"
#include "core/sparse/fold.h"

/* Into a dense, row-major result that is not empty. A sum wraps if the result holds integers. */
XStatus sparse_reduce_into(XTensor *result, const XTensor *x, AxisMask mask, RowFold fold, bool least,
                           double divisor);

#endif
