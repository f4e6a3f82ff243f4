/* Making room for a request that the cached memory cannot serve. */
#include "mem/pool_record.h"

/* What a pool tries when it cannot simply grow, from the cheapest on. */
typedef enum { WAIT_FOR_PENDING, COMPACT_A_LITTLE, REMAP, COMPACT_ALL, TRIM_EVERYTHING, GIVE_UP } Remedy;

/* The other pools' caches are no help to one that has met its own limit. */
XStatus room_trim_everything(XMem *pool, size_t size) {
    pthread_mutex_unlock(&pool->lock);
    XStatus status = pool_trim(pool);
    if (xm_pool_stat(pool, XM_RESERVED_BYTES) + size <= pool->limit || !pool->options.limit)
        registry_trim_others(pool);
    pthread_mutex_lock(&pool->lock);
    return status;
}

/* Each round can free the pages that the next one needs to move into. */
static XStatus compact_fully(XMem *pool, Remedy *next) {
    bool moved = false;
    if (pool->pages.base && pool->live_blocks > pool->raw.count)
        paging_shed(pool, SIZE_MAX);
    TRY(compact_all(pool, &moved));
    if (!moved)
        return XM_OK;
    *next = COMPACT_ALL;
    return pending_wait_all(pool);
}

static XStatus apply(XMem *pool, size_t size, Remedy *next) {
    switch ((*next)++) {
    case WAIT_FOR_PENDING:
        return pool->pending.oldest ? pending_wait_all(pool) : XM_OK;
    case COMPACT_A_LITTLE:
        return compact_for(pool, size);
    case REMAP:
        return pending_wait_all(pool);
    case COMPACT_ALL:
        return compact_fully(pool, next);
    default:
        return room_trim_everything(pool, size);
    }
}

XStatus room_take(XMem *pool, size_t size, XStream *stream, Block **block) {
    enum { MOST_REMEDIES = 1000 }; /* other threads can undo compaction as fast as it goes */
    pending_reclaim(pool, stream);
    Remedy next = WAIT_FOR_PENDING;
    for (int remedies = 0; !take_cached(pool, &pool->heap, size, block);) {
        if (pool->growing) {
            pthread_cond_wait(&pool->grown, &pool->lock);
        } else if (pending_is_backlog(pool)) {
            TRY(pending_wait_oldest(pool));
        } else {
            XStatus status = pool->pages.base ? paging_take(pool, &pool->heap, size, next > REMAP, block)
                                              : segment_take(pool, size, stream, block);
            if (status != XM_ERR_NO_MEMORY || next == GIVE_UP || remedies++ == MOST_REMEDIES)
                return status;
            TRY(apply(pool, size, &next));
        }
    }
    return XM_OK;
}

/* Freed blocks of the annex stay pending until their work has ended, so what its heap gives is always idle.
 */
bool room_take_beside(XMem *pool, size_t size, Block **block) {
    const Block *usual = heap_find(&pool->heap, size);
    if (!usual || stamp_passed(usual->tag) || !paging_open_annex(pool))
        return false;
    pending_reclaim(pool, NULL);
    while (!take_cached(pool, pool->annex, size, block)) {
        if (!pending_is_backlog(pool)) {
            usual = heap_find(&pool->heap, size);
            return !(usual && stamp_poll(usual->tag)) &&
                   paging_take(pool, pool->annex, size, false, block) == XM_OK;
        }
        if (pending_wait_oldest(pool) != XM_OK)
            return false;
    }
    return true;
}
