/* Data that is spilled from a pool without ever having been in it. */
#ifndef XMEM_TENSOR_AWAY_H
#define XMEM_TENSOR_AWAY_H

#include "tensor/storage.h"

static inline XMem *pool_last_tier(XMem *pool) {
    while (pool->spill)
        pool = pool->spill->to;
    return pool;
}

/* A record for such data; or NULL, with a cause. */
Buffer *away_new(XMem *pool, size_t bytes);

/* Moves a root to that record, which a twin's data in `spill_to` backs. */
void away_commit(Storage *root, Buffer *away, const Storage *twin);

/* Both in each tier, for a root that nobody else has yet, and whose data lies in `pool` or a tier below it.
 */
XStatus away_raise(Storage *root, XMem *pool);

#endif
