#include "tensor/unshare.h"

#include "pool/defaults.h"
#include "spill/spill.h"

/* Locked data stays put, so it is the others that move: the two records trade their blocks. */
static XStatus move_the_others(Storage *root, Buffer *copy) {
    Buffer *shared = root->data.buffer;
    const Storage *mirror = root->mirror;
    if (shared->locks > root->locks + (mirror && mirror->data.buffer == shared ? mirror->locks : 0))
        return fail(XM_ERR_IN_USE,
                    "the tensor shares its %zu bytes with a clone and both are locked, so neither "
                    "can move aside for a write",
                    root->bytes);
    Buffer locked = *shared;
    buffer_relocate(shared, copy->block, copy->writes.stamps[0]);
    buffer_relocate(copy, locked.block, 0);
    copy->writes = locked.writes;
    copy->reads = locked.reads;
    buffer_add_locks(shared, -(int)root->locks);
    buffer_add_locks(copy, (int)root->locks);
    storage_move(root, (Place){copy, root->data.start});
    return XM_OK;
}

/* If a call on another view has moved or locked the root meanwhile, the copy is dropped. */
static XStatus commit(Move *move, Storage *root, Buffer *shared, bool was_locked, uint64_t call) {
    const XMem *from = shared->pool;
    buffers_lock_both(from, move->pool);
    while (was_locked && shared->holds > 0) /* then the two pools are one */
        buffers_yield(from);
    XStatus status = XM_OK;
    if (root->pool == from && root->data.buffer == shared && was_locked == (root->locks > 0)) {
        Buffer *copy = move_commit(move, 0);
        copy->refs++;
        shared->stray_readers = shared->holds > 0;
        if (was_locked)
            status = move_the_others(root, copy);
        else
            storage_move(root, (Place){copy});
        spill_note_filling(copy, call);
        buffer_unref(copy);
    }
    buffers_unlock_both(from, move->pool);
    return status;
}

/* The source is held only once there is room, so it may be evicted for that, and is read where it then lies.
 */
static XStatus fill(Move *move, Place source, uint64_t call) {
    const XMem *pool = source.buffer->pool;
    TRY(stream_check_ready(stream_current(pool_device(move->pool))));
    TRY(room_allocate(move, NULL));
    buffers_lock(pool);
    while (source.buffer->writers > 0) /* a write that began before the clone was made */
        buffers_yield(pool);
    move_read(move, 0, source);
    if (pool->spill)
        spill_note_use(source.buffer, call);
    buffers_unlock(pool);
    return move_copy(move);
}

/* Locked, with `*held`; may unlock. Its own reference keeps the data shared, and so unwritten, though the
 * clones go. */
static XStatus copy_aside(Storage *root, const XMem **held) {
    Buffer *shared = root->data.buffer;
    bool locked = root->locks > 0;
    if (shared->read_only && locked)
        return fail(XM_ERR_IN_USE,
                    "the tensor's %zu bytes are read-only, and locked, so a write cannot go to a copy",
                    root->bytes);
    Place source = {shared, locked ? 0 : root->data.start};
    shared->refs++;
    buffers_relock(held, NULL);

    Move move;
    (void)move_begin(&move, shared->read_only ? pool_default(pool_device(shared->pool)) : shared->pool, 1, 0);
    move.element_bytes = root->element_bytes;
    move_add(&move, TO_NEW_BUFFER, locked ? shared->bytes : root->bytes, NULL, NULL);
    uint64_t call = move.pool->spill ? marks_new(1) : 0;
    XStatus status = fill(&move, source, call);
    if (status == XM_OK)
        status = commit(&move, root, shared, locked, call);
    move_end(&move);
    spill_advance(move.pool->spill);

    buffers_relock(held, shared->pool);
    buffer_unref(shared);
    storage_relock(held, root);
    return status;
}

/* After a write such a backing would be dropped, and evicting the buffer would need a new one. */
static bool has_shared_backing(const Storage *root) {
    const Buffer *buffer = root->data.buffer;
    while (root->locks == 0 && root->write_spans == 0 && buffer->residence &&
           (buffer = buffer->residence->backing.buffer))
        if (!buffer_is_private(buffer))
            return true;
    return false;
}

/* Locked. Data that is here needs no copy to part from it, and so keeps its place in the schedule. */
static void drop_shared_backing(const Storage *root) {
    const Buffer *buffer = root->data.buffer;
    if (has_shared_backing(root) && !storage_is_shared(root) && residence_has_values(buffer->residence) &&
        buffer->holds == 0)
        residence_set_backing(buffer->residence, (Place){0}, false);
}

static XStatus part_from_clones(Storage *root, bool begins_writes) {
    XStatus status = XM_OK;
    const XMem *held = storage_lock(root);
    if (begins_writes)
        drop_shared_backing(root);
    while (status == XM_OK && (storage_is_shared(root) || (begins_writes && has_shared_backing(root))))
        status = copy_aside(root, &held);
    root->write_spans += begins_writes && status == XM_OK;
    buffers_unlock(held);
    return status;
}

XStatus storage_unshare(Storage *root) {
    return part_from_clones(root, false);
}

XStatus storage_begin_writes(Storage *root) {
    return part_from_clones(root, true);
}

void storage_end_writes(Storage *root) {
    const XMem *pool = storage_lock(root);
    ASSERT(root->write_spans > 0);
    root->write_spans--;
    buffers_unlock(pool);
}
