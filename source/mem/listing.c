/* Walks over all of an arena's blocks. */
#include <stdlib.h>

#include "mem/arena_record.h"

static BlockReport describe(const Arena *arena, const Block *block) {
    BlockReport report = {block_address(block), block->size, block->pending ? BLOCK_PENDING : BLOCK_FREE};
    if (block->free && !block->after && arena->pages.base)
        report.bytes =
            pages_mapped_end(&arena->pages, block->offset, block->offset + block->size) - block->offset;
    if (block->free || block->pending)
        return report;
    report.bytes = counted_bytes(arena, block);
    report.use = block_index_find(&arena->raw, block->offset) == block ? BLOCK_RAW : BLOCK_TENSOR;
    report.owner = block_owner(block);
    return report;
}

/* Counts the blocks, and describes them too unless `reports` is NULL. */
static size_t describe_all(const Arena *arena, BlockReport *reports) {
    size_t count = 0;
    for (uint32_t range = 0; range < arena->range_count; range++) {
        for (const Block *block = arena->ranges[range].first; block; block = block->after) {
            if (reports)
                reports[count] = describe(arena, block);
            count += !reports || reports[count].bytes > 0;
        }
    }
    return count;
}

XStatus arena_list_blocks(Arena *arena, BlockReport **blocks, size_t *count) {
    arena_lock(arena);
    *blocks = calloc(describe_all(arena, NULL) + 1, sizeof **blocks);
    *count = *blocks ? describe_all(arena, *blocks) : 0;
    arena_unlock(arena);
    return *blocks ? XM_OK : fail_records();
}

size_t arena_largest_free(Arena *arena) {
    arena_lock(arena);
    size_t allowed = arena->options.limit ? headroom(arena) : 0;
    size_t largest = arena->pages.base ? 0 : allowed;
    for (const Block *block = NULL; !arena->options.placement && (block = next_free_block(arena, block));) {
        size_t missing = paging_missing(arena, block->offset, block->size);
        size_t lacking = missing - min_size(missing, allowed);
        largest = max_size(largest, block->size - min_size(block->size, lacking));
    }
    arena_unlock(arena);
    return largest;
}

static void verify_block(const Arena *arena, const Block *block) {
    const Block *after = block->after;
    ASSERT(block->size > 0 && block->size % arena->traits.step == 0);
    ASSERT(!after || (after->before == block && after->offset == block->offset + block->size));
    ASSERT(!after || (after->range == block->range && !(after->free && block->free)));
    ASSERT(block->free || paging_missing(arena, block->offset, block->size) == 0);
}

void arena_verify(Arena *arena) {
    arena_lock(arena);
    size_t bytes = 0;
    size_t live = 0;
    size_t free = 0;
    size_t held = arena->pages.base ? pages_held(&arena->pages) : 0;
    for (const Range *range = arena->ranges; range < arena->ranges + arena->range_count; range++) {
        held += range->held;
        for (const Block *block = range->first; block; block = block->after) {
            verify_block(arena, block);
            bool is_live = !block->free && !block->pending;
            free += block->free;
            live += is_live;
            bytes += is_live ? counted_bytes(arena, block) : 0;
        }
    }
    for (const Block *block = NULL; (block = next_free_block(arena, block));)
        free--;
    const Counters *counters = &arena->counters;
    ASSERT(free == 0 && held == counters->reserved_bytes);
    ASSERT(live == counters->live_blocks && bytes == counters->live_bytes);
    arena_unlock(arena);
}
