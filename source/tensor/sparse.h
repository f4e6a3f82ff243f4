/* The sparse forms of calls that take any tensor. */
#ifndef XMEM_TENSOR_SPARSE_H
#define XMEM_TENSOR_SPARSE_H

#include "tensor/tensor.h"

XStatus sparse_read(const XTensor *tensor, void *values);
XStatus sparse_write(XTensor *tensor, const void *values);

/* XM_ERR_IN_USE if it is locked. */
XStatus sparse_check_replaceable(const XTensor *tensor);

/* The tensor's values under the keys that they would have in `other`, a view of the same shape. Only the
 * result's storage means anything. */
XTensor *sparse_keyed_like(const XTensor *tensor, const XTensor *other);

/* Gives a sparse tensor, and so its views, the entries of another. */
void sparse_replace(XTensor *tensor, const XTensor *source);

/* A row-major copy of a permuted view. Sorting where the data lies takes kernels, so core/ hands down its
 * sparse_sorted when the library is loaded. The Python extension lacks core/, and keeps the host's way. */
XTensor *sparse_sorted_on_host(const XTensor *view, XMem *pool);
extern XTensor *(*sparse_sorter)(const XTensor *view, XMem *pool);

/* Likewise its way to xm_sparse, which is worth its launches for many keys; or NULL. */
extern XTensor *(*sparse_builder)(XMem *pool, XDType dtype, const XShape *shape, size_t count,
                                  const int64_t *keys, const void *values);

#endif
