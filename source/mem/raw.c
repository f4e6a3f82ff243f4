/* Raw blocks, which the user knows by their addresses. */
#include "mem/pool_record.h"

static XStatus take_raw(XMem *pool, size_t bytes, XStream *stream, Block **block) {
    TRY(place_block(pool, bytes, stream, block));
    if (!block_index_stock(&pool->raw)) {
        unplace_block(pool, *block, (*block)->tag);
        return fail_records();
    }
    block_index_add(&pool->raw, *block);
    return XM_OK;
}

static XStatus give_raw(XMem *pool, void *address, Stamp last_use) {
    pthread_mutex_lock(&pool->lock);
    Block *block = block_index_remove(&pool->raw, (uintptr_t)address);
    if (block)
        unplace_block(pool, block, last_use);
    pthread_mutex_unlock(&pool->lock);
    if (!block)
        return fail(XM_ERR_ARGUMENT,
                    "%p is not a live block of this pool on %s: it was freed already, or xm_alloc "
                    "never gave it",
                    address, device_name(pool->traits.device).text);
    return XM_OK;
}

static void *allocate_raw(XMem *pool, size_t bytes, XStream *stream) {
    Block *block = NULL;
    pthread_mutex_lock(&pool->lock);
    XStatus status = take_raw(pool, bytes, stream, &block);
    pthread_mutex_unlock(&pool->lock);
    if (status != XM_OK)
        return NULL;
    if (block->tag != 0 && stream_wait(stream, block->tag) != XM_OK) {
        (void)give_raw(pool, block_address(block), block->tag);
        return NULL;
    }
    return block_address(block);
}

void *xm_alloc(XMem *pool, size_t bytes) {
    if (!pool)
        return MISSING_RESULT();
    return REPORT_RESULT(allocate_raw(pool, bytes, stream_current(pool->traits.device)));
}

XStatus xm_free(XMem *pool, void *block) {
    if (!pool)
        return MISSING();
    return REPORT(give_raw(pool, block, stream_now(stream_current(pool->traits.device))));
}
