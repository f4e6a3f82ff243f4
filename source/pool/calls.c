/* The public calls that tend a pool, or ask it about itself. */
#include "device/profile.h"
#include "device/stopwatch.h"
#include "spill/spill.h"

XStatus xm_pool_trim(XMem *pool) {
    return pool ? REPORT(pool_trim(pool)) : MISSING();
}

XStatus xm_pool_compact(XMem *pool) {
    return pool ? REPORT(pool_compact(pool)) : MISSING();
}

XStatus xm_pool_step(XMem *pool) {
    if (!pool)
        return MISSING();
    return pool->spill ? REPORT(PROFILED("xmem step", spill_step(pool->spill))) : XM_OK;
}

XStatus xm_pool_check(XMem *pool) {
    if (!pool)
        return MISSING();
    if (!pool->traits.debug)
        return REPORT(fail(XM_ERR_UNSUPPORTED, "the pool has no guards: %s",
                           pool->traits.on_disk ? "one on disk never has"
                           : pool_options(pool)->placement
                               ? "one with a placement never has"
                               : "make it with .debug = true, or set XMEM_DEBUG=1"));
    TRY(REPORT(device_check_usable(pool_device(pool))));
    TRY(REPORT(pool_check_present(pool)));
    return REPORT(arena_check_guards(pool->arena));
}

XStatus xm_pool_on_pressure(XMem *pool, double threshold, XPressureCallback *callback, void *payload) {
    if (!pool)
        return MISSING();
    if (!(threshold >= 0 && threshold <= 1))
        return REPORT(fail(XM_ERR_ARGUMENT, "the threshold is %g, and must be from 0 to 1", threshold));
    buffers_lock(pool);
    pool->pressure.callback = callback;
    pool->pressure.payload = payload;
    pool->pressure.threshold = threshold;
    pool->pressure.above = false;
    buffers_unlock(pool);
    return XM_OK;
}

double xm_pool_pressure(const XMem *pool) {
    double pressure = 0;
    if (pool)
        (void)arena_pressure(pool->arena, 0, &pressure);
    else
        (void)MISSING();
    return pressure;
}

static size_t spill_stat(Spill *spill, XMemStat which) {
    if (which == XM_STALL_NANOSECONDS) {
        stopwatch_collect();
        return spill->stall_nanoseconds;
    }
    buffers_lock(spill->pool);
    size_t value = which == XM_SPILLED_BYTES     ? spill->bytes[AWAY]
                   : which == XM_SPILL_OUT_BYTES ? spill->out_bytes
                   : which == XM_SPILL_IN_BYTES  ? spill->in_bytes
                                                 : spill->misses;
    buffers_unlock(spill->pool);
    return value;
}

size_t xm_pool_stat(const XMem *pool, XMemStat which) {
    if (!pool) {
        (void)MISSING();
        return 0;
    }
    if (which >= XM_SPILLED_BYTES && which <= XM_STALL_NANOSECONDS)
        return pool->spill ? spill_stat(pool->spill, which) : 0;
    Counters counters = arena_counters(pool->arena);
    const size_t values[] = {
        [XM_LIVE_BYTES] = counters.live_bytes,
        [XM_LIVE_BLOCKS] = counters.live_blocks,
        [XM_RESERVED_BYTES] = counters.reserved_bytes,
        [XM_PEAK_LIVE_BYTES] = counters.peak_live_bytes,
        [XM_PEAK_RESERVED_BYTES] = counters.peak_reserved_bytes,
        [XM_SYSTEM_CALLS] = counters.system_calls,
    };
    if ((size_t)which < COUNT_OF(values))
        return values[which];
    (void)REPORT(fail(XM_ERR_ARGUMENT, "%d is no counter of a pool", (int)which));
    return 0;
}

int xm_pool_dev_id(const XMem *pool) {
    return pool ? pool_device(pool)->id : XM_NO_DEVICE;
}
