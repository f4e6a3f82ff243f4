/* A pool that grows by segments: of pinned or managed memory, from the user's source, or where no addresses
 * can be reserved. */
#include "device/pinned.h"
#include "device/profile.h"
#include "mem/instrument.h"

static const size_t LEAST_SEGMENT = 2 * MIB;
static const size_t SEGMENT_GRAIN = 64 * KIB;
static const size_t LARGEST_SHARED_SEGMENT = 64 * MIB;

/* A limit under this is taken in one segment, since several would waste much of it. */
static const size_t SMALL_LIMIT = 128 * MIB;

/* The device whose back end gives the memory. A GPU's gives the host's managed memory too. */
static const Device *giver(const XMem *pool) {
    const Device *device = pool->traits.device;
    return pool->options.kind == XM_MANAGED && device_is_host(device) ? device_find(0) : device;
}

static XStatus allocate_from_system(const XMem *pool, Range *segment) {
    const Device *device = giver(pool);
    if (!device)
        return XM_ERR_DEVICE;
    if (pool->options.kind == XM_MANAGED)
        return device->backend->allocate_managed(device, segment->bytes, &segment->memory);
    if (pool->options.kind == XM_PLAIN)
        return device->backend->allocate(device, segment->bytes, &segment->memory);
    if (pinned_allocate(segment->bytes, &segment->memory) != XM_OK)
        return fail(XM_ERR_NO_MEMORY, "%s", noted_cause()->text);
    return XM_OK;
}

static XStatus acquire(XMem *pool, Range *segment, XStream *stream, Stamp *ready) {
    if (pool->options.source) {
        segment->memory = user_allocate(pool, segment->bytes, 1, stream, ready);
        return segment->memory ? XM_OK : noted_cause()->status;
    }
    latch_unlock(&pool->lock);
    XStatus status = allocate_from_system(pool, segment);
    latch_lock(&pool->lock);
    return status;
}

/* For a segment that is idle, or that has just been got on `stream`. */
static void release(XMem *pool, Range segment, XStream *stream) {
    instrument_forget(pool, segment.memory, segment.bytes);
    if (pool->traits.lost)
        return;
    if (pool->options.source) {
        user_free(pool, segment, stream);
        return;
    }
    const Device *device = giver(pool);
    latch_unlock(&pool->lock);
    if (pool->options.kind == XM_PINNED)
        pinned_release(segment.memory, segment.bytes);
    else if (device)
        device->backend->release(device, segment.memory, segment.bytes);
    latch_lock(&pool->lock);
}

void segments_shed(XMem *pool, size_t wanted) {
    for (size_t range = 0, shed = 0; range < pool->range_count && shed < wanted; range++) {
        Block *first = pool->ranges[range].first;
        if (first && first->free && !first->after && stamp_poll(first->tag)) {
            Range segment = range_remove(pool, first);
            count_reserved(pool, 0, segment.held);
            shed += segment.held;
            release(pool, segment, NULL);
        }
    }
}

/* Large requests get their own size. Small ones share segments that grow with the pool. */
static size_t choose_bytes(const XMem *pool, size_t needed) {
    size_t shared = clamp_size(pool->reserved_bytes / 8, LEAST_SEGMENT, LARGEST_SHARED_SEGMENT);
    size_t bytes =
        round_up(needed >= LEAST_SEGMENT ? needed : shared, max_size(SEGMENT_GRAIN, pool->traits.step));
    return pool->limit < SMALL_LIMIT ? headroom(pool) : min_size(bytes, headroom(pool));
}

/* Leaves `taken` NULL if the memory is too badly aligned to hold the block. */
static XStatus take_from_new(XMem *pool, size_t size, size_t bytes, XStream *stream, Block **taken) {
    TRY(check_headroom(pool, bytes));
    Range segment = {.bytes = bytes, .held = bytes};
    Stamp ready = 0;
    TRY(acquire(pool, &segment, stream, &ready));
    uintptr_t begin = round_up((uintptr_t)segment.memory, pool->traits.step);
    uintptr_t end = round_down((uintptr_t)segment.memory + bytes, pool->traits.step);
    bool fits = end >= begin + size;
    *taken = fits ? range_add(pool, &pool->heap, segment, begin, end - begin) : NULL;
    if (!*taken) {
        release(pool, segment, stream);
        return fits ? fail_records() : XM_OK;
    }
    count_reserved(pool, bytes, 0);
    (*taken)->tag = ready;
    heap_take(&pool->heap, *taken, size);
    return XM_OK;
}

/* Idle segments have just proved too small, but a loop will want them again. They go only where the limit
 * asks it, or where the pool would hold far more than has ever lived in it. */
static void make_way(XMem *pool, size_t size) {
    size_t most_live = max_size(pool->peak_live_bytes, pool->live_bytes + size);
    size_t most = min_size(pool->limit, most_live + most_live / 4);
    if (pool->reserved_bytes + size > most)
        segments_shed(pool, pool->reserved_bytes + size - most);
}

static XStatus grow(XMem *pool, size_t size, bool exact, XStream *stream, Block **taken) {
    if (!exact)
        make_way(pool, size);
    TRY(check_headroom(pool, size));
    size_t bytes = exact ? size : choose_bytes(pool, size);
    XStatus status = take_from_new(pool, size, bytes, stream, taken);
    if (status == XM_ERR_NO_MEMORY && bytes > size)
        status = take_from_new(pool, size, size, stream, taken);
    if (status == XM_OK && !*taken)
        status = take_from_new(pool, size, size + pool->traits.step, stream, taken);
    return status;
}

/* One thread grows the pool at a time, since the segment that it gets may well serve the others too. */
static XStatus grow_alone(XMem *pool, size_t size, bool exact, XStream *stream, Block **taken) {
    while (pool->growing)
        latch_pause(&pool->lock);
    pool->growing = true;
    XStatus status = PROFILED("xmem grow", grow(pool, size, exact, stream, taken));
    pool->growing = false;
    return status;
}

XStatus segment_take(XMem *pool, size_t size, XStream *stream, Block **block) {
    return grow_alone(pool, size, false, stream, block);
}

XStatus segment_add(XMem *pool, size_t size) {
    Block *block = NULL;
    TRY(grow_alone(pool, size, true, NULL, &block));
    heap_give(&pool->heap, block);
    return XM_OK;
}
