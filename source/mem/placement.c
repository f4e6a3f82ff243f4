/* An arena whose blocks the user's allocator places. Each block is a range of its own, which lets a packed
 * one be split as anywhere else, and goes back when it is all free. */
#include "mem/arena_record.h"

static size_t held_by(Arena *arena, const Range *range) {
    if (!arena->allocator.block_size)
        return range->bytes;
    arena_unlock(arena);
    size_t held = arena->allocator.block_size(arena->allocator.payload, range->memory);
    arena_lock(arena);
    return held;
}

static XStatus check_placed(const Arena *arena, const Range *range) {
    if ((uintptr_t)range->memory % 16 != 0)
        return fail(XM_ERR_ARGUMENT, "the pool's allocator gave %p, which is not aligned to 16 bytes",
                    range->memory);
    if (range->held > headroom(arena))
        return fail(XM_ERR_NO_MEMORY, "the allocator's block of %zu bytes would pass the limit", range->held);
    return XM_OK;
}

XStatus placement_take(Arena *arena, const Request *request, size_t size, Block **taken) {
    pending_reclaim(arena, NULL);
    placement_return(arena, NULL);
    Range range = {.bytes = request->bytes};
    Stamp ready = 0;
    range.memory = user_allocate(arena, range.bytes, request->element_bytes, request->stream, &ready);
    if (!range.memory)
        return noted_cause()->status;
    range.held = held_by(arena, &range);
    Block *block = NULL;
    if (check_placed(arena, &range) != XM_OK ||
        !(block = range_add(arena, &arena->heap, range, (uintptr_t)range.memory, size))) {
        Cause cause = *noted_cause();
        user_free(arena, range, request->stream);
        return adopt_cause(&cause);
    }
    count_reserved(arena, range.held, 0);
    heap_take(&arena->heap, block, size);
    block->tag = ready;
    *taken = block;
    return XM_OK;
}

void placement_return(Arena *arena, XStream *stream) {
    for (Block *block; (block = arena->spent);) {
        arena->spent = block->next;
        if (!user_order_free(arena, block->tag, stream)) {
            block->next = arena->spent;
            arena->spent = block;
            return;
        }
        Range range = range_remove(arena, heap_give(&arena->heap, block));
        count_reserved(arena, 0, range.held);
        user_free(arena, range, stream);
    }
}

size_t arena_set_limit(Arena *arena, size_t limit) {
    ASSERT(arena->options.placement);
    arena_lock(arena);
    limit = max_size(min_size(limit, arena->traits.device->capacity), arena->counters.reserved_bytes);
    arena->options.limit = arena->traits.limit = limit = max_size(limit, arena->traits.step);
    arena_unlock(arena);
    return limit;
}

void arena_note_lock(Arena *arena, const Block *block, bool locked) {
    void (*note)(void *, void *) = locked ? arena->allocator.lock : arena->allocator.unlock;
    if (!block || !note)
        return;
    arena_lock(arena);
    void *memory = arena->ranges[block->range].memory;
    arena_unlock(arena);
    note(arena->allocator.payload, memory);
}
