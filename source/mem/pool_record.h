/* The inside of a pool, for source/mem/ alone.
 *
 * A free block's tag is the stamp of its last use, and passes to whoever takes it next. A freed block that
 * cannot join the heap yet is "pending": see pending.c. Functions here are called with the pool's lock held.
 * Those marked "may unlock" let it go around a wait or a slow call, and return with it held again. */
#ifndef XMEM_MEM_POOL_RECORD_H
#define XMEM_MEM_POOL_RECORD_H

#include <pthread.h>

#include "mem/block_index.h"
#include "mem/pages.h"
#include "mem/pool.h"

typedef struct Segment {
    void *memory;
    size_t bytes;
    Block *first;
    struct Segment *next;
} Segment;

struct XMem {
    PoolTraits traits;
    size_t limit; /* the device's capacity, unless the user set less */
    bool is_default;

    pthread_mutex_t lock; /* guards the rest */
    size_t live_bytes, live_blocks, reserved_bytes, peak_live_bytes, peak_reserved_bytes, system_calls;
    size_t empty_blocks; /* the NULL blocks of tensors without elements */
    struct {
        Block *oldest, *newest;
        size_t bytes;
    } pending;
    BlockIndex raw;    /* the blocks of xm_alloc */
    Pages pages;       /* a pool grows inside this range, */
    Segment *segments; /* or, if it has none, by these */
    Heap heap;
};

/* ---- place.c ---- */

/* Takes a block of at least one step, and counts it. May unlock. */
XStatus place_block(XMem *pool, size_t bytes, XStream *stream, Block **block);

/* Counts a block as freed, and lets it go. */
void unplace_block(XMem *pool, Block *block, Stamp last_use);

/* ---- pending.c ---- */

/* Puts a taken block into the heap, or else on the pending list. */
void retire_block(XMem *pool, Block *block, Stamp last_use);

/* Moves pending blocks into the heap: those at the head of the list whose work is known to have ended, or
 * all that can go for a request on `stream` once the device has been asked. */
void pending_reclaim_oldest(XMem *pool);
void pending_reclaim(XMem *pool, XStream *stream);

/* Whether so much is pending that a request should rather wait than make the pool grow. */
bool pending_is_backlog(const XMem *pool);

/* Waits for the oldest pending block, or for all pending and free ones, and reclaims. May unlock. */
XStatus pending_wait_oldest(XMem *pool);
XStatus pending_wait_all(XMem *pool);

/* ---- growth.c ---- */

/* Chooses between a range and segments for a new pool. */
XStatus growth_begin(XMem *pool);

static inline bool growth_is_backed(const XMem *pool, const Block *block, size_t size) {
    size_t end = block->offset + size;
    return !pool->pages.base || end <= pool->pages.solid_end ||
           !pages_missing(&pool->pages, block->offset, end);
}

/* Takes a block of `size` out of new memory, giving idle memory back where the limit asks it. May unlock. */
XStatus growth_take(XMem *pool, size_t size, Block **block);

/* Gives idle memory back until it has `wanted` bytes, and returns the bytes. May unlock. */
size_t growth_shed(XMem *pool, size_t wanted);

#endif
