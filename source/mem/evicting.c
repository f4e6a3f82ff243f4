/* Taking a block from a pool that spills. Moving a byte within a GPU costs a fortieth of sending it over the
 * bus, and evicting data whose copy is under way holds the computation up. So searching and evicting take
 * turns, each dearer than the last, and every eviction starts the round again. */
#include "base/clock.h"
#include "device/stopwatch.h"
#include "mem/pool_record.h"

static const Spiller *spiller;

void pools_set_spiller(const Spiller *of_tensors) {
    spiller = of_tensors;
}

XStatus evicting_begin(XMem *pool) {
    XMem *to = pool->options.spill_to;
    if (!to)
        return XM_OK;
    pool->traits.spill = spiller->begin(pool);
    if (!pool->traits.spill)
        return fail_records();
    to->spilling_pools++;
    return XM_OK;
}

void evicting_end(XMem *pool) {
    if (pool->traits.spill) {
        stopwatch_forget(&pool->stall_nanoseconds);
        spiller->end(pool->traits.spill);
        pool->options.spill_to->spilling_pools--;
    }
}

size_t evicting_counter(const XMem *pool, XMemStat which) {
    if (!pool->traits.spill)
        return 0;
    if (which != XM_STALL_NANOSECONDS)
        return spiller->counter(pool->traits.spill, which);
    stopwatch_collect();
    return pool->stall_nanoseconds;
}

XStatus pool_wait(XMem *pool, XStream *stream, const Fence *fence) {
    return pool->traits.spill ? stopwatch_wait(&pool->stall_nanoseconds, stream, fence)
                              : fence_wait(stream, fence);
}

static XStatus evict(XMem *pool, Eviction whom) {
    size_t tensor_blocks = pool->live_blocks - pool->raw.count;
    latch_unlock(&pool->lock);
    XStatus status = spiller->evict(pool->traits.spill, whom, tensor_blocks);
    latch_lock(&pool->lock);
    return status;
}

/* A request ahead of its time stops after the second. */
static const struct {
    Effort effort;
    Eviction whom;
} ROUND[] = {
    {NO_EFFORT, EVICT_READY},
    {WITHOUT_WAITING, EVICT_SCHEDULED},
    {WITHOUT_REMAPPING, EVICT_ANY},
    {EVERY_EFFORT, EVICT_ANY},
};

bool pool_is_crowded(const XMem *pool) {
    return pool->live_blocks > 4096 && pool->live_bytes / pool->live_blocks <= 16 * KIB;
}

/* In a crowd, compaction pays only for a large request that cannot wait. Without pages, only all efforts find
 * what room there is. */
static Effort adapt(const XMem *pool, const Request *request, Effort effort) {
    if (effort != EVERY_EFFORT && pool_is_crowded(pool) &&
        (request->ahead || request->bytes / 4 <= pool->live_bytes / pool->live_blocks))
        return NO_EFFORT;
    return effort == WITHOUT_REMAPPING && !pool->pages.base ? EVERY_EFFORT : effort;
}

XStatus evicting_take(XMem *pool, const Request *request, size_t size, Block **block) {
    /* Other threads' calls end soon, unless they are waiting for room as well. */
    const uint64_t patience = 10 * NANOSECONDS_A_SECOND;
    uint64_t give_up_at = 0;
    size_t doubts_left = 32; /* a request that can never fit must not wait for a busy pool to fall still */
    XStatus status = XM_ERR_NO_MEMORY;
    for (size_t turn = 0; turn < (request->ahead ? 2 : COUNT_OF(ROUND));) {
        size_t live = pool->live_blocks;
        size_t freed = pool->freed_blocks;
        status = place_with(pool, request, size, adapt(pool, request, ROUND[turn].effort), block);
        if (status != XM_ERR_NO_MEMORY)
            return status;
        status = evict(pool, ROUND[turn].whom);
        /* Both have let the lock go, so their last refusal holds only if no block came or went meanwhile. */
        bool outdated =
            turn + 1 == COUNT_OF(ROUND) && (pool->live_blocks != live || pool->freed_blocks != freed);
        if (status == XM_ERR_IN_USE || (status == XM_ERR_NO_MEMORY && outdated && doubts_left-- > 0)) {
            give_up_at = give_up_at ? give_up_at : nanoseconds_now() + patience;
            status =
                nanoseconds_now() < give_up_at ? XM_OK : fail(XM_ERR_NO_MEMORY, "%s", noted_cause()->text);
            latch_pause(&pool->lock);
        }
        if (status != XM_OK && status != XM_ERR_NO_MEMORY)
            return status;
        turn = status == XM_OK ? 0 : turn + 1;
    }
    return status;
}
