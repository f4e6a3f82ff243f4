/* Raw blocks, which the user knows by their addresses. */
#include "spill/spill.h"

static void *allocate_raw(XMem *pool, size_t bytes, XStream *stream) {
    Block *block = NULL;
    TRY_OR_NULL(pool_check_addressable(pool));
    TRY_OR_NULL(room_take(pool, &(Request){max_size(bytes, 1), 1, stream, .raw = true}, &block));
    if (block->tag != 0 && stream_wait(stream, block->tag) != XM_OK) {
        Cause cause = *noted_cause();
        (void)arena_give_raw(pool->arena, block_address(block), block->tag, stream);
        adopt_cause(&cause);
        return NULL;
    }
    return block_address(block);
}

void *xm_alloc(XMem *pool, size_t bytes) {
    if (!pool)
        return MISSING_RESULT();
    return REPORT_RESULT(allocate_raw(pool, bytes, stream_current(pool_device(pool))));
}

XStatus xm_free(XMem *pool, void *block) {
    if (!pool)
        return MISSING();
    return REPORT(arena_give_raw(pool->arena, block, stream_now(stream_current(pool_device(pool))), NULL));
}

static XStatus check_stream(const XMem *pool, const XStream *stream) {
    const Device *device = stream_queue(stream).device;
    TRY(stream_check_open(stream));
    if (!device_is_host(pool_device(pool)) && device != pool_device(pool))
        return fail(XM_ERR_ARGUMENT, "the pool is on %s and the stream on %s",
                    device_name(pool_device(pool)).text, device_name(device).text);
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
    return REPORT(arena_give_raw(pool->arena, block, stream_last_use(stream), stream));
}

XStatus xm_used_on(XMem *pool, void *block, XStream *stream) {
    if (!pool || !stream)
        return MISSING();
    TRY(REPORT(stream_check_last_use(stream)));
    return REPORT(arena_share_raw(pool->arena, block, stream_last_use(stream)));
}
