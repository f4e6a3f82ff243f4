/* Copies ahead of time with a disk, whose failures have nobody to be returned to. Such a copy counts only
 * once it has been confirmed. If any has failed meanwhile, it is undone, and whoever needs it makes it again.
 */
#include "spill/private.h"

void confirm_later(Residence *residence, const Move *move, uint8_t leg, unsigned failures) {
    if (!move->is_unattended)
        return;
    residence->failures = failures;
    if (move->pool->traits.on_disk)
        residence->departing = move->legs[leg].done;
    else if (move->legs[leg].from.on_disk)
        residence->arriving = move->legs[leg].done;
}

/* The wait is a stall of `waiter`. May unlock, and another thread may then confirm the copy first. */
static XStatus confirm(XMem *waiter, Residence *residence, Stamp *copy, void (*undo)(Residence *residence)) {
    Fence fence = {{*copy}};
    residence_pin(residence);
    buffers_unlock(waiter);
    XStatus status = pool_wait(waiter, NULL, &fence);
    buffers_lock(waiter);
    if (status == XM_OK && *copy == fence.stamps[0]) {
        *copy = 0;
        if (residence->failures != unattended_failures())
            undo(residence);
    }
    residence_unpin(residence);
    return status;
}

static void undo_departure(Residence *residence) {
    residence->saved = false;
}

XStatus confirm_departure(Residence *residence) {
    return residence->departing
               ? confirm(residence->buffer->pool, residence, &residence->departing, undo_departure)
               : XM_OK;
}

/* Nothing has used the block since, but a compaction. */
static void undo_arrival(Residence *residence) {
    Buffer *buffer = residence->buffer;
    Block *block = buffer->block;
    Stamp written = buffer->writes.stamps[0];
    block_set_owner(block, NULL);
    buffer_settle(buffer, NULL, 0);
    buffers_unlock(buffer->pool);
    arena_give(buffer->pool->arena, &block, 1, written);
    buffers_lock(buffer->pool);
}

static Residence *first_present(const Buffer *buffer) {
    while (buffer_is_away(buffer))
        buffer = buffer->residence->backing.buffer;
    return buffer->residence;
}

XStatus spill_confirm(Buffer *buffer) {
    for (Residence *present; (present = first_present(buffer)) && present->arriving;)
        TRY(confirm(buffer->pool, present, &present->arriving, undo_arrival));
    return XM_OK;
}
