/* A pool's ranges, and the count of the memory behind them. */
#include <stdlib.h>

#include "mem/pool_record.h"

/* What all pools hold of the host. Its kernel grants any amount, and kills the process that then uses it. */
static atomic_size_t host_reserved;

static bool stock_range(XMem *pool) {
    uint32_t count = pool->range_count;
    if (pool->unused_range < count)
        return true;
    uint32_t more = 2 * count + 2;
    Range *ranges = realloc(pool->ranges, more * sizeof *ranges);
    if (!ranges)
        return false;
    for (uint32_t i = count; i < more; i++)
        ranges[i] = (Range){.bytes = i + 1};
    pool->ranges = ranges;
    pool->range_count = more;
    return true;
}

/* It stocks a second record, for the first block to be taken. */
Block *range_add(XMem *pool, Heap *heap, Range range, size_t offset, size_t size) {
    if (!stock_range(pool) || !heap_stock(heap, 2)) {
        (void)fail_records();
        return NULL;
    }
    range.first = heap_add_range(heap, offset, size);
    range.first->range = pool->unused_range;
    pool->unused_range = (uint32_t)pool->ranges[range.first->range].bytes;
    pool->ranges[range.first->range] = range;
    return range.first;
}

Range range_remove(XMem *pool, Block *whole) {
    Range range = pool->ranges[whole->range];
    pool->ranges[whole->range] = (Range){.bytes = pool->unused_range};
    pool->unused_range = whole->range;
    heap_remove_range(&pool->heap, whole);
    return range;
}

Block *next_free_block(XMem *pool, const Block *block) {
    Heap *heap = block ? heap_of(pool, block) : &pool->heap;
    Block *next = heap_next_free(heap, block);
    return !next && pool->annex && heap != pool->annex ? heap_next_free(pool->annex, NULL) : next;
}

void count_reserved(XMem *pool, size_t gained, size_t lost) {
    pool->system_calls += gained > 0 || lost > 0;
    pool->reserved_bytes += gained - lost;
    pool->peak_reserved_bytes = max_size(pool->peak_reserved_bytes, pool->reserved_bytes);
    if (device_is_host(pool->traits.device) && !pool->options.source && !pool->options.placement)
        host_reserved += gained - lost;
}

XStatus check_headroom(const XMem *pool, size_t bytes) {
    const Device *device = pool->traits.device;
    TRY(device_check_usable(device));
    if (bytes > headroom(pool))
        return fail(XM_ERR_NO_MEMORY, "the free memory lies in pieces, between blocks that cannot move");
    if (device_is_host(device) && host_reserved + bytes > device->capacity)
        return fail(XM_ERR_NO_MEMORY, "the pools hold %zu of the host's %zu bytes", (size_t)host_reserved,
                    device->capacity);
    return XM_OK;
}
