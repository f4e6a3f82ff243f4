/* Giving blocks back to an arena, and an arena's idle memory back to the system. */
#include <stdlib.h>
#include <string.h>

#include "base/workers.h"
#include "device/profile.h"
#include "mem/instrument.h"

void give_block(Arena *arena, Block *block, Stamp last_use) {
    ASSERT(!block->free && !block->pending && (block->shared || !block->owner));
    if (arena->instruments)
        instrument_freed(arena, block, last_use);
    arena->counters.live_blocks--;
    arena->counters.freed_blocks++;
    arena->counters.live_bytes -= counted_bytes(arena, block);
    retire_block(arena, block, last_use);
}

/* It asks early for the records of a long list's blocks, and then for their neighbours'. */
static void give_blocks(Arena *arena, Block *const *blocks, size_t count, Stamp last_use) {
    const size_t lead = 8;
    for (size_t i = 0; i < count; i++) {
        if (i + 2 * lead < count && blocks[i + lead] && blocks[i + 2 * lead]) {
            fetch_early(blocks[i + 2 * lead], 1);
            heap_fetch_neighbours(blocks[i + lead]);
        }
        if (blocks[i])
            give_block(arena, blocks[i], last_use);
        if (i >= lead)
            pending_foresee(blocks[i - lead], blocks[i]);
    }
}

void arena_give(Arena *arena, Block *const *blocks, size_t count, Stamp last_use) {
    arena_lock(arena);
    if (count == 1 && blocks[0]) /* as in every release */
        give_block(arena, blocks[0], last_use);
    else
        give_blocks(arena, blocks, count, last_use);
    if (arena->spent)
        placement_return(arena, NULL);
    arena_unlock(arena);
}

void arena_join(Arena *arena, Block *const *blocks, size_t count) {
    arena_lock(arena);
    heap_join_run(heap_of(arena, blocks[0]), blocks, count);
    arena->counters.live_blocks -= count - 1;
    arena_unlock(arena);
}

/* ---- later: whoever takes the lock next does the work, so to all who look the blocks are back at once ----
 */

typedef struct Deferred {
    struct Deferred *next;
    Stamp last_use;
    size_t count;
    Block *blocks[];
} Deferred;

void give_deferred(Arena *arena) {
    for (Deferred *deferred; (deferred = arena->deferred); free(deferred)) {
        arena->deferred = deferred->next;
        give_blocks(arena, deferred->blocks, deferred->count, deferred->last_use);
    }
}

static void take_lock_next(void *argument) {
    Arena *arena = argument;
    arena_lock(arena);
    arena->calls_away--;
    arena_unlock(arena);
}

/* Fewer blocks take hardly longer than waking a thread does. Any but pageable memory is given back while its
 * copies run. And instruments or a placement would call out, on a thread that is not the user's. */
static bool is_worth_deferring(const Arena *arena, size_t count) {
    return count >= 3000 && device_is_host(arena->traits.device) && !arena->traits.pinned &&
           !arena->instruments && !arena->options.placement && workers_available() > 1;
}

void arena_give_later(Arena *arena, Block *const *blocks, size_t count, Stamp last_use) {
    XStream *helper = is_worth_deferring(arena, count) ? stream_beside(device_host(), SIDE_RETURNS) : NULL;
    Deferred *deferred = helper ? malloc(sizeof *deferred + count * sizeof(Block *)) : NULL;
    if (!deferred) {
        arena_give(arena, blocks, count, last_use);
        return;
    }
    *deferred = (Deferred){.last_use = last_use, .count = count};
    memcpy(deferred->blocks, blocks, count * sizeof(Block *));
    arena_lock(arena);
    arena->deferred = deferred;
    arena->calls_away++;
    arena_unlock(arena);
    if (cpu_backend.call(stream_queue(helper), take_lock_next, arena) != XM_OK)
        take_lock_next(arena);
}

/* ---- raw blocks ---- */

static XStatus fail_not_live(const Arena *arena, const void *address) {
    return fail(XM_ERR_ARGUMENT,
                "%p is not a live block of this pool on %s: it was freed already, or xm_alloc never gave it",
                address, device_name(arena->traits.device).text);
}

XStatus arena_give_raw(Arena *arena, void *address, Stamp last_use, XStream *stream) {
    arena_lock(arena);
    Block *block = block_index_remove(&arena->raw, (uintptr_t)address);
    if (block && block->shared)
        sharing_close(block, last_use);
    if (block) {
        arena->counters.raw_bytes -= counted_bytes(arena, block);
        give_block(arena, block, last_use);
    }
    if (arena->spent)
        placement_return(arena, stream);
    arena_unlock(arena);
    return block ? XM_OK : fail_not_live(arena, address);
}

XStatus arena_share_raw(Arena *arena, void *address, Stamp use) {
    arena_lock(arena);
    Block *block = block_index_find(&arena->raw, (uintptr_t)address);
    XStatus status = block ? sharing_add(block, use) : fail_not_live(arena, address);
    arena_unlock(arena);
    return status;
}

/* ---- to the system ---- */

XStatus arena_wait_for_frees(Arena *arena) {
    arena_lock(arena);
    XStatus status = pending_wait_all(arena);
    arena_unlock(arena);
    return status;
}

static void shed(Arena *arena) {
    if (arena->options.placement)
        placement_return(arena, NULL);
    else if (arena->pages.base)
        paging_shed(arena, SIZE_MAX);
    else
        segments_shed(arena, SIZE_MAX);
}

void arena_shed(Arena *arena) {
    arena_lock(arena);
    shed(arena);
    arena_unlock(arena);
}

XStatus arena_trim(Arena *arena) {
    profile_begin("xmem trim");
    arena_lock(arena);
    XStatus status = pending_wait_all(arena);
    if (status == XM_OK) {
        shed(arena);
        user_trim(arena);
    }
    arena_unlock(arena);
    return profile_end_with(status);
}
