/* Compaction: sliding movable blocks down over the gaps before them, and emptying segments into one another.
 *
 * It runs under the owners' lock and the pool's, so nothing can begin to use a block while it moves. A GPU's
 * moves are only queued. Each is one call that does all or nothing, and the records follow it. */
#include "device/profile.h"
#include "mem/instrument.h"

static const Owners *owners;

void pools_set_owners(const Owners *of_blocks) {
    owners = of_blocks;
}

void owners_catch_up(void) {
    if (owners) {
        owners->lock();
        owners->unlock();
    }
}

void *block_owner(const Block *block) {
    void *owner = block->free || block->pending || block->shared ? NULL : block->owner;
    return owner && owners->owns(owner, block) ? owner : NULL;
}

/* Even under both locks a block can become movable, as it gets its owner or its work ends. */
static bool is_movable(const XMem *pool, const Block *block, Fence *pending) {
    void *owner = block_owner(block);
    Fence own = {0};
    if (!owner || !owners->lets_move(owner, &own) ||
        (pool->compacts_promptly && !fence_is_behind(stream_current(pool->traits.device), &own)))
        return false;
    fence_join(pending, &own);
    return true;
}

static void lock_owners(XMem *pool) {
    latch_unlock(&pool->lock);
    owners->lock();
    latch_lock(&pool->lock);
}

/* Waits, with no lock held, for the work that would block a move. */
static XStatus wait_for_movers(XMem *pool, XStream *stream) {
    lock_owners(pool);
    Fence pending = {0};
    for (uint32_t range = 0; range < pool->range_count; range++)
        for (const Block *block = pool->ranges[range].first; block; block = block->after)
            if (!is_movable(pool, block, &pending) && block->free)
                fence_add(&pending, block->tag);
    latch_unlock(&pool->lock);
    owners->unlock();
    XStatus status = pool_wait(pool, stream, &pending);
    latch_lock(&pool->lock);
    return status;
}

/* Takes the owners' lock too. */
static XStatus begin(XMem *pool, XStream *stream, bool promptly) {
    TRY(stream_check_ready(stream));
    if (!promptly)
        TRY(wait_for_movers(pool, stream));
    profile_begin("xmem compact");
    lock_owners(pool);
    pool->compacts_promptly = promptly;
    return XM_OK;
}

static void end(XMem *pool) {
    profile_end();
    pool->compacts_promptly = false;
    latch_unlock(&pool->lock);
    owners->unlock();
    latch_lock(&pool->lock);
}

static bool has_tensors(const XMem *pool) {
    return owners && pool->live_blocks > pool->raw.count && !pool->options.placement;
}

/* Copies the blocks from `first` to `last` to the start of `room`, which is taken. */
static XStatus move_bytes(XMem *pool, Block *room, Block *first, Block *last, Fence *pending,
                          XStream *stream) {
    Piece piece = {block_address(room), block_address(first), last->offset + last->size - first->offset};
    fence_add(pending, room->tag);
    TRY(fence_wait(stream, pending));
    TRY(paging_map(pool, room->offset, min_size(piece.bytes, room->size)));
    if (pool->instruments) {
        instrument_open(pool, room, true);
        for (Block *block = first; block != last->after; block = block->after)
            instrument_open(pool, block, false);
    }
    Queue queue = stream_queue(stream);
    return queue.device->backend->slide(queue, piece);
}

/* For blocks whose records have their new places. */
static void settle(XMem *pool, Block *first, const Block *last, XStream *stream) {
    if (!first->before)
        pool->ranges[first->range].first = first;
    for (Block *block = first; block != last->after; block = block->after) {
        owners->follow(block->owner, stream_now(stream));
        if (pool->instruments)
            instrument_close(pool, block, false);
    }
}

/* The last of the movable blocks after a gap that the limit lets slide over all of it, or NULL. */
static Block *end_of_run(const XMem *pool, const Block *gap, Fence *pending) {
    Block *last = NULL;
    size_t bytes = 0;
    for (Block *block = gap->after; block && is_movable(pool, block, pending);
         last = block, block = block->after) {
        bytes += block->size;
        if (paging_missing(pool, gap->offset, min_size(bytes, gap->size)) > headroom(pool))
            break;
    }
    return last;
}

/* Takes as much of a gap's end as the limit lets have pages. A block that slides over that leaves pages idle
 * behind it, with which it gets further in the next round. */
static Block *take_end_of_gap(XMem *pool, Block *gap) {
    if (!pool->pages.base)
        return NULL;
    Heap *heap = heap_of(pool, gap);
    size_t page = pool->pages.page;
    size_t bytes =
        round_down((gap->offset + gap->size) % page + round_down(headroom(pool), page), pool->traits.step);
    if (bytes == 0 || bytes >= gap->size || !heap_stock(heap, 1))
        return NULL;
    heap_take(heap, gap, gap->size);
    Block *end = heap_split(heap, gap, gap->size - bytes);
    heap_give(heap, gap);
    return end;
}

/* Slides the movable blocks that follow a free one over it. Then `*gap` is the free block behind them, or
 * NULL if none could move. */
static XStatus slide_over(XMem *pool, Block **gap, XStream *stream) {
    Block *room = *gap;
    Heap *heap = heap_of(pool, room);
    Block *first = room->after;
    Fence pending = {0};
    Block *last = end_of_run(pool, room, &pending);
    *gap = NULL;
    if (last)
        heap_take(heap, room, room->size);
    else if (first && is_movable(pool, first, &pending) && (room = take_end_of_gap(pool, room)))
        last = first;
    else
        return XM_OK;
    if (last->after && last->after->free) /* the joined gap has one tag */
        fence_add(&pending, last->after->tag);
    XStatus status = move_bytes(pool, room, first, last, &pending, stream);
    if (status == XM_OK) {
        heap_rotate(room, last);
        settle(pool, first, last, stream);
        room->tag = stream_now(stream);
    }
    Stamp tag = room->tag;
    if (pool->instruments)
        instrument_close(pool, room, true);
    *gap = heap_give(heap, room);
    (*gap)->tag = tag;
    return status;
}

/* Free and movable blocks from one free block to another. */
typedef struct {
    Block *first;
    size_t end; /* the offset of the last */
    size_t moved_bytes;
} Window;

static size_t mapped_bytes(const XMem *pool, const Block *block) {
    return block->size - min_size(block->size, paging_missing(pool, block->offset, block->size));
}

static void find_window(XMem *pool, Block *chain, size_t size, Window *best) {
    size_t spare = pool->pages.base ? headroom(pool) : 0;
    Window window = {0};
    size_t free_bytes = 0;
    size_t usable = 0;
    for (Block *block = chain; block; block = block->after) {
        if (!block->free) {
            window.first = is_movable(pool, block, &(Fence){0}) ? window.first : NULL;
            window.moved_bytes += block->size;
            continue;
        }
        if (!window.first) {
            window = (Window){block};
            free_bytes = usable = 0;
        }
        window.end = block->offset;
        free_bytes += block->size;
        usable += mapped_bytes(pool, block);
        while (free_bytes >= size && usable + spare >= size) {
            if (window.moved_bytes < best->moved_bytes &&
                paging_missing(pool, window.first->offset, window.moved_bytes + size) <= spare)
                *best = window;
            if (window.first == block)
                break;
            free_bytes -= window.first->size;
            usable -= mapped_bytes(pool, window.first);
            for (window.first = window.first->after; !window.first->free; window.first = window.first->after)
                window.moved_bytes -= window.first->size;
        }
    }
}

/* The bytes that can be moved in the time that it takes to remap the request's pages. A pool that spills
 * would evict instead, which costs as much a byte, and may hit a tensor far larger than the request. */
static size_t most_worth_moving(const XMem *pool, size_t size) {
    size_t least = pool->traits.spill ? max_size(pool->limit / 128, pool->pages.page) : pool->pages.page;
    return (device_is_host(pool->traits.device) ? 2 : 50) * max_size(size, least);
}

XStatus compact_for(XMem *pool, size_t size, bool promptly) {
    if (!has_tensors(pool))
        return XM_OK;
    XStream *stream = stream_current(pool->traits.device);
    TRY(begin(pool, stream, promptly));
    Window best = {.moved_bytes = pool->pages.base ? most_worth_moving(pool, size) : SIZE_MAX};
    for (uint32_t range = 0; range < (pool->pages.base ? MAIN_RANGE + 1 : pool->range_count); range++)
        find_window(pool, pool->ranges[range].first, size, &best);
    XStatus status = XM_OK;
    for (Block *gap = best.first; status == XM_OK && gap && gap->offset + gap->size <= best.end;)
        status = slide_over(pool, &gap, stream);
    end(pool);
    return status;
}

static XStatus close_gaps(XMem *pool, Block *block, XStream *stream, bool *moved) {
    while (block) {
        Block *gap = block->free ? block : NULL;
        if (gap)
            TRY(slide_over(pool, &gap, stream));
        *moved |= gap != NULL;
        block = gap ? gap : block->after;
    }
    return XM_OK;
}

/* The bytes that live in a segment whose gaps are closed, if they can all move and it has a gap; else 0. */
static size_t bytes_to_evacuate(const XMem *pool, const Block *block) {
    size_t bytes = 0;
    for (; block && is_movable(pool, block, &(Fence){0}); block = block->after)
        bytes += block->size;
    return block && block->free && !block->after ? bytes : 0;
}

/* Moves a block into another segment, and leaves a taken one of its size in its place. */
static XStatus move_out(XMem *pool, Block *block, XStream *stream, Block **left_behind) {
    Block *room = NULL;
    *left_behind = NULL;
    if (!take_any_cached(pool, block->size, &room))
        return XM_OK;
    Fence pending = {0};
    is_movable(pool, block, &pending);
    XStatus status = move_bytes(pool, room, block, block, &pending, stream);
    if (status != XM_OK) {
        retire_block(pool, room, room->tag);
        return status;
    }
    heap_swap(room, block);
    if (!room->before)
        pool->ranges[room->range].first = room;
    settle(pool, block, block, stream);
    *left_behind = room;
    return XM_OK;
}

/* Empties the segment from its end, whose gap is kept taken meanwhile so that nothing moves into it. */
static XStatus evacuate(XMem *pool, Block *first, XStream *stream, bool *emptied, size_t *homeless_bytes) {
    Block *gap = first;
    while (gap->after)
        gap = gap->after;
    TRY(stream_wait(stream, gap->tag));
    heap_take(&pool->heap, gap, gap->size);
    XStatus status = XM_OK;
    for (Block *vacated = gap; status == XM_OK && vacated && gap->before;) {
        status = move_out(pool, gap->before, stream, &vacated);
        if (vacated)
            heap_join(&pool->heap, gap = vacated);
    }
    *emptied = !gap->before;
    *homeless_bytes = gap->offset - pool->ranges[gap->range].first->offset;
    retire_block(pool, gap, stream_now(stream));
    return status;
}

static XStatus evacuate_emptiest(XMem *pool, XStream *stream, bool *emptied, size_t *homeless_bytes) {
    Block *emptiest = NULL;
    size_t least = SIZE_MAX;
    for (uint32_t range = 0; range < pool->range_count; range++) {
        size_t bytes = bytes_to_evacuate(pool, pool->ranges[range].first);
        if (bytes > 0 && bytes < least) {
            emptiest = pool->ranges[range].first;
            least = bytes;
        }
    }
    *emptied = false;
    return emptiest ? evacuate(pool, emptiest, stream, emptied, homeless_bytes) : XM_OK;
}

XStatus compact_all(XMem *pool, bool *moved, size_t *homeless_bytes) {
    *moved = false;
    *homeless_bytes = 0;
    if (!has_tensors(pool))
        return XM_OK;
    XStream *stream = stream_current(pool->traits.device);
    TRY(begin(pool, stream, false));
    XStatus status = XM_OK;
    for (uint32_t range = 0; status == XM_OK && range < pool->range_count; range++)
        status = close_gaps(pool, pool->ranges[range].first, stream, moved);
    bool emptied = false;
    if (status == XM_OK && !pool->pages.base)
        status = evacuate_emptiest(pool, stream, &emptied, homeless_bytes);
    *moved |= emptied;
    end(pool);
    return status;
}
