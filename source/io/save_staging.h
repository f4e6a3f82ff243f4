/* Setting the values of a save in the background apart from later writes. What cannot be shared is copied
 * into the staging pools: a pinned one for what lies on GPUs, and a plain one. */
#ifndef XMEM_IO_SAVE_STAGING_H
#define XMEM_IO_SAVE_STAGING_H

#include "tensor/tensor.h"

/* Trades each handle that is not NULL for one that keeps its present values on the host or a disk, and
 * returns when they are there. It takes no memory of a GPU. After a failure they are only to be released. */
XStatus staging_take(XTensor **tensors, size_t count);

/* Follows their release. Pinned memory stays, since pinning takes longer than a copy over the bus. */
void staging_trim_plain(void);

/* Gives back the pinned memory too. */
XStatus staging_trim(void);

#endif
