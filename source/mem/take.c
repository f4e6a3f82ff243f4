/* Taking blocks from an arena, and splitting them. */
#include "mem/instrument.h"

static bool take_found(Arena *arena, Heap *heap, Block *block, size_t size, Block **taken) {
    if (!block || paging_missing(arena, block->offset, size) > 0 || !heap_stock(heap, 1))
        return false;
    heap_take(heap, block, size);
    *taken = block;
    return true;
}

/* Takes the best fit among the free blocks that have memory, if there is one. */
static bool take_cached(Arena *arena, Heap *heap, size_t size, Block **taken) {
    return take_found(arena, heap, heap_find(heap, size), size, taken);
}

bool take_any_cached(Arena *arena, size_t size, Block **taken) {
    Heap *heap = &arena->heap;
    return take_found(arena, heap, arena->pages.base ? heap_find(heap, size) : heap_find_any(heap, size),
                      size, taken);
}

/* Takes a block from the prefetch region, if the request would have to wait elsewhere. Freed blocks stay
 * pending there until their work has ended, so what its heap gives is idle. May unlock. */
static bool take_beside(Arena *arena, size_t size, Block **block) {
    const Block *usual = heap_find(&arena->heap, size);
    if (!usual || stamp_passed(usual->tag) || !paging_open_prefetch_region(arena))
        return false;
    pending_reclaim(arena, NULL);
    while (!take_cached(arena, arena->prefetch_heap, size, block)) {
        if (!pending_is_backlog(arena)) {
            usual = heap_find(&arena->heap, size);
            return !(usual && stamp_poll(usual->tag)) &&
                   paging_take(arena, arena->prefetch_heap, size, false, block) == XM_OK;
        }
        if (pending_wait_oldest(arena) != XM_OK)
            return false;
    }
    return true;
}

/* Waits for what is worth waiting for, and then takes cached memory or else new. May unlock. */
static XStatus take_or_grow(Arena *arena, const Request *request, size_t size, Block **block) {
    pending_reclaim(arena, request->stream);
    while (!take_any_cached(arena, size, block)) {
        if (arena->growing)
            arena_pause(arena);
        else if (pending_is_backlog(arena))
            TRY(pending_wait_oldest(arena));
        else if (arena->pages.base)
            return paging_take(arena, &arena->heap, size, request->remap, block);
        else
            return segment_take(arena, size, request->stream, block);
    }
    return XM_OK;
}

static XStatus find_block(Arena *arena, const Request *request, size_t size, Block **block) {
    size_t left = arena->traits.limit - min_size(arena->traits.limit, arena->counters.live_bytes);
    if (size > left)
        return fail(XM_ERR_NO_MEMORY, "its block takes %zu, and only %zu are left", size, left);
    if (arena->options.placement)
        return placement_take(arena, request, size, block);
    if (arena->pending.oldest)
        pending_reclaim_oldest(arena);
    if ((request->high && paging_take_highest(arena, size, block)) ||
        (request->beside && take_beside(arena, size, block)) || take_cached(arena, &arena->heap, size, block))
        return XM_OK;
    return take_or_grow(arena, request, size, block);
}

static XStatus index_raw(Arena *arena, Block *block, XStream *stream) {
    if (!block_index_stock(&arena->raw)) {
        give_block(arena, block, block->tag);
        placement_return(arena, stream);
        return fail_records();
    }
    block_index_add(&arena->raw, block);
    arena->counters.raw_bytes += counted_bytes(arena, block);
    return XM_OK;
}

static XStatus take_block(Arena *arena, const Request *request, Block **block) {
    size_t size = round_up(request->bytes, arena->traits.step);
    TRY(find_block(arena, request, size + arena->guard_bytes, block));
    Counters *counters = &arena->counters;
    counters->live_blocks++;
    counters->live_bytes += size;
    counters->peak_live_bytes = max_size(counters->peak_live_bytes, counters->live_bytes);
    ASSERT(counters->reserved_bytes <= arena->traits.limit);
    if (arena->instruments)
        instrument_taken(arena, *block, request->bytes);
    return request->raw ? index_raw(arena, *block, request->stream) : XM_OK;
}

XStatus arena_take(Arena *arena, const Request *request, Block **block) {
    ASSERT(request->bytes > 0 && request->bytes <= arena->traits.limit && !arena->traits.lost);
    arena_lock(arena);
    XStatus status = take_block(arena, request, block);
    arena_unlock(arena);
    return status;
}

/* The last member keeps the guard. */
static void split_block(Arena *arena, Block *whole, const size_t *bytes, size_t count, Block **members) {
    Heap *heap = heap_of(arena, whole);
    size_t left = counted_bytes(arena, whole);
    Block *rest = whole;
    for (size_t i = 0; i < count; i++) {
        size_t size = round_up(bytes[i], arena->traits.step);
        Block *member = members[i] = size > 0 ? rest : NULL;
        left -= size;
        if (member && left > 0) {
            rest = heap_split(heap, member, size);
            rest->guarded = member->guarded;
            member->guarded = false;
            arena->counters.live_blocks++;
        }
    }
    ASSERT(left == 0);
}

XStatus arena_split(Arena *arena, Block *whole, const size_t *bytes, size_t count, Block **members) {
    arena_lock(arena);
    bool stocked = heap_stock(heap_of(arena, whole), count);
    if (stocked)
        split_block(arena, whole, bytes, count, members);
    if (stocked && arena->instruments)
        instrument_split(arena, whole, bytes, count, members);
    arena_unlock(arena);
    return stocked ? XM_OK : fail_records();
}
