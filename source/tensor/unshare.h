/* Copy on write: parting data from its clones. */
#ifndef XMEM_TENSOR_UNSHARE_H
#define XMEM_TENSOR_UNSHARE_H

#include "tensor/storage.h"

/* Gives a root a copy of its own, if it is shared. */
XStatus storage_unshare(Storage *root);

/* A span of writes, none of which can fail for want of such a copy. The first parts the root from all that
 * share its data, in any tier. After a success, a clone that another thread makes of any view of it is copied
 * at once, until the second. */
XStatus storage_begin_writes(Storage *root);
void storage_end_writes(Storage *root);

#endif
