/* Reductions of a sparse tensor, in time that follows its entries and the size of the result. */
#ifndef XMEM_CORE_SPARSE_REDUCE_H
#define XMEM_CORE_SPARSE_REDUCE_H

#include "core/axis_set.h"
#include "core/sparse/fold.h"

/* One team of threads takes each row, which is too few for a reduction to one element. If that depends
 * neither on places nor on the number of zeros, it is quicker from this vector: the values, and a zero if
 * there is any. */
XTensor *sparse_values_and_zero(const XTensor *x);

/* Into a dense, row-major result that is not empty. A sum wraps if the result holds integers. */
XStatus sparse_reduce_into(XTensor *result, const XTensor *x, AxisMask mask, RowFold fold, bool least,
                           double divisor);

#endif
