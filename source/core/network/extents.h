/* Placing tensors in one block, so that those which are alive together lie apart. */
#ifndef XMEM_CORE_NETWORK_EXTENTS_H
#define XMEM_CORE_NETWORK_EXTENTS_H

#include "base/error.h"
#include "base/size.h"

typedef struct {
    size_t first, last; /* the times between which it is alive, both included */
    int64_t size, offset;
} Extent;

/* Sets the offsets of extents that come in the order of their first times, and the size of the block. */
XStatus extents_place(Extent *extents, size_t count, int64_t *size);

#endif
