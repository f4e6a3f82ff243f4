/* Compacting and trimming a pool. Its buffers stay locked meanwhile, so nothing begins to use a block that
 * moves. */
#include "device/profile.h"
#include "device/stopwatch.h"
#include "spill/private.h"

XStatus pool_wait(XMem *pool, XStream *stream, const Fence *fence) {
    return pool->spill ? stopwatch_wait(&pool->spill->stall_nanoseconds, stream, fence)
                       : fence_wait(stream, fence);
}

static bool lets_move(const void *owner, Fence *pending) {
    const Buffer *buffer = owner;
    if (buffer->holds > (buffer->residence ? buffer->residence->pins : 0) || buffer->locks > 0)
        return false;
    fence_join(pending, &buffer->writes);
    fence_join(pending, &buffer->reads);
    return true;
}

static void follow(void *owner, Stamp done) {
    Buffer *buffer = owner;
    buffer_relocate(buffer, buffer->block, done);
    if (buffer->residence)
        residence_tell_watchers(buffer->residence);
}

static bool has_tensors(XMem *pool) {
    Counters counters = arena_counters(pool->arena);
    return counters.live_blocks > counters.raw_blocks && !pool_options(pool)->placement &&
           !pool->traits.on_disk;
}

/* Waits, with no lock held, for the work that would block a move, and then takes the lock. */
static XStatus begin(XMem *pool, Compaction *how, bool promptly) {
    *how = (Compaction){stream_current(pool_device(pool)), promptly, lets_move, follow};
    TRY(stream_check_ready(how->stream));
    if (!promptly) {
        buffers_lock(pool);
        Fence pending = arena_pending_work(pool->arena, how);
        buffers_unlock(pool);
        TRY(pool_wait(pool, how->stream, &pending));
    }
    profile_begin("xmem compact");
    buffers_lock(pool);
    return XM_OK;
}

static XStatus end(XMem *pool, XStatus status) {
    buffers_unlock(pool);
    return profile_end_with(status);
}

/* The bytes that can be moved in the time that it takes to remap the request's pages. A pool that spills
 * would evict instead, which costs as much a byte, and may hit a tensor far larger than the request. */
static size_t most_worth_moving(const XMem *pool, size_t size) {
    size_t page = pool->traits.page;
    size_t least = pool->spill ? max_size(pool->traits.limit / 128, page) : page;
    return page == 0 ? SIZE_MAX : (device_is_host(pool_device(pool)) ? 2 : 50) * max_size(size, least);
}

XStatus compact_for(XMem *pool, size_t size, bool promptly) {
    Compaction how;
    if (!has_tensors(pool))
        return XM_ERR_NO_MEMORY;
    TRY(begin(pool, &how, promptly));
    return end(pool, arena_compact_for(pool->arena, &how, size, most_worth_moving(pool, size)));
}

XStatus compact_all(XMem *pool, Compacted *result) {
    Compaction how;
    *result = (Compacted){0};
    if (!has_tensors(pool))
        return XM_OK;
    TRY(begin(pool, &how, false));
    return end(pool, arena_compact_all(pool->arena, &how, result));
}

/* Segments are emptied one a round, and into an empty one that could go on for ever. */
XStatus pool_compact(XMem *pool) {
    TRY(device_check_usable(pool_device(pool)));
    TRY(pool_check_present(pool));
    Counters counters = arena_counters(pool->arena);
    if (counters.pending_bytes > 0)
        TRY(arena_wait_for_frees(pool->arena));
    Compacted result = {.moved = true};
    for (size_t round = 0; result.moved && round < (pool->traits.page ? 1 : counters.ranges); round++)
        TRY(compact_all(pool, &result));
    return XM_OK;
}

XStatus pool_trim(XMem *pool) {
    TRY(device_check_usable(pool_device(pool)));
    buffers_catch_up();
    return arena_trim(pool->arena);
}
