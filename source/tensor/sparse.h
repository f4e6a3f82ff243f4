/* The sparse forms of calls that take any tensor. */
#ifndef XMEM_TENSOR_SPARSE_H
#define XMEM_TENSOR_SPARSE_H

#include "tensor/tensor.h"

XStatus sparse_read(const XTensor *tensor, void *values);
XStatus sparse_write(XTensor *tensor, const void *values);

/* XM_ERR_IN_USE if it is locked. */
XStatus sparse_check_replaceable(const XTensor *tensor);

/* The tensor's values under the keys that they would have in `other`, a view of the same shape, or under
 * row-major keys if that is NULL. The result has row-major strides. */
XTensor *sparse_keyed_like(const XTensor *tensor, const XTensor *other);

#endif
