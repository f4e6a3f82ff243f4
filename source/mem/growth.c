/* How a pool takes memory from the system and gives it back: by pages inside one reserved range, so that
 * there are no walls to fragment against, or by segments where no range can be had. */
#include <stdlib.h>

#include "device/pinned.h"
#include "mem/pool_record.h"

static const size_t HUGE_PAGE = 2 * MIB;
static const size_t SEGMENT_GRAIN = 64 * KIB;
static const size_t LARGEST_SPARE_SEGMENT = 64 * MIB;

/* A limit under this is taken in one segment, since whole pages or several segments would waste much of it.
 */
static const size_t SMALL_LIMIT = 128 * MIB;

/* Host pages shrink with the limit, so that partly used ones stay a small share of it. */
static size_t choose_page(const XMem *pool) {
    size_t least = pool->traits.device->page;
    return max_size(least, min_size(HUGE_PAGE, (size_t)1 << floor_log2(pool->limit / 1024 + 1)));
}

XStatus growth_begin(XMem *pool) {
    const Device *device = pool->traits.device;
    size_t page = choose_page(pool);
    bool pages_fit = pool->limit % page == 0 || pool->limit >= 64 * page;
    if (!heap_stock(&pool->heap, 1))
        return fail_records();
    /* The range is longer than the limit, to leave room around the holes that unmapped pages make. */
    size_t bytes = round_up(min_size(8 * pool->limit, 2 * device->capacity), max_size(page, HUGE_PAGE));
    if (!pool->traits.pinned && pages_fit)
        TRY(pages_reserve(&pool->pages, device, bytes, page));
    if (pool->pages.base)
        heap_add_range(&pool->heap, (uintptr_t)pool->pages.base, bytes);
    pool->traits.seamless = pool->pages.base || device_is_host(device);
    return XM_OK;
}

static void count_growth(XMem *pool) {
    pool->system_calls++;
    pool->peak_reserved_bytes = max_size(pool->peak_reserved_bytes, pool->reserved_bytes);
}

static size_t headroom(const XMem *pool) {
    return pool->limit - pool->reserved_bytes;
}

static XStatus fail_limit(void) {
    return fail(XM_ERR_NO_MEMORY, "the free memory lies in pieces that are too small");
}

/* ---- pages ---- */

static size_t shed_pages(XMem *pool, size_t wanted) {
    size_t shed = 0;
    for (Block *block = NULL; shed < wanted && (block = heap_next_free(&pool->heap, block));)
        if (stamp_passed(block->tag))
            shed += pages_unmap(&pool->pages, block->offset, block->offset + block->size, wanted - shed);
    pool->reserved_bytes -= shed;
    pool->system_calls += shed > 0;
    return shed;
}

static XStatus map_block(XMem *pool, const Block *block) {
    size_t end = block->offset + block->size;
    size_t missing = pages_missing(&pool->pages, block->offset, end);
    if (missing > headroom(pool))
        shed_pages(pool, missing - headroom(pool));
    if (missing > headroom(pool))
        return fail_limit();
    size_t gained = 0;
    XStatus status = pages_map(&pool->pages, block->offset, end, &gained);
    pool->reserved_bytes += gained;
    if (gained > 0)
        count_growth(pool);
    return status;
}

static XStatus take_from_pages(XMem *pool, size_t size, Block **taken) {
    Block *block = heap_find(&pool->heap, size);
    if (!block)
        return fail_limit();
    if (!heap_stock(&pool->heap, 1))
        return fail_records();
    heap_take(&pool->heap, block, size);
    XStatus status = map_block(pool, block);
    if (status == XM_OK)
        *taken = block;
    else
        retire_block(pool, block, block->tag);
    return status;
}

/* ---- segments ---- */

static void release_segment(const XMem *pool, Segment *segment) {
    const Device *device = pool->traits.device;
    if (pool->traits.pinned)
        pinned_release(segment->memory, segment->bytes);
    else
        device->backend->release(device, segment->memory, segment->bytes);
}

static size_t shed_segments(XMem *pool, size_t wanted) {
    Segment *idle = NULL;
    size_t shed = 0;
    for (Segment **link = &pool->segments, *segment; shed < wanted && (segment = *link);) {
        if (!segment->first->free || segment->first->after || !stamp_passed(segment->first->tag)) {
            link = &segment->next;
            continue;
        }
        heap_remove_range(&pool->heap, segment->first);
        *link = segment->next;
        segment->next = idle;
        idle = segment;
        shed += segment->bytes;
        pool->system_calls++;
    }
    pool->reserved_bytes -= shed;
    pthread_mutex_unlock(&pool->lock);
    for (Segment *next = NULL; idle; idle = next) {
        next = idle->next;
        release_segment(pool, idle);
        free(idle);
    }
    pthread_mutex_lock(&pool->lock);
    return shed;
}

/* The segment counts against the limit while the pool is unlocked. */
static XStatus acquire_segment(XMem *pool, Segment *segment) {
    const Device *device = pool->traits.device;
    pool->reserved_bytes += segment->bytes;
    pthread_mutex_unlock(&pool->lock);
    XStatus status = pool->traits.pinned
                         ? pinned_allocate(segment->bytes, &segment->memory)
                         : device->backend->allocate(device, segment->bytes, &segment->memory);
    pthread_mutex_lock(&pool->lock);
    if (status == XM_OK && !heap_stock(&pool->heap, 2)) {
        release_segment(pool, segment);
        status = fail_records();
    }
    if (status != XM_OK)
        pool->reserved_bytes -= segment->bytes;
    return status == XM_ERR_UNSUPPORTED ? fail(XM_ERR_NO_MEMORY, "%s", noted_cause()->text) : status;
}

/* Large requests get their own size. Small ones share segments that grow with the pool. */
static size_t choose_segment(const XMem *pool, size_t needed) {
    size_t spare = clamp_size(pool->reserved_bytes / 8, HUGE_PAGE, LARGEST_SPARE_SEGMENT);
    size_t bytes = round_up(needed >= HUGE_PAGE ? needed : spare, SEGMENT_GRAIN);
    return pool->limit < SMALL_LIMIT ? headroom(pool) : min_size(bytes, headroom(pool));
}

static XStatus take_from_segment(XMem *pool, size_t size, Block **taken) {
    size_t step = pool->traits.step;
    size_t alignment = device_is_host(pool->traits.device) ? HUGE_PAGE : 256;
    size_t needed = size + (step > alignment ? step - alignment : 0);
    shed_segments(pool, size); /* idle ones have just proved too small */
    if (needed > headroom(pool))
        return fail_limit();
    Segment *segment = malloc(sizeof *segment);
    if (!segment)
        return fail_records();
    segment->bytes = choose_segment(pool, needed);
    XStatus status = acquire_segment(pool, segment);
    if (status != XM_OK) {
        free(segment);
        return status;
    }
    uintptr_t begin = round_up((uintptr_t)segment->memory, step);
    uintptr_t end = round_down((uintptr_t)segment->memory + segment->bytes, step);
    *taken = segment->first = heap_add_range(&pool->heap, begin, end - begin);
    segment->next = pool->segments;
    pool->segments = segment;
    count_growth(pool);
    heap_take(&pool->heap, *taken, size);
    return XM_OK;
}

XStatus growth_take(XMem *pool, size_t size, Block **block) {
    return pool->pages.base ? take_from_pages(pool, size, block) : take_from_segment(pool, size, block);
}

size_t growth_shed(XMem *pool, size_t wanted) {
    return pool->pages.base ? shed_pages(pool, wanted) : shed_segments(pool, wanted);
}
