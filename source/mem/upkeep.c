/* Trimming and compacting a whole pool. */
#include "device/profile.h"
#include "mem/pool_record.h"

static void shed_all(XMem *pool) {
    if (pool->options.placement)
        placement_return(pool, NULL);
    else if (pool->pages.base)
        paging_shed(pool, SIZE_MAX);
    else
        segments_shed(pool, SIZE_MAX);
    user_trim(pool);
}

XStatus pool_trim(XMem *pool) {
    TRY(device_check_usable(pool->traits.device));
    owners_catch_up();
    profile_begin("xmem trim");
    latch_lock(&pool->lock);
    XStatus status = pending_wait_all(pool);
    if (status == XM_OK)
        shed_all(pool);
    latch_unlock(&pool->lock);
    return profile_end_with(status);
}

XStatus xm_pool_trim(XMem *pool) {
    return pool ? REPORT(pool_trim(pool)) : MISSING();
}

/* Segments are emptied one a round, and into an empty one that could go on for ever. */
static XStatus compact(XMem *pool) {
    TRY(device_check_usable(pool->traits.device));
    TRY(pool_check_present(pool));
    if (pool->pending.oldest)
        TRY(pending_wait_all(pool));
    bool moved = true;
    for (uint32_t round = 0; moved && round < (pool->pages.base ? 1 : pool->range_count); round++)
        TRY(compact_all(pool, &moved, &(size_t){0}));
    return XM_OK;
}

XStatus pool_compact(XMem *pool) {
    latch_lock(&pool->lock);
    XStatus status = compact(pool);
    latch_unlock(&pool->lock);
    return status;
}

XStatus xm_pool_compact(XMem *pool) {
    return pool ? REPORT(pool_compact(pool)) : MISSING();
}
