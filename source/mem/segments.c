/* An arena that grows by segments: of pinned or managed memory, from the user's source, or where no addresses
 * can be reserved. */
#include "device/profile.h"
#include "mem/instrument.h"

static const size_t LEAST_SEGMENT = 2 * MIB;
static const size_t SEGMENT_GRAIN = 64 * KIB;
static const size_t LARGEST_SHARED_SEGMENT = 64 * MIB;

/* A limit under this is taken in one segment, since several would waste much of it. */
static const size_t SMALL_LIMIT = 128 * MIB;

static XStatus obtain(Arena *arena, Range *segment, XStream *stream, Stamp *ready) {
    if (arena->options.source) {
        segment->memory = user_allocate(arena, segment->bytes, 1, stream, ready);
        return segment->memory ? XM_OK : noted_cause()->status;
    }
    arena_unlock(arena);
    XStatus status = arena->kind->allocate(arena->traits.device, segment->bytes, &segment->memory);
    arena_lock(arena);
    return status;
}

/* For a segment that is idle, or that has just been got on `stream`. */
static void release(Arena *arena, Range segment, XStream *stream) {
    instrument_forget(arena, segment.memory, segment.bytes);
    if (arena->traits.lost)
        return;
    if (arena->options.source) {
        user_free(arena, segment, stream);
        return;
    }
    arena_unlock(arena);
    arena->kind->release(arena->traits.device, segment.memory, segment.bytes);
    arena_lock(arena);
}

void segments_shed(Arena *arena, size_t wanted) {
    for (size_t range = 0, shed = 0; range < arena->range_count && shed < wanted; range++) {
        Block *first = arena->ranges[range].first;
        if (first && first->free && !first->after && stamp_poll(first->tag)) {
            Range segment = range_remove(arena, first);
            count_reserved(arena, 0, segment.held);
            shed += segment.held;
            release(arena, segment, NULL);
        }
    }
}

/* Large requests get their own size. Small ones share segments that grow with the arena. Where it spills, all
 * do: blocks of every size take turns there, and each turn would otherwise trade one segment for another. */
static size_t choose_bytes(const Arena *arena, size_t needed) {
    size_t shared = clamp_size(arena->counters.reserved_bytes / 8, LEAST_SEGMENT, LARGEST_SHARED_SEGMENT);
    if (arena->options.spill_to && arena->options.limit) {
        size_t least = min_size(arena->traits.limit / 8, LARGEST_SHARED_SEGMENT);
        needed = max_size(needed, max_size(least, arena->counters.reserved_bytes / 2));
        needed = headroom(arena) / 2 < needed ? headroom(arena) : needed;
    }
    size_t bytes =
        round_up(needed >= LEAST_SEGMENT ? needed : shared, max_size(SEGMENT_GRAIN, arena->traits.step));
    return arena->traits.limit < SMALL_LIMIT ? headroom(arena) : min_size(bytes, headroom(arena));
}

/* Leaves `taken` NULL if the memory is too badly aligned to hold the block. */
static XStatus take_from_new(Arena *arena, size_t size, size_t bytes, XStream *stream, Block **taken) {
    TRY(check_headroom(arena, bytes));
    Range segment = {.bytes = bytes, .held = bytes};
    Stamp ready = 0;
    TRY(obtain(arena, &segment, stream, &ready));
    uintptr_t begin = round_up((uintptr_t)segment.memory, arena->traits.step);
    uintptr_t end = round_down((uintptr_t)segment.memory + bytes, arena->traits.step);
    bool fits = end >= begin + size;
    *taken = fits ? range_add(arena, &arena->heap, segment, begin, end - begin) : NULL;
    if (!*taken) {
        release(arena, segment, stream);
        return fits ? fail_records() : XM_OK;
    }
    count_reserved(arena, bytes, 0);
    (*taken)->tag = ready;
    heap_take(&arena->heap, *taken, size);
    return XM_OK;
}

/* Idle segments have just proved too small, but a loop will want them again. They go only where the limit
 * asks it, or where the arena would hold far more than has ever lived in it. */
static void make_way(Arena *arena, size_t size) {
    size_t most_live = max_size(arena->counters.peak_live_bytes, arena->counters.live_bytes + size);
    size_t most = min_size(arena->traits.limit, most_live + most_live / 4);
    if (arena->counters.reserved_bytes + size > most)
        segments_shed(arena, arena->counters.reserved_bytes + size - most);
}

static XStatus grow(Arena *arena, size_t size, bool exact, XStream *stream, Block **taken) {
    if (!exact)
        make_way(arena, size);
    TRY(check_headroom(arena, size));
    size_t bytes = exact ? size : choose_bytes(arena, size);
    XStatus status = take_from_new(arena, size, bytes, stream, taken);
    if (status == XM_ERR_NO_MEMORY && bytes > size)
        status = take_from_new(arena, size, size, stream, taken);
    if (status == XM_OK && !*taken)
        status = take_from_new(arena, size, size + arena->traits.step, stream, taken);
    return status;
}

/* One thread grows the arena at a time, since the segment that it gets may well serve the others too. */
static XStatus grow_alone(Arena *arena, size_t size, bool exact, XStream *stream, Block **taken) {
    while (arena->growing)
        arena_pause(arena);
    arena->growing = true;
    XStatus status = PROFILED("xmem grow", grow(arena, size, exact, stream, taken));
    arena->growing = false;
    return status;
}

XStatus segment_take(Arena *arena, size_t size, XStream *stream, Block **block) {
    return grow_alone(arena, size, false, stream, block);
}

XStatus arena_add_segment(Arena *arena, size_t size) {
    Block *block = NULL;
    arena_lock(arena);
    XStatus status = grow_alone(arena, size, true, NULL, &block);
    if (status == XM_OK)
        heap_give(&arena->heap, block);
    arena_unlock(arena);
    return status;
}
