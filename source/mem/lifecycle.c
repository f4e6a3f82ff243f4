/* The life of an arena. */
#include <math.h>
#include <stdlib.h>

#include "mem/instrument.h"
#include "mem/options.h"

static void destroy(Arena *arena) {
    /* A sanitizer is also told of the step after the last block, which may lie past the last page. */
    size_t watched = arena->pages.used_pages * arena->pages.page + arena->traits.step;
    instrument_forget(arena, arena->pages.base, min_size(watched, arena->pages.bytes));
    instrument_end(arena);
    pages_unreserve(&arena->pages);
    block_index_destroy(&arena->raw);
    heap_destroy(&arena->heap);
    if (arena->prefetch_heap)
        heap_destroy(arena->prefetch_heap);
    free(arena->prefetch_heap);
    free(arena->ranges);
    free(arena);
}

static XStatus start(Arena *arena, const XMemOptions *given, const Disk *disk) {
    Traits *traits = &arena->traits;
    const Device *device = traits->device;
    XMemOptions *options = &arena->options;
    TRY(options_read(device, disk != NULL, given, options, &arena->allocator));
    traits->on_disk = disk != NULL;
    arena->kind = disk ? &DISK_KIND : kind_find(options->kind);
    arena->pages.device = disk ? disk_device(disk) : device;
    traits->step = options->step;
    traits->limit = min_size(options->limit ? options->limit : SIZE_MAX, arena->pages.device->capacity);
    TRY(instrument_begin(arena));
    TRY(paging_begin(arena));
    traits->pinned = arena->kind->pinned;
    traits->seamless =
        arena->pages.base || (device_is_host(device) && arena->kind->apart && !arena->allocator.allocate);
    traits->debug = options->debug;
    traits->joins = traits->seamless && !arena->instruments;
    traits->padding_mask =
        options->placement || disk || instrument_minds_padding(arena) ? 0 : traits->step - 1;
    traits->hears_locks = options->placement && (arena->allocator.lock || arena->allocator.unlock);
    XStatus status =
        arena->allocator.start ? arena->allocator.start(arena->allocator.payload, device->id) : XM_OK;
    return status == XM_OK ? XM_OK : fail(status, "the allocator's start gave %s", xm_status_name(status));
}

Arena *arena_new(const Device *device, const XMemOptions *options, const Disk *disk) {
    Arena *arena = calloc(1, sizeof *arena);
    if (!arena) {
        (void)fail_records();
        return NULL;
    }
    arena->traits.device = device;
    arena->lock.rank = LOCK_ARENA;
    if (start(arena, options, disk) == XM_OK)
        return arena;
    destroy(arena);
    return NULL;
}

/* A block no longer counts as live while another thread hands it back. */
XStatus arena_check_returned(Arena *arena) {
    arena_lock(arena);
    while (arena->calls_away > 0)
        arena_pause(arena);
    bool kept = arena->options.placement && arena->counters.reserved_bytes > 0;
    arena_unlock(arena);
    if (kept)
        return fail(XM_ERR_IN_USE,
                    "its blocks cannot go back to the allocator while a stream is being captured");
    return XM_OK;
}

void arena_free(Arena *arena) {
    ASSERT(arena->counters.live_blocks == 0);
    if (arena->allocator.shutdown)
        arena->allocator.shutdown(arena->allocator.payload);
    destroy(arena);
}

const Traits *arena_traits(const Arena *arena) {
    return &arena->traits;
}

const XMemOptions *arena_options(const Arena *arena) {
    return &arena->options;
}

const char *arena_kind_name(const Arena *arena) {
    return arena->kind->name;
}

Disk *arena_disk(const Arena *arena) {
    return disk_at(arena->pages.base);
}

Counters arena_counters(Arena *arena) {
    arena_lock(arena);
    Counters counters = arena->counters;
    counters.raw_blocks = arena->raw.count;
    counters.ranges = arena->range_count;
    arena_unlock(arena);
    return counters;
}

bool arena_pressure(Arena *arena, size_t size, double *pressure) {
    bool foretold = !arena->options.placement || !arena->allocator.pressure;
    *pressure = foretold
                    ? ((double)arena_counters(arena).live_bytes + (double)size) / (double)arena->traits.limit
                    : arena->allocator.pressure(arena->allocator.payload);
    *pressure = fmin(fmax(*pressure, 0), 1);
    return foretold;
}

void arena_before_fork(Arena *arena) {
    latch_wait(&arena->lock);
}

void arena_after_fork(Arena *arena, bool in_child) {
    if (!in_child) {
        arena_unlock(arena);
        return;
    }
    arena->growing = false;
    arena->calls_away = 0;
    arena->traits.lost = device_is_host(arena->traits.device) && !arena->kind->inherited;
    if (arena->traits.lost && arena->kind->fence_off && !arena->allocator.allocate)
        for (const Range *range = arena->ranges; range < arena->ranges + arena->range_count; range++)
            if (range->first)
                arena->kind->fence_off(range->memory, range->bytes);
    latch_unlock_in_child(&arena->lock);
}
