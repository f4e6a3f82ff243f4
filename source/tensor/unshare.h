/* Parting data from its clones before it is written. Nothing here is called under the ledger's lock. */
#ifndef XMEM_TENSOR_UNSHARE_H
#define XMEM_TENSOR_UNSHARE_H

#include "tensor/tensor.h"

/* Gives a root that is shared a copy of its own. */
XStatus storage_unshare(Storage *root);

/* For a call that writes in several steps, and must not fail between them for want of such a copy. The first
 * parts the tensors from their clones. After a success, a clone that another thread makes of any
 * view of theirs is copied at once, until the second. Both pass over a NULL. */
XStatus tensors_begin_writes(XTensor *const *tensors, size_t count);
void tensors_end_writes(XTensor *const *tensors, size_t count);

#endif
