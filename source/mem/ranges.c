/* An arena's ranges, and the count of the memory behind them. */
#include <stdlib.h>

#include "mem/arena_record.h"

/* What all arenas hold of the host. Its kernel grants any amount, and kills the process that then uses it. */
static atomic_size_t host_reserved;

static bool stock_range(Arena *arena) {
    uint32_t count = arena->range_count;
    if (arena->unused_range < count)
        return true;
    uint32_t more = 2 * count + 2;
    Range *ranges = realloc(arena->ranges, more * sizeof *ranges);
    if (!ranges)
        return false;
    for (uint32_t i = count; i < more; i++)
        ranges[i] = (Range){.bytes = i + 1};
    arena->ranges = ranges;
    arena->range_count = more;
    return true;
}

/* It stocks a second record, for the first block to be taken. */
Block *range_add(Arena *arena, Heap *heap, Range range, size_t offset, size_t size) {
    if (!stock_range(arena) || !heap_stock(heap, 2)) {
        (void)fail_records();
        return NULL;
    }
    range.first = heap_add_range(heap, offset, size);
    range.first->range = arena->unused_range;
    arena->unused_range = (uint32_t)arena->ranges[range.first->range].bytes;
    arena->ranges[range.first->range] = range;
    return range.first;
}

Range range_remove(Arena *arena, Block *whole) {
    Range range = arena->ranges[whole->range];
    arena->ranges[whole->range] = (Range){.bytes = arena->unused_range};
    arena->unused_range = whole->range;
    heap_remove_range(&arena->heap, whole);
    return range;
}

Block *next_free_block(Arena *arena, const Block *block) {
    Heap *heap = block ? heap_of(arena, block) : &arena->heap;
    Block *next = heap_next_free(heap, block);
    return !next && arena->prefetch_heap && heap != arena->prefetch_heap
               ? heap_next_free(arena->prefetch_heap, NULL)
               : next;
}

static bool takes_hosts_memory(const Arena *arena) {
    return device_is_host(arena->traits.device) && !arena->traits.on_disk;
}

void count_reserved(Arena *arena, size_t gained, size_t lost) {
    arena->counters.system_calls += gained > 0 || lost > 0;
    arena->counters.reserved_bytes += gained - lost;
    arena->counters.peak_reserved_bytes =
        max_size(arena->counters.peak_reserved_bytes, arena->counters.reserved_bytes);
    if (takes_hosts_memory(arena) && !arena->options.source && !arena->options.placement)
        host_reserved += gained - lost;
}

XStatus check_headroom(const Arena *arena, size_t bytes) {
    const Device *device = arena->traits.device;
    TRY(device_check_usable(device));
    if (bytes > headroom(arena))
        return fail(XM_ERR_NO_MEMORY, "the free memory lies in pieces, between blocks that cannot move");
    if (takes_hosts_memory(arena) && host_reserved + bytes > device->capacity)
        return fail(XM_ERR_NO_MEMORY, "the pools hold %zu of the host's %zu bytes", (size_t)host_reserved,
                    device->capacity);
    return XM_OK;
}
