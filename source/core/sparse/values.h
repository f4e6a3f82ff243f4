/* Between sparse tensors and dense vectors that have an element for each entry. */
#ifndef XMEM_CORE_SPARSE_VALUES_H
#define XMEM_CORE_SPARSE_VALUES_H

#include "tensor/tensor.h"

/* Copies of the keys, as i64, and of the values. */
XTensor *sparse_keys(const XTensor *sparse, XMem *pool);
XTensor *sparse_values(const XTensor *sparse, XMem *pool);

/* A sparse tensor with the model's keys and strides. The first has no values yet. */
XTensor *sparse_like(const XTensor *model, XDType dtype, XMem *pool);
XTensor *sparse_with_values(const XTensor *model, const XTensor *values, XMem *pool);

/* The same with true booleans. */
XTensor *sparse_pattern(const XTensor *model, XMem *pool);

/* The argument for sparse_replace that gives `dst` the values of a sparse tensor of its shape. It fails if
 * `dst` is locked. */
XTensor *sparse_replacement(const XTensor *dst, const XTensor *source);

/* Sets the values from a vector with any stride. */
XStatus sparse_set_values(XTensor *sparse, const XTensor *values);

/* The elements that any tensor has under the entries of a row-major one, to whose shape it broadcasts. */
XTensor *sample_at_entries(const XTensor *source, const XTensor *pattern, XMem *pool);

/* Those whose row-major numbers are in a vector of integers. One that is out of range must not occur. */
XTensor *sample_at_keys(const XTensor *source, const XTensor *keys, XMem *pool);

#endif
