/* Compaction: sliding movable blocks down over the gaps before them, and emptying segments into one another.
 *
 * A GPU's moves are only queued. Each is one call that does all or nothing, and the records follow it. */
#include "mem/instrument.h"

/* A block can become movable at any time, as it gets its owner or its work ends. */
static bool is_movable(const Compaction *how, const Block *block, Fence *pending) {
    void *owner = block_owner(block);
    Fence own = {0};
    if (!owner || !how->lets_move(owner, &own) || (how->promptly && !fence_is_behind(how->stream, &own)))
        return false;
    fence_join(pending, &own);
    return true;
}

Fence arena_pending_work(Arena *arena, const Compaction *how) {
    Fence pending = {0};
    arena_lock(arena);
    for (uint32_t range = 0; range < arena->range_count; range++)
        for (const Block *block = arena->ranges[range].first; block; block = block->after)
            if (!is_movable(how, block, &pending) && block->free)
                fence_add(&pending, block->tag);
    arena_unlock(arena);
    return pending;
}

/* ---- sliding ---- */

/* Copies the blocks from `first` to `last` to the start of `room`, which is taken. */
static XStatus move_bytes(Arena *arena, Block *room, Block *first, Block *last, Fence *pending,
                          const Compaction *how) {
    Piece piece = {block_address(room), block_address(first), last->offset + last->size - first->offset};
    fence_add(pending, room->tag);
    TRY(fence_wait(how->stream, pending));
    TRY(paging_map(arena, room->offset, min_size(piece.bytes, room->size)));
    if (arena->instruments) {
        instrument_open(arena, room, true);
        for (Block *block = first; block != last->after; block = block->after)
            instrument_open(arena, block, false);
    }
    Queue queue = stream_queue(how->stream);
    return queue.device->backend->slide(queue, piece);
}

/* For blocks whose records have their new places. */
static void settle(Arena *arena, Block *first, const Block *last, const Compaction *how) {
    if (!first->before)
        arena->ranges[first->range].first = first;
    for (Block *block = first; block != last->after; block = block->after) {
        how->follow(block->owner, stream_now(how->stream));
        if (arena->instruments)
            instrument_close(arena, block, false);
    }
}

/* The last of the movable blocks after a gap that the limit lets slide over all of it, or NULL. */
static Block *end_of_run(const Arena *arena, const Compaction *how, const Block *gap, Fence *pending) {
    Block *last = NULL;
    size_t bytes = 0;
    for (Block *block = gap->after; block && is_movable(how, block, pending);
         last = block, block = block->after) {
        bytes += block->size;
        if (paging_missing(arena, gap->offset, min_size(bytes, gap->size)) > headroom(arena))
            break;
    }
    return last;
}

/* Takes as much of a gap's end as the limit lets have pages. A block that slides over that leaves pages idle
 * behind it, with which it gets further in the next round. */
static Block *take_end_of_gap(Arena *arena, Block *gap) {
    if (!arena->pages.base)
        return NULL;
    Heap *heap = heap_of(arena, gap);
    size_t page = arena->pages.page;
    size_t bytes =
        round_down((gap->offset + gap->size) % page + round_down(headroom(arena), page), arena->traits.step);
    if (bytes == 0 || bytes >= gap->size || !heap_stock(heap, 1))
        return NULL;
    heap_take(heap, gap, gap->size);
    Block *end = heap_split(heap, gap, gap->size - bytes);
    heap_give(heap, gap);
    return end;
}

/* Slides the movable blocks that follow a free one over it. Then `*gap` is the free block behind them, or
 * NULL if none could move. */
static XStatus slide_over(Arena *arena, Block **gap, const Compaction *how) {
    Block *room = *gap;
    Heap *heap = heap_of(arena, room);
    Block *first = room->after;
    Fence pending = {0};
    Block *last = end_of_run(arena, how, room, &pending);
    *gap = NULL;
    if (last)
        heap_take(heap, room, room->size);
    else if (first && is_movable(how, first, &pending) && (room = take_end_of_gap(arena, room)))
        last = first;
    else
        return XM_OK;
    if (last->after && last->after->free) /* the joined gap has one tag */
        fence_add(&pending, last->after->tag);
    XStatus status = move_bytes(arena, room, first, last, &pending, how);
    if (status == XM_OK) {
        heap_rotate(room, last);
        settle(arena, first, last, how);
        room->tag = stream_now(how->stream);
    }
    Stamp tag = room->tag;
    if (arena->instruments)
        instrument_close(arena, room, true);
    *gap = heap_give(heap, room);
    (*gap)->tag = tag;
    return status;
}

/* ---- for one request ---- */

/* Free and movable blocks from one free block to another. */
typedef struct {
    Block *first;
    size_t end; /* the offset of the last */
    size_t moved_bytes;
} Window;

typedef struct {
    const Compaction *how;
    size_t size;
    size_t cheap; /* the search ends with a window that moves no more */
    Window best;
    size_t visited;
} Search;

static size_t mapped_bytes(const Arena *arena, const Block *block) {
    return block->size - min_size(block->size, paging_missing(arena, block->offset, block->size));
}

static void find_window(const Arena *arena, Block *chain, Search *search) {
    size_t spare = arena->pages.base ? headroom(arena) : 0;
    Window window = {0};
    size_t free_bytes = 0;
    size_t usable = 0;
    for (Block *block = chain; block && search->best.moved_bytes > search->cheap; block = block->after) {
        search->visited++;
        if (!block->free) {
            window.first = is_movable(search->how, block, &(Fence){0}) ? window.first : NULL;
            window.moved_bytes += block->size;
            continue;
        }
        if (!window.first) {
            window = (Window){block};
            free_bytes = usable = 0;
        }
        window.end = block->offset;
        free_bytes += block->size;
        usable += mapped_bytes(arena, block);
        while (free_bytes >= search->size && usable + spare >= search->size) {
            if (window.moved_bytes < search->best.moved_bytes &&
                paging_missing(arena, window.first->offset, window.moved_bytes + search->size) <= spare)
                search->best = window;
            if (window.first == block)
                break;
            free_bytes -= window.first->size;
            usable -= mapped_bytes(arena, window.first);
            for (window.first = window.first->after; !window.first->free; window.first = window.first->after)
                window.moved_bytes -= window.first->size;
        }
    }
}

/* Joins the window's gaps. Then `*gap` is the result, or NULL if the blocks stopped short. */
static XStatus close_window(Arena *arena, const Compaction *how, Window window, Block **gap) {
    for (*gap = window.first; *gap && (*gap)->offset + (*gap)->size <= window.end;)
        TRY(slide_over(arena, gap, how));
    return XM_OK;
}

/* The prefetch region is left alone. */
static uint32_t ranges_to_search(const Arena *arena) {
    return arena->pages.base ? MAIN_RANGE + 1 : arena->range_count;
}

/* A search of many blocks for each of many requests would take quadratic time. So a long one is followed by
 * more windows that are about as cheap as the best, for about as long as it took. */
static XStatus close_more_windows(Arena *arena, const Search *done) {
    size_t wanted = done->visited / (64 + done->best.moved_bytes / 256);
    size_t cheap = 2 * done->best.moved_bytes;
    for (uint32_t range = 0; range < ranges_to_search(arena); range++) {
        for (Block *next = arena->ranges[range].first; next && wanted > 0;) {
            Search search = {done->how, done->size, cheap, {.moved_bytes = cheap + 1}};
            find_window(arena, next, &search);
            TRY(close_window(arena, done->how, search.best, &next));
            wanted -= next && search.best.moved_bytes > 0;
            next = next ? next->after : NULL;
        }
    }
    return XM_OK;
}

XStatus arena_compact_for(Arena *arena, const Compaction *how, size_t size, size_t most_moved) {
    Search search = {how, size + arena->guard_bytes, .best.moved_bytes = most_moved};
    arena_lock(arena);
    for (uint32_t range = 0; range < ranges_to_search(arena); range++)
        find_window(arena, arena->ranges[range].first, &search);
    XStatus status = close_window(arena, how, search.best, &(Block *){NULL});
    if (status == XM_OK && search.best.first && search.best.moved_bytes > 0)
        status = close_more_windows(arena, &search);
    arena_unlock(arena);
    return status;
}

/* ---- all of it ---- */

static XStatus close_gaps(Arena *arena, Block *block, const Compaction *how, bool *moved) {
    while (block) {
        Block *gap = block->free ? block : NULL;
        if (gap)
            TRY(slide_over(arena, &gap, how));
        *moved |= gap != NULL;
        block = gap ? gap : block->after;
    }
    return XM_OK;
}

/* The bytes that live in a segment whose gaps are closed, if they can all move and it has a gap; else 0. */
static size_t bytes_to_evacuate(const Compaction *how, const Block *block) {
    size_t bytes = 0;
    for (; block && is_movable(how, block, &(Fence){0}); block = block->after)
        bytes += block->size;
    return block && block->free && !block->after ? bytes : 0;
}

/* Moves a block into another segment, and leaves a taken one of its size in its place. */
static XStatus move_out(Arena *arena, Block *block, const Compaction *how, Block **left_behind) {
    Block *room = NULL;
    *left_behind = NULL;
    if (!take_any_cached(arena, block->size, &room))
        return XM_OK;
    Fence pending = {0};
    is_movable(how, block, &pending);
    XStatus status = move_bytes(arena, room, block, block, &pending, how);
    if (status != XM_OK) {
        retire_block(arena, room, room->tag);
        return status;
    }
    heap_swap(room, block);
    if (!room->before)
        arena->ranges[room->range].first = room;
    settle(arena, block, block, how);
    *left_behind = room;
    return XM_OK;
}

/* Empties the segment from its end, whose gap is kept taken meanwhile so that nothing moves into it. */
static XStatus evacuate(Arena *arena, Block *first, const Compaction *how, Compacted *result) {
    Block *gap = first;
    while (gap->after)
        gap = gap->after;
    TRY(stream_wait(how->stream, gap->tag));
    heap_take(&arena->heap, gap, gap->size);
    XStatus status = XM_OK;
    for (Block *vacated = gap; status == XM_OK && vacated && gap->before;) {
        status = move_out(arena, gap->before, how, &vacated);
        if (vacated)
            heap_join(&arena->heap, gap = vacated);
    }
    result->moved |= !gap->before;
    result->homeless_bytes = gap->offset - arena->ranges[gap->range].first->offset;
    retire_block(arena, gap, stream_now(how->stream));
    return status;
}

static XStatus compact_all(Arena *arena, const Compaction *how, Compacted *result) {
    Block *emptiest = NULL;
    size_t least = SIZE_MAX;
    for (uint32_t range = 0; range < arena->range_count; range++) {
        TRY(close_gaps(arena, arena->ranges[range].first, how, &result->moved));
        size_t bytes = arena->pages.base ? 0 : bytes_to_evacuate(how, arena->ranges[range].first);
        if (bytes > 0 && bytes < least) {
            emptiest = arena->ranges[range].first;
            least = bytes;
        }
    }
    return emptiest ? evacuate(arena, emptiest, how, result) : XM_OK;
}

XStatus arena_compact_all(Arena *arena, const Compaction *how, Compacted *result) {
    *result = (Compacted){0};
    arena_lock(arena);
    XStatus status = compact_all(arena, how, result);
    arena_unlock(arena);
    return status;
}
