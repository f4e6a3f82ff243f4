/* Pressure, and the user's chance to free memory. */
#include <math.h>

#include "mem/pool_record.h"

static _Thread_local bool in_callback;

bool pressure_relieve(XMem *pool, size_t bytes) {
    XPressureCallback *callback = pool->pressure.callback;
    void *payload = pool->pressure.payload;
    if (!callback || in_callback)
        return false;
    Cause cause = *noted_cause();
    latch_unlock(&pool->lock);
    in_callback = true;
    bool freed = callback(payload, pool, bytes);
    in_callback = false;
    latch_lock(&pool->lock);
    adopt_cause(&cause);
    return freed;
}

static bool placement_knows(const XMem *pool) {
    return pool->options.placement && pool->allocator.pressure;
}

/* With `size` more bytes live, which a placement cannot foretell. May unlock. */
static double pressure_with(XMem *pool, size_t size) {
    if (!placement_knows(pool))
        return fmin(((double)pool->live_bytes + (double)size) / (double)pool->limit, 1);
    latch_unlock(&pool->lock);
    double pressure = pool->allocator.pressure(pool->allocator.payload);
    latch_lock(&pool->lock);
    return fmin(fmax(pressure, 0), 1);
}

void pressure_warn(XMem *pool, size_t bytes, size_t size) {
    bool above = pressure_with(pool, size) > pool->pressure.threshold;
    bool was_above =
        placement_knows(pool) ? pool->pressure.above : pressure_with(pool, 0) > pool->pressure.threshold;
    pool->pressure.above = above;
    if (above && !was_above)
        (void)pressure_relieve(pool, bytes);
}

double xm_pool_pressure(const XMem *pool) {
    if (!pool) {
        (void)MISSING();
        return 0;
    }
    XMem *locked = (XMem *)pool;
    latch_lock(&locked->lock);
    double pressure = pressure_with(locked, 0);
    latch_unlock(&locked->lock);
    return pressure;
}

XStatus xm_pool_on_pressure(XMem *pool, double threshold, XPressureCallback *callback, void *payload) {
    if (!pool)
        return MISSING();
    if (!(threshold >= 0 && threshold <= 1))
        return REPORT(fail(XM_ERR_ARGUMENT, "the threshold is %g, and must be from 0 to 1", threshold));
    latch_lock(&pool->lock);
    pool->pressure.callback = callback;
    pool->pressure.payload = payload;
    pool->pressure.threshold = threshold;
    pool->pressure.above = false;
    latch_unlock(&pool->lock);
    return XM_OK;
}
