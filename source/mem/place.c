/* Taking blocks from a pool and giving them back. */
#include "base/cache.h"
#include "mem/pool_record.h"

static XStatus fail_request(const XMem *pool, size_t bytes, const char *reason) {
    const Device *device = pool->traits.device;
    return fail(XM_ERR_NO_MEMORY,
                "no room for %zu bytes in a pool on %s with %zu live, %zu reserved and a %s of %zu: %s",
                bytes, device_name(device).text, pool->live_bytes, pool->reserved_bytes,
                pool->limit == device->capacity ? "capacity" : "limit", pool->limit, reason);
}

static bool take_cached(XMem *pool, size_t size, Block **taken) {
    Block *block = heap_find(&pool->heap, size);
    if (!block || !growth_is_backed(pool, block, size) || !heap_stock(&pool->heap, 1))
        return false;
    heap_take(&pool->heap, block, size);
    *taken = block;
    return true;
}

/* Tries ever dearer ways: pending blocks, new memory, and last a wait for all that the pool has freed. */
static XStatus take_slowly(XMem *pool, size_t size, XStream *stream, Block **block) {
    pending_reclaim(pool, stream);
    while (!take_cached(pool, size, block)) {
        if (pending_is_backlog(pool)) {
            TRY(pending_wait_oldest(pool));
            continue;
        }
        XStatus status = growth_take(pool, size, block);
        if (status != XM_ERR_NO_MEMORY)
            return status;
        TRY(pending_wait_all(pool));
        if (take_cached(pool, size, block) || growth_take(pool, size, block) == XM_OK)
            return XM_OK;
        growth_shed(pool, SIZE_MAX); /* the system may be short of memory, whatever the limit allows */
        return growth_take(pool, size, block);
    }
    return XM_OK;
}

XStatus place_block(XMem *pool, size_t bytes, XStream *stream, Block **block) {
    size_t size = bytes > pool->limit ? bytes : round_up(max_size(bytes, 1), pool->traits.step);
    if (size > pool->limit - pool->live_bytes)
        return fail_request(pool, bytes, "the request is more than is left");
    if (pool->pending.oldest)
        pending_reclaim_oldest(pool);
    if (!take_cached(pool, size, block)) {
        XStatus status = take_slowly(pool, size, stream, block);
        if (status != XM_OK)
            return status == XM_ERR_NO_MEMORY ? fail_request(pool, bytes, noted_cause()->text) : status;
    }
    pool->live_blocks++;
    pool->live_bytes += size;
    pool->peak_live_bytes = max_size(pool->peak_live_bytes, pool->live_bytes);
    return XM_OK;
}

void unplace_block(XMem *pool, Block *block, Stamp last_use) {
    pool->live_blocks--;
    pool->live_bytes -= block->size;
    retire_block(pool, block, last_use);
}

XStatus pool_take(XMem *pool, size_t bytes, XStream *stream, Block **block, Stamp *earlier) {
    *block = NULL;
    pthread_mutex_lock(&pool->lock);
    XStatus status = bytes > 0 ? place_block(pool, bytes, stream, block) : XM_OK;
    pool->empty_blocks += bytes == 0;
    pthread_mutex_unlock(&pool->lock);
    *earlier = *block ? (*block)->tag : 0;
    return status;
}

static size_t *counter_for(XMem *pool, const Block *block) {
    return block ? &pool->live_blocks : &pool->empty_blocks;
}

XStatus pool_split(XMem *pool, Block *whole, const size_t *bytes, size_t count, Block **members) {
    pthread_mutex_lock(&pool->lock);
    bool stocked = heap_stock(&pool->heap, count);
    if (stocked) {
        --*counter_for(pool, whole);
        Block *rest = whole;
        for (size_t i = 0; i < count; i++) {
            size_t size = round_up(bytes[i], pool->traits.step);
            members[i] = size > 0 ? rest : NULL;
            ++*counter_for(pool, members[i]);
            if (members[i] && size < rest->size)
                rest = heap_split(&pool->heap, rest, size);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return stocked ? XM_OK : fail_records();
}

void pool_join(XMem *pool, Block *const *blocks, size_t count) {
    pthread_mutex_lock(&pool->lock);
    heap_join_run(&pool->heap, blocks, count);
    pool->live_blocks -= count - 1;
    pthread_mutex_unlock(&pool->lock);
}

/* Asks early for the records of a long list's blocks, and then for their neighbours'. */
static void look_ahead(Block *const *blocks, size_t left) {
    const size_t lead = 8;
    if (left > 2 * lead && blocks[lead] && blocks[2 * lead]) {
        fetch_early(blocks[2 * lead], 1);
        fetch_early(blocks[lead]->before ? blocks[lead]->before : blocks[lead], 1);
        fetch_early(blocks[lead]->after ? blocks[lead]->after : blocks[lead], 1);
    }
}

void pool_give(XMem *pool, Block *const *blocks, size_t count, Stamp last_use) {
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < count; i++) {
        look_ahead(blocks + i, count - i);
        if (blocks[i])
            unplace_block(pool, blocks[i], last_use);
        else
            pool->empty_blocks--;
    }
    pthread_mutex_unlock(&pool->lock);
}
