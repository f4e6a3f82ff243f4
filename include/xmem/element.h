/* Single elements of any tensor, dense or sparse, on any device.
 *
 * `index` has one number for each of the tensor's `rank` axes, and may be NULL for a scalar. Negative ones
 * count from the end, and one out of range is XM_ERR_ARGUMENT. `rank` must be the tensor's and `bytes` the
 * size of its dtype, or the call is XM_ERR_SHAPE. Only the element and at most 16 more bytes cross the bus,
 * but a GPU is waited for, so these calls are not for inner loops. */
#ifndef XMEM_ELEMENT_H
#define XMEM_ELEMENT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An element that a sparse tensor does not store is zero. It reports deferred errors as xm_read does. */
XStatus xm_get_element(const XTensor *tensor, int rank, const int64_t *index, void *value, size_t bytes);

/* The write shows through all views, and in no clone. In a sparse tensor it changes an entry, inserts one or,
 * for zero, removes one. The last two copy the other entries into a new block on their own device, and are
 * XM_ERR_IN_USE while the tensor is locked. To set many entries, make the tensor anew. */
XStatus xm_set_element(XTensor *tensor, int rank, const int64_t *index, const void *value, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
