/* Gathering where sparse tensors take part. */
#ifndef XMEM_CORE_INDEX_SPARSE_ROWS_H
#define XMEM_CORE_INDEX_SPARSE_ROWS_H

#include "core/index/selection.h"

/* The picked elements of a sparse tensor, as one. `rule` is for indices that are out of range. */
XTensor *gather_sparse(const Selection *selection, const Rule *rule);

/* Within a gradient's rule: what xm_scatter_add would make of zeros in that shape, as a sparse tensor that
 * stores the slices which the indices name. */
XTensor *scatter_to_sparse(const XShape *shape, int axis, XTensor *indices, XTensor *terms);

#endif
