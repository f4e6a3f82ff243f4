/* Reserving room for a call of many steps. Evicting a buffer that is backed needs no more memory, and one
 * that is fetched is backed. So if the free and the backed bytes are enough for each step, they stay enough.
 */
#include "spill/private.h"

static _Thread_local size_t own_reservations;

void spill_reserve(Spill *spill, size_t bytes) {
    buffers_lock(spill->pool);
    spill->reservations.count++;
    spill->reservations.bytes = max_size(spill->reservations.bytes, bytes);
    buffers_unlock(spill->pool);
    own_reservations++;
}

void spill_unreserve(Spill *spill) {
    own_reservations--;
    buffers_lock(spill->pool);
    ASSERT(spill->reservations.count > 0);
    if (--spill->reservations.count == 0) {
        spill->reservations.bytes = 0;
        spill->reservations.tight = false;
    }
    buffers_unlock(spill->pool);
}

/* Without a limit, a pool is sure only of what it has. A block that cannot move may waste a page on each
 * side, and among segments any that stays may split the room. */
static size_t sure_room(const Spill *spill) {
    const XMem *pool = spill->pool;
    Counters counters = arena_counters(pool->arena);
    size_t limit = pool_options(pool)->limit ? pool->traits.limit : counters.reserved_bytes;
    size_t guards = pool->traits.debug ? pool->traits.step * (counters.live_blocks + SHORT_MOVE) : 0;
    size_t waste = 2 * pool->traits.page * (counters.raw_blocks + spill->count[LOCKED]);
    size_t room = limit - min_size(limit, counters.live_bytes - spill->bytes[BACKED] + guards + waste);
    return pool->traits.page ? room : room / (2 * (counters.live_blocks - spill->count[BACKED]) + 1);
}

/* Those that are likeliest to leave come first. */
static void gather_unbacked(Spill *spill, Batch *batch) {
    Ring *rings[] = {&spill->leaving, &spill->due, &spill->staying};
    for (size_t i = 0; i < COUNT_OF(rings); i++) {
        RING_FOR_EACH(Residence, residence, rings[i]) {
            if (residence->state == UNBACKED && residence->buffer->block && !batch_add(batch, residence))
                return;
        }
    }
}

XStatus spill_secure(Spill *spill, size_t bytes, size_t *secured) {
    Batch batch;
    batch_begin(&batch, spill);
    XStatus status = XM_OK;
    buffers_lock(spill->pool);
    while ((*secured = sure_room(spill)) < bytes && spill->bytes[UNBACKED] > 0 && status == XM_OK) {
        gather_unbacked(spill, &batch);
        status = batch_back(&batch);
        batch_end(&batch);
    }
    spill->reservations.tight |= *secured < bytes && spill->reservations.count > 0;
    buffers_unlock(spill->pool);
    return status;
}

XStatus spill_honour_reservations(Spill *spill) {
    buffers_lock(spill->pool);
    size_t bytes = own_reservations > 0 ? 0 : spill->reservations.bytes;
    buffers_unlock(spill->pool);
    size_t secured = 0;
    if (bytes > 0)
        (void)spill_secure(spill, bytes, &secured);
    return secured >= bytes ? XM_OK
                            : fail(XM_ERR_IN_USE, "another thread's call on a list has reserved the room");
}

/* A backing that has been spilled in its turn must find room again before it is overwritten. */
XStatus spill_reserve_below(Spill *spill) {
    XStatus status = XM_OK;
    for (Spill *below; (below = spill->to->spill); spill = below) {
        buffers_lock(spill->pool);
        size_t bytes = max_size(spill->largest, batch_room(spill));
        bool has_spilled = below->count[AWAY] > 0;
        buffers_unlock(spill->pool);
        spill_reserve(below, bytes);
        if (status == XM_OK && has_spilled && (status = spill_secure(below, bytes, &(size_t){0})) != XM_OK)
            status = fail(status, "a pool that it spills to has no room: %s", noted_cause()->text);
    }
    return status;
}

void spill_unreserve_below(Spill *spill) {
    while ((spill = spill->to->spill))
        spill_unreserve(spill);
}
