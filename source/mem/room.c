/* Making room for a request that the cached memory cannot serve. */
#include "mem/pool_record.h"

typedef struct {
    XMem *pool;
    size_t size;
    bool may_remap;
    bool again; /* the last remedy helped, and could help more */
} Search;

/* Other pools' memory is no help to one that has met its own limit. */
static void ask_neighbours(XMem *pool, size_t size, bool compact) {
    if (pool->options.limit && size > headroom(pool))
        return;
    latch_unlock(&pool->lock);
    registry_trim_others(pool, compact);
    latch_lock(&pool->lock);
}

XStatus room_trim_everything(XMem *pool, size_t size) {
    latch_unlock(&pool->lock);
    XStatus status = pool_trim(pool);
    latch_lock(&pool->lock);
    ask_neighbours(pool, size, true);
    return status;
}

static XStatus wait_for_pending(Search *search) {
    return search->pool->pending.oldest ? pending_wait_all(search->pool) : XM_OK;
}

static XStatus trim_neighbours(Search *search) {
    ask_neighbours(search->pool, search->size, false);
    return XM_OK;
}

static XStatus compact_promptly(Search *search) {
    return compact_for(search->pool, search->size, true);
}

static XStatus compact_a_little(Search *search) {
    return compact_for(search->pool, search->size, false);
}

static XStatus allow_remapping(Search *search) {
    search->may_remap = true;
    return pending_wait_all(search->pool);
}

/* A segment whose tensors fit nowhere else can still trade its gap for a new segment of just their size. */
static XStatus compact_into_new_segment(Search *search, size_t bytes) {
    XMem *pool = search->pool;
    TRY(segment_add(pool, bytes));
    return compact_all(pool, &search->again, &bytes);
}

/* Each round can free the memory that the next one needs to move into. */
static XStatus compact_fully(Search *search) {
    XMem *pool = search->pool;
    if (pool->pages.base && pool->live_blocks > pool->raw.count)
        paging_shed(pool, SIZE_MAX);
    size_t homeless_bytes = 0;
    TRY(compact_all(pool, &search->again, &homeless_bytes));
    if (!search->again && homeless_bytes > 0)
        TRY(compact_into_new_segment(search, homeless_bytes));
    return search->again ? pending_wait_all(pool) : XM_OK;
}

static XStatus trim_everything(Search *search) {
    return room_trim_everything(search->pool, search->size);
}

/* What a pool tries when it cannot simply grow, from the cheapest on. */
static XStatus (*const REMEDIES[])(Search *) = {compact_promptly, wait_for_pending, trim_neighbours,
                                                compact_a_little, allow_remapping,  compact_fully,
                                                trim_everything};

/* Those of each effort. A pool that spills has tried the first by the time that it makes more. */
static const struct {
    size_t begin, end;
} EFFORTS[] = {
    [WITHOUT_WAITING] = {0, 1}, [WITHOUT_REMAPPING] = {1, 4}, [EVERY_EFFORT] = {1, COUNT_OF(REMEDIES)}};

/* Waits for what is worth waiting for, and then takes cached memory or else new. */
static XStatus take_or_grow(const Search *search, XStream *stream, Block **block) {
    XMem *pool = search->pool;
    while (!take_any_cached(pool, search->size, block)) {
        if (pool->growing)
            latch_pause(&pool->lock);
        else if (pending_is_backlog(pool))
            TRY(pending_wait_oldest(pool));
        else if (pool->pages.base)
            return paging_take(pool, &pool->heap, search->size, search->may_remap, block);
        else
            return segment_take(pool, search->size, stream, block);
    }
    return XM_OK;
}

/* A remedy that itself finds no memory is only one that did not help. */
XStatus room_take(XMem *pool, size_t size, XStream *stream, Effort effort, Block **block) {
    enum { MOST_ROUNDS = 1000 }; /* other threads can undo compaction as fast as it goes */
    Search search = {pool, size};
    pending_reclaim(pool, stream);
    XStatus status = take_or_grow(&search, stream, block);
    for (size_t next = EFFORTS[effort].begin, round = 0;
         status == XM_ERR_NO_MEMORY && next < EFFORTS[effort].end; round++) {
        search.again = false;
        status = REMEDIES[next](&search);
        next += status != XM_OK || !search.again || round >= MOST_ROUNDS;
        if (status == XM_OK || status == XM_ERR_NO_MEMORY)
            status = take_or_grow(&search, stream, block);
    }
    return status;
}

/* Freed blocks of the annex stay pending until their work has ended, so what its heap gives is idle. */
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
