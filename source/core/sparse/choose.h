/* Making sparse tensors whose number of entries depends on the data. Each call waits for that number, and
 * gives a row-major result. */
#ifndef XMEM_CORE_SPARSE_CHOOSE_H
#define XMEM_CORE_SPARSE_CHOOSE_H

#include "core/sort/sort.h"

/* The elements of a dense tensor, or the entries of a row-major sparse one, for which `test` has one that is
 * not zero. That may be the tensor itself. */
XTensor *sparse_where(const XTensor *test, const XTensor *tensor, XMem *pool);

/* From vectors of keys, as keys_new makes them, and of values. Those with equal keys are summed in their
 * order. Floats may be wider than `dtype`. */
XTensor *sparse_from_keys(XMem *pool, XDType dtype, const XShape *shape, const XTensor *keys,
                          const XTensor *values);

/* The same from keys that have been sorted. They have no places if the values are in their order. */
XTensor *sparse_from_sorted(XMem *pool, XDType dtype, const XShape *shape, const SortedKeys *sorted,
                            const XTensor *values);

/* The same from integers of any width. One outside the shape is XM_ERR_ARGUMENT. */
XTensor *sparse_from_coo(XMem *pool, const XShape *shape, const XTensor *keys, const XTensor *values);

typedef enum { UNION, INTERSECTION } Merge;

/* Merges the keys of two row-major tensors of one shape that have entries. The result has no values yet.
 * Unless `values` is NULL, it gets those of both tensors under the result's keys, as two vectors; their
 * dtypes are then equal. The caller releases the vectors, after a failure too. */
XTensor *sparse_merge(XMem *pool, XDType dtype, Merge merge, const XTensor *a, const XTensor *b,
                      XTensor **values);

#endif
