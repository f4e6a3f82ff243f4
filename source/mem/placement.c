/* A pool whose blocks the user's allocator places. Each block is a range of its own, which lets a packed one
 * be split as anywhere else, and goes back when it is all free. */
#include "mem/pool_record.h"

static size_t held_by(XMem *pool, const Range *range) {
    if (!pool->allocator.block_size)
        return range->bytes;
    latch_unlock(&pool->lock);
    size_t held = pool->allocator.block_size(pool->allocator.payload, range->memory);
    latch_lock(&pool->lock);
    return held;
}

static XStatus check_placed(const XMem *pool, const Range *range) {
    if ((uintptr_t)range->memory % 16 != 0)
        return fail(XM_ERR_ARGUMENT, "the pool's allocator gave %p, which is not aligned to 16 bytes",
                    range->memory);
    if (range->held > headroom(pool))
        return fail(XM_ERR_NO_MEMORY, "the allocator's block of %zu bytes would pass the limit", range->held);
    return XM_OK;
}

static XStatus take_once(XMem *pool, const Request *request, size_t size, Block **taken) {
    Range range = {.bytes = max_size(request->bytes, 1)};
    Stamp ready = 0;
    range.memory = user_allocate(pool, range.bytes, request->element_bytes, request->stream, &ready);
    if (!range.memory)
        return noted_cause()->status;
    range.held = held_by(pool, &range);
    Block *block = NULL;
    if (check_placed(pool, &range) != XM_OK ||
        !(block = range_add(pool, &pool->heap, range, (uintptr_t)range.memory, size))) {
        Cause cause = *noted_cause();
        user_free(pool, range, request->stream);
        return adopt_cause(&cause);
    }
    count_reserved(pool, range.held, 0);
    heap_take(&pool->heap, block, size);
    block->tag = ready;
    *taken = block;
    return XM_OK;
}

XStatus placement_take(XMem *pool, const Request *request, size_t size, Block **block) {
    pending_reclaim(pool, NULL);
    placement_return(pool, NULL);
    XStatus status = take_once(pool, request, size, block);
    if (status != XM_ERR_NO_MEMORY)
        return status;
    TRY(room_trim_everything(pool, size));
    return take_once(pool, request, size, block);
}

void placement_return(XMem *pool, XStream *stream) {
    for (Block *block; (block = pool->spent);) {
        pool->spent = block->next;
        if (!user_order_free(pool, block->tag, stream)) {
            block->next = pool->spent;
            pool->spent = block;
            return;
        }
        Range range = range_remove(pool, heap_give(&pool->heap, block));
        count_reserved(pool, 0, range.held);
        user_free(pool, range, stream);
    }
}

void pool_note_lock(XMem *pool, const Block *block, bool locked) {
    void (*note)(void *, void *) = locked ? pool->allocator.lock : pool->allocator.unlock;
    if (!block || !note)
        return;
    latch_lock(&pool->lock);
    void *memory = pool->ranges[block->range].memory;
    latch_unlock(&pool->lock);
    note(pool->allocator.payload, memory);
}
