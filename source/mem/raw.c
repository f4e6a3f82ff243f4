/* Raw blocks, which the user knows by their addresses. */
#include "mem/pool_record.h"

size_t pool_raw_bytes(const XMem *pool) {
    return atomic_load_explicit(&pool->raw_bytes, memory_order_relaxed);
}

/* The lock orders the writers, which spares them a costly atomic addition. */
static void set_raw_bytes(XMem *pool, size_t bytes) {
    atomic_store_explicit(&pool->raw_bytes, bytes, memory_order_relaxed);
}

static XStatus take_raw(XMem *pool, size_t bytes, XStream *stream, Block **block) {
    TRY(place_block(pool, &(Request){bytes, 1, stream}, block));
    if (!block_index_stock(&pool->raw)) {
        unplace_block(pool, *block, (*block)->tag);
        placement_return(pool, stream);
        return fail_records();
    }
    block_index_add(&pool->raw, *block);
    set_raw_bytes(pool, pool_raw_bytes(pool) + counted_bytes(pool, *block));
    return XM_OK;
}

static XStatus fail_not_live(const XMem *pool, const void *address) {
    return fail(XM_ERR_ARGUMENT,
                "%p is not a live block of this pool on %s: it was freed already, or xm_alloc never gave it",
                address, device_name(pool->traits.device).text);
}

static XStatus give_raw(XMem *pool, void *address, Stamp last_use, XStream *stream) {
    latch_lock(&pool->lock);
    Block *block = block_index_remove(&pool->raw, (uintptr_t)address);
    if (block && block->shared)
        sharing_close(block, last_use);
    if (block) {
        set_raw_bytes(pool, pool_raw_bytes(pool) - counted_bytes(pool, block));
        unplace_block(pool, block, last_use);
    }
    if (pool->spent)
        placement_return(pool, stream);
    latch_unlock(&pool->lock);
    return block ? XM_OK : fail_not_live(pool, address);
}

static void *allocate_raw(XMem *pool, size_t bytes, XStream *stream) {
    Block *block = NULL;
    latch_lock(&pool->lock);
    XStatus status = take_raw(pool, bytes, stream, &block);
    latch_unlock(&pool->lock);
    if (status != XM_OK)
        return NULL;
    if (block->tag != 0 && stream_wait(stream, block->tag) != XM_OK) {
        Cause cause = *noted_cause();
        (void)give_raw(pool, block_address(block), block->tag, stream);
        adopt_cause(&cause);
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
    return REPORT(give_raw(pool, block, stream_now(stream_current(pool->traits.device)), NULL));
}

static XStatus check_stream(const XMem *pool, const XStream *stream) {
    const Device *device = stream_queue(stream).device;
    TRY(stream_check_open(stream));
    if (!device_is_host(pool->traits.device) && device != pool->traits.device)
        return fail(XM_ERR_ARGUMENT, "the pool is on %s and the stream on %s",
                    device_name(pool->traits.device).text, device_name(device).text);
    return XM_OK;
}

void *xm_alloc_on(XMem *pool, size_t bytes, XStream *stream) {
    if (!pool || !stream)
        return MISSING_RESULT();
    bool usable = check_stream(pool, stream) == XM_OK && stream_check_ready(stream) == XM_OK;
    return REPORT_RESULT(usable ? allocate_raw(pool, bytes, stream) : NULL);
}

XStatus xm_free_on(XMem *pool, void *block, XStream *stream) {
    if (!pool || !stream)
        return MISSING();
    TRY(REPORT(check_stream(pool, stream)));
    TRY(REPORT(stream_check_last_use(stream)));
    return REPORT(give_raw(pool, block, stream_last_use(stream), stream));
}

XStatus xm_used_on(XMem *pool, void *block, XStream *stream) {
    if (!pool || !stream)
        return MISSING();
    TRY(REPORT(stream_check_last_use(stream)));
    Stamp use = stream_last_use(stream);
    latch_lock(&pool->lock);
    Block *record = block_index_find(&pool->raw, (uintptr_t)block);
    XStatus status = record ? sharing_add(record, use) : fail_not_live(pool, block);
    latch_unlock(&pool->lock);
    return REPORT(status);
}
