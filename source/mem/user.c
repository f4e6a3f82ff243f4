/* Calls to the user's allocator, which are made without the pool's lock. */
#include "mem/pool_record.h"

static _Thread_local int calls_open;

bool user_is_calling(void) {
    return calls_open > 0;
}

void user_await_calls(XMem *pool) {
    while (pool->allocator_calls > 0)
        latch_pause(&pool->lock);
}

static void begin_call(XMem *pool) {
    pool->allocator_calls++;
    latch_unlock(&pool->lock);
    calls_open++;
}

static void end_call(XMem *pool) {
    calls_open--;
    latch_lock(&pool->lock);
    pool->allocator_calls--;
}

/* A copy's stream need not be one of the pool's device. */
static XStream *own_stream(const XMem *pool, XStream *stream) {
    const Device *device = pool->traits.device;
    return stream && stream_queue(stream).device == device ? stream : stream_current(device);
}

void *user_allocate(XMem *pool, size_t bytes, size_t element_bytes, XStream *stream, Stamp *ready) {
    XRequest request = {bytes, element_bytes, pool->traits.step, own_stream(pool, stream)};
    if (stream_check_ready(request.stream) != XM_OK)
        return NULL;
    begin_call(pool);
    void *memory = pool->allocator.allocate(pool->allocator.payload, &request);
    *ready = stream_last_use(request.stream);
    end_call(pool);
    if (!memory)
        note_cause(XM_ERR_NO_MEMORY, "the pool's allocator refuses %zu bytes", bytes);
    return memory;
}

bool user_order_free(XMem *pool, Stamp last_use, XStream *stream) {
    stream = own_stream(pool, stream);
    begin_call(pool);
    bool ordered =
        stream_check_ready(stream) != XM_ERR_UNSUPPORTED && fence_outlast(stream, &(Fence){{last_use}});
    end_call(pool);
    return ordered;
}

void user_free(XMem *pool, Range range, XStream *stream) {
    if (pool->traits.lost || device_check_usable(pool->traits.device) != XM_OK)
        return;
    begin_call(pool);
    pool->allocator.free(pool->allocator.payload, range.memory, range.bytes, own_stream(pool, stream));
    end_call(pool);
}

void user_trim(XMem *pool) {
    if (pool->allocator.trim) {
        begin_call(pool);
        pool->allocator.trim(pool->allocator.payload);
        end_call(pool);
    }
}
