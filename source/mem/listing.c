/* Listing a pool's blocks. */
#include <stdlib.h>

#include "mem/pool_record.h"

static BlockReport describe(const XMem *pool, const Block *block) {
    BlockReport report = {block_address(block), block->size, block->pending ? BLOCK_PENDING : BLOCK_FREE};
    if (block->free && !block->after && pool->pages.base)
        report.bytes =
            pages_mapped_end(&pool->pages, block->offset, block->offset + block->size) - block->offset;
    if (block->free || block->pending)
        return report;
    report.bytes = counted_bytes(pool, block);
    report.use = block_index_find(&pool->raw, block->offset) == block ? BLOCK_RAW : BLOCK_TENSOR;
    report.owner = block_owner(block);
    return report;
}

/* Counts the blocks, and describes them too unless `reports` is NULL. */
static size_t describe_all(const XMem *pool, BlockReport *reports) {
    size_t count = 0;
    for (uint32_t range = 0; range < pool->range_count; range++) {
        for (const Block *block = pool->ranges[range].first; block; block = block->after) {
            if (reports)
                reports[count] = describe(pool, block);
            count += !reports || reports[count].bytes > 0;
        }
    }
    return count;
}

XStatus pool_list_blocks(XMem *pool, BlockReport **blocks, size_t *count) {
    latch_lock(&pool->lock);
    *blocks = calloc(describe_all(pool, NULL) + 1, sizeof **blocks);
    *count = *blocks ? describe_all(pool, *blocks) : 0;
    latch_unlock(&pool->lock);
    return *blocks ? XM_OK : fail_records();
}
