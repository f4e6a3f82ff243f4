/* The stream order of freed blocks.
 *
 * On a GPU a freed block joins the heap at once, tagged with its last use: the same stream reuses it for
 * nothing, and another waits for the tag on the device. It stays pending instead where merging would cost:
 * beside a free block that another stream is still using, since a block has one tag, and wherever the next
 * user would have to block its thread, which is in host memory and behind the host's own streams. In the
 * prefetch region it stays pending so that a prefetch finds idle memory. A raw block that other streams share
 * stays pending until their work has ended, so that none of them holds up its next user. */
#include "base/cache.h"
#include "mem/instrument.h"

/* Below this, pending blocks never hold a request up. */
static const size_t SMALL_BACKLOG = 4 * MIB;

static Stamp tag_if_free(const Block *block) {
    return block && block->free ? block->tag : 0;
}

/* Widens `joint` to cover `stamp`, or returns false if that takes two streams. */
static bool cover(Stamp *joint, Stamp stamp) {
    if (same_stream(*joint, stamp))
        *joint = later_stamp(*joint, stamp);
    else if (stamp_passed(*joint))
        *joint = stamp;
    else
        return stamp_passed(stamp);
    return true;
}

static bool may_join_heap(Arena *arena, const Block *block, const XStream *asking) {
    if (stamp_passed(block->tag))
        return true;
    if (device_is_host(arena->traits.device))
        return arena->traits.pinned && !arena->instruments && same_stream(block->tag, stream_now(asking));
    return !device_is_host(stamp_device(block->tag)) && heap_of(arena, block) == &arena->heap;
}

static bool join_heap(Arena *arena, Block *block, const XStream *asking) {
    if (block->shared && !sharing_settle(block, false))
        return false;
    Stamp joint = block->tag;
    if ((joint != 0 && !may_join_heap(arena, block, asking)) || !cover(&joint, tag_if_free(block->before)) ||
        !cover(&joint, tag_if_free(block->after)))
        return false;
    if (arena->instruments)
        instrument_close(arena, block, true);
    block->pending = false;
    block = heap_give(heap_of(arena, block), block);
    block->tag = joint;
    if (arena->options.placement && !block->before && !block->after) {
        heap_take(&arena->heap, block, block->size);
        block->pending = true;
        block->next = arena->spent;
        arena->spent = block;
    }
    return true;
}

static void append(Arena *arena, Block *block) {
    block->next = NULL;
    block->pending = true;
    *(arena->pending.oldest ? &arena->pending.newest->next : &arena->pending.oldest) = block;
    arena->pending.newest = block;
    arena->counters.pending_bytes += block->size;
}

void retire_block(Arena *arena, Block *block, Stamp last_use) {
    block->tag = last_use;
    if (join_heap(arena, block, NULL))
        return;
    if (!block->shared)
        block->later = NULL;
    append(arena, block);
}

void pending_foresee(Block *block, Block *later) {
    if (block && block->pending && !block->shared)
        block->later = later;
}

/* A walk along a long list would meet each record cold, and then its neighbours'. The hints are of records
 * in the same arena, which last as long as that does, so one that is out of date does no harm. */
static void look_ahead(const Block *block) {
    const Block *later = block->shared ? NULL : block->later;
    if (!later)
        return;
    heap_fetch_neighbours(later);
    if (later->pending && !later->shared && later->later)
        fetch_early(later->later, 1);
}

void pending_reclaim_oldest(Arena *arena) {
    for (Block *block; (block = arena->pending.oldest) && stamp_passed(block->tag);) {
        look_ahead(block);
        Block *next = block->next;
        size_t size = block->size;
        if (!join_heap(arena, block, NULL))
            return;
        arena->pending.oldest = next;
        arena->counters.pending_bytes -= size;
    }
}

/* Asks the device about a stream only until it first says no. */
static void poll_stamp(Stamp stamp, Stamp *unfinished) {
    if (!(same_stream(stamp, *unfinished) && stamp >= *unfinished) && !stamp_poll(stamp))
        *unfinished = stamp;
}

void pending_reclaim(Arena *arena, XStream *stream) {
    Block *block = arena->pending.oldest;
    arena->pending.oldest = NULL;
    arena->counters.pending_bytes = 0;
    Stamp unfinished = 0;
    for (Block *next = NULL; block; block = next) {
        next = block->next;
        look_ahead(block);
        if (block->shared && !sharing_settle(block, true)) {
            append(arena, block);
            continue;
        }
        poll_stamp(block->tag, &unfinished);
        poll_stamp(tag_if_free(block->before), &unfinished);
        poll_stamp(tag_if_free(block->after), &unfinished);
        if (!join_heap(arena, block, stream))
            append(arena, block);
    }
}

/* What one transfer left behind is no backlog, so a loop can fill one buffer while another is in flight. Nor
 * is a shared block, whose streams are there to run beside the caller. */
bool pending_is_backlog(const Arena *arena) {
    return arena->counters.pending_bytes >= SMALL_BACKLOG && !arena->pending.oldest->shared &&
           arena->pending.oldest->tag != arena->pending.newest->tag;
}

static XStatus wait_and_reclaim(Arena *arena, const Fence *fence) {
    arena_unlock(arena);
    XStatus status = fence_wait(NULL, fence);
    arena_lock(arena);
    if (status == XM_OK)
        pending_reclaim(arena, NULL);
    return status;
}

/* A block whose own work has ended is kept out by two neighbours, and waiting for one of them is enough. */
XStatus pending_wait_oldest(Arena *arena) {
    const Block *block = arena->pending.oldest;
    Fence fence = {0};
    fence_add(&fence, stamp_passed(block->tag) ? tag_if_free(block->before) : block->tag);
    return wait_and_reclaim(arena, &fence);
}

XStatus pending_wait_all(Arena *arena) {
    Fence fence = {0};
    for (const Block *block = arena->pending.oldest; block; block = block->next) {
        fence_add(&fence, block->tag);
        if (block->shared)
            sharing_fence(block, &fence);
    }
    for (const Block *block = NULL; (block = next_free_block(arena, block));)
        fence_add(&fence, block->tag);
    return wait_and_reclaim(arena, &fence);
}
