/* Calls to the user's allocator, which are made without the arena's lock. */
#include "mem/arena_record.h"

static _Thread_local int calls_open;

bool arena_is_calling_user(void) {
    return calls_open > 0;
}

static void begin_call(Arena *arena) {
    arena->calls_away++;
    arena_unlock(arena);
    calls_open++;
}

static void end_call(Arena *arena) {
    calls_open--;
    arena_lock(arena);
    arena->calls_away--;
}

/* A copy's stream need not be one of the arena's device. */
static XStream *own_stream(const Arena *arena, XStream *stream) {
    const Device *device = arena->traits.device;
    return stream && stream_queue(stream).device == device ? stream : stream_current(device);
}

void *user_allocate(Arena *arena, size_t bytes, size_t element_bytes, XStream *stream, Stamp *ready) {
    XRequest request = {bytes, element_bytes, arena->traits.step, own_stream(arena, stream)};
    if (stream_check_ready(request.stream) != XM_OK)
        return NULL;
    begin_call(arena);
    void *memory = arena->allocator.allocate(arena->allocator.payload, &request);
    *ready = stream_last_use(request.stream);
    end_call(arena);
    if (!memory)
        note_cause(XM_ERR_NO_MEMORY, "the pool's allocator refuses %zu bytes", bytes);
    return memory;
}

bool user_order_free(Arena *arena, Stamp last_use, XStream *stream) {
    stream = own_stream(arena, stream);
    begin_call(arena);
    bool ordered =
        stream_check_ready(stream) != XM_ERR_UNSUPPORTED && fence_outlast(stream, &(Fence){{last_use}});
    end_call(arena);
    return ordered;
}

void user_free(Arena *arena, Range range, XStream *stream) {
    if (arena->traits.lost || device_check_usable(arena->traits.device) != XM_OK)
        return;
    begin_call(arena);
    arena->allocator.free(arena->allocator.payload, range.memory, range.bytes, own_stream(arena, stream));
    end_call(arena);
}

void user_trim(Arena *arena) {
    if (arena->allocator.trim) {
        begin_call(arena);
        arena->allocator.trim(arena->allocator.payload);
        end_call(arena);
    }
}
