/* Taking blocks from a pool and giving them back. */
#include "base/cache.h"
#include "mem/instrument.h"

/* It counts the memory that the pool has, and what a limit that the user has set still allows. */
static size_t largest_free(XMem *pool) {
    size_t allowed = pool->options.limit ? headroom(pool) : 0;
    size_t largest = pool->pages.base ? 0 : allowed;
    for (const Block *block = NULL; !pool->options.placement && (block = next_free_block(pool, block));) {
        size_t missing = paging_missing(pool, block->offset, block->size);
        size_t lacking = missing - min_size(missing, allowed);
        largest = max_size(largest, block->size - min_size(block->size, lacking));
    }
    return largest;
}

static XStatus fail_request(XMem *pool, size_t bytes) {
    const Device *device = pool->traits.device;
    return fail(
        XM_ERR_NO_MEMORY,
        "no room for %zu bytes in a pool on %s with %zu live, %zu reserved, a limit of %zu%s and a largest "
        "free range of %zu: %s",
        bytes, device_name(device).text, pool->live_bytes, pool->reserved_bytes,
        pool->options.limit ? pool->options.limit : pool->limit,
        pool->options.limit ? "" : " (the device's capacity)", largest_free(pool), noted_cause()->text);
}

static bool take_found(XMem *pool, Heap *heap, Block *block, size_t size, Block **taken) {
    if (!block || paging_missing(pool, block->offset, size) > 0 || !heap_stock(heap, 1))
        return false;
    heap_take(heap, block, size);
    *taken = block;
    return true;
}

bool take_cached(XMem *pool, Heap *heap, size_t size, Block **taken) {
    return take_found(pool, heap, heap_find(heap, size), size, taken);
}

bool take_any_cached(XMem *pool, size_t size, Block **taken) {
    Heap *heap = &pool->heap;
    return take_found(pool, heap, pool->pages.base ? heap_find(heap, size) : heap_find_any(heap, size), size,
                      taken);
}

XStatus place_with(XMem *pool, const Request *request, size_t size, Effort effort, Block **block) {
    size += pool->guard_bytes;
    size_t left = pool->limit - min_size(pool->limit, pool->live_bytes);
    if (size > left)
        return fail(XM_ERR_NO_MEMORY, "its block takes %zu, and only %zu are left", size, left);
    if (pool->options.placement)
        return placement_take(pool, request, size, block);
    if (pool->pending.oldest)
        pending_reclaim_oldest(pool);
    /* Data on its way cannot be compacted, so it keeps together, apart from what the computation takes. */
    if (request->ahead && !pool_is_crowded(pool) && paging_take_highest(pool, size, block))
        return XM_OK;
    if ((request->beside && room_take_beside(pool, size, block)) ||
        take_cached(pool, &pool->heap, size, block))
        return XM_OK;
    return room_take(pool, size, request->stream, effort, block);
}

static XStatus take_block(XMem *pool, const Request *request, size_t size, Block **block) {
    return pool->traits.spill ? evicting_take(pool, request, size, block)
                              : place_with(pool, request, size, EVERY_EFFORT, block);
}

static XStatus take_after_relief(XMem *pool, const Request *request, size_t size, Block **block) {
    XStatus status = XM_ERR_NO_MEMORY;
    while (status == XM_ERR_NO_MEMORY && pressure_relieve(pool, request->bytes))
        status = take_block(pool, request, size, block);
    return status == XM_ERR_NO_MEMORY ? fail_request(pool, request->bytes) : status;
}

XStatus place_block(XMem *pool, const Request *request, Block **block) {
    TRY(pool_check_present(pool));
    size_t bytes = request->bytes;
    if (bytes > pool->limit) {
        note_cause(XM_ERR_NO_MEMORY, "the pool can never hold more than %zu", pool->limit);
        return fail_request(pool, bytes);
    }
    size_t size = round_up(max_size(bytes, 1), pool->traits.step);
    if (pool->pressure.callback && !request->ahead)
        pressure_warn(pool, bytes, size);
    XStatus status = take_block(pool, request, size, block);
    if (status != XM_OK)
        TRY(status == XM_ERR_NO_MEMORY && !request->ahead ? take_after_relief(pool, request, size, block)
                                                          : status);
    pool->live_blocks++;
    pool->live_bytes += size;
    pool->peak_live_bytes = max_size(pool->peak_live_bytes, pool->live_bytes);
    if (pool->instruments)
        instrument_taken(pool, *block, bytes);
    return XM_OK;
}

void unplace_block(XMem *pool, Block *block, Stamp last_use) {
    if (pool->instruments)
        instrument_freed(pool, block, last_use);
    pool->live_blocks--;
    pool->freed_blocks++;
    pool->live_bytes -= counted_bytes(pool, block);
    retire_block(pool, block, last_use);
}

XStatus pool_take(XMem *pool, const Request *request, Block **block, Stamp *earlier) {
    *block = NULL;
    latch_lock(&pool->lock);
    XStatus status = request->bytes > 0 ? place_block(pool, request, block) : XM_OK;
    pool->empty_blocks += request->bytes == 0;
    latch_unlock(&pool->lock);
    *earlier = *block ? (*block)->tag : 0;
    return status;
}

void pool_count_empty(XMem *pool, size_t count) {
    latch_lock(&pool->lock);
    pool->empty_blocks += count;
    latch_unlock(&pool->lock);
}

static size_t *counter_for(XMem *pool, const Block *block) {
    return block ? &pool->live_blocks : &pool->empty_blocks;
}

/* The last member keeps the guard. */
static void split_block(XMem *pool, Block *whole, const size_t *bytes, size_t count, Block **members) {
    --*counter_for(pool, whole);
    Heap *heap = whole ? heap_of(pool, whole) : NULL;
    size_t left = whole ? counted_bytes(pool, whole) : 0;
    Block *rest = whole;
    for (size_t i = 0; i < count; i++) {
        size_t size = round_up(bytes[i], pool->traits.step);
        Block *member = members[i] = size > 0 ? rest : NULL;
        ++*counter_for(pool, member);
        left -= size;
        if (member && left > 0) {
            rest = heap_split(heap, member, size);
            rest->guarded = member->guarded;
            member->guarded = false;
        }
    }
}

XStatus pool_split(XMem *pool, Block *whole, const size_t *bytes, size_t count, Block **members) {
    latch_lock(&pool->lock);
    bool stocked = !whole || heap_stock(heap_of(pool, whole), count);
    if (stocked)
        split_block(pool, whole, bytes, count, members);
    if (stocked && whole && pool->instruments)
        instrument_split(pool, whole, bytes, count, members);
    latch_unlock(&pool->lock);
    return stocked ? XM_OK : fail_records();
}

void pool_join(XMem *pool, Block *const *blocks, size_t count) {
    latch_lock(&pool->lock);
    heap_join_run(heap_of(pool, blocks[0]), blocks, count);
    pool->live_blocks -= count - 1;
    latch_unlock(&pool->lock);
}

static const size_t LEAD = 8;

/* Asks early for the records of a long list's blocks, and then for their neighbours'. */
static void look_ahead(Block *const *blocks, size_t left) {
    if (left > 2 * LEAD && blocks[LEAD] && blocks[2 * LEAD]) {
        fetch_early(blocks[2 * LEAD], 1);
        heap_fetch_neighbours(blocks[LEAD]);
    }
}

void unplace_blocks(XMem *pool, Block *const *blocks, size_t count, Stamp last_use) {
    for (size_t i = 0; i < count; i++) {
        look_ahead(blocks + i, count - i);
        if (blocks[i])
            unplace_block(pool, blocks[i], last_use);
        else
            pool->empty_blocks--;
        if (i >= LEAD)
            pending_foresee(blocks[i - LEAD], blocks[i]);
    }
}

void pool_give(XMem *pool, Block *const *blocks, size_t count, Stamp last_use) {
    latch_lock(&pool->lock);
    if (count == 1 && blocks[0]) /* as in every release */
        unplace_block(pool, blocks[0], last_use);
    else
        unplace_blocks(pool, blocks, count, last_use);
    if (pool->spent)
        placement_return(pool, NULL);
    latch_unlock(&pool->lock);
}
