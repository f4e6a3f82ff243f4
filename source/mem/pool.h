/* A pool, as the layers above it see it. */
#ifndef XMEM_MEM_POOL_H
#define XMEM_MEM_POOL_H

#include "base/size.h"
#include "device/fence.h"
#include "mem/heap.h"
#include "xmem/pool.h"

/* What never changes about a pool. It is the pool's first member. */
typedef struct {
    const Device *device;
    size_t step;
    bool pinned;
    bool seamless; /* whether one copy may run across any two blocks that touch */
} PoolTraits;

static inline const PoolTraits *pool_traits(const XMem *pool) {
    return (const PoolTraits *)pool;
}

static inline const Device *pool_device(const XMem *pool) {
    return pool_traits(pool)->device;
}

/* The stamp until which work with the given stamp uses the pool's memory. No GPU ever touches pageable
 * memory: the host's threads have copied it by the time the work is queued. */
static inline Stamp pool_stamp(const XMem *pool, Stamp work) {
    bool pageable = device_is_host(pool_device(pool)) && !pool_traits(pool)->pinned;
    return pageable && work != 0 && !device_is_host(stamp_device(work)) ? 0 : work;
}

/* A block's offset is its address. No bytes take a NULL block, whose address is aligned to any step. */
static inline char *block_address(const Block *block) {
    return (char *)(block ? block->offset : 2 * MIB); // NOLINT(performance-no-int-to-ptr)
}

/* The device's default pool; NULL, with a cause, if it cannot be made. */
XMem *pool_default(const Device *device);

/* Takes a block that will first be used on `stream`. Work on the memory's earlier contents may still be
 * running, and every use must wait for `earlier`. */
XStatus pool_take(XMem *pool, size_t bytes, XStream *stream, Block **block, Stamp *earlier);

/* Turns a taken block into `count` blocks that are given back one by one, or changes nothing. Their sizes,
 * each rounded up to the step, add up to its own. */
XStatus pool_split(XMem *pool, Block *whole, const size_t *bytes, size_t count, Block **members);

/* The reverse: joins blocks, each of which begins where the one before it ends, into the first. It touches
 * none of the records between. The pool is seamless, or the blocks came from one. */
void pool_join(XMem *pool, Block *const *blocks, size_t count);

/* Gives blocks back. They are reused only in order behind `last_use`. This never waits and cannot fail. */
void pool_give(XMem *pool, Block *const *blocks, size_t count, Stamp last_use);

#endif
