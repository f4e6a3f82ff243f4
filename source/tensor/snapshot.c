#include "tensor/snapshot.h"

#include "spill/spill.h"

/* Locked. A guest that is lent at its home is pinned. */
static bool may_be_written_unseen(const Storage *root) {
    const Buffer *buffer = root->data.buffer;
    return root->locks > 0 || root->write_spans > 0 || buffer->writers > 0 || buffer->residence->pins > 0;
}

/* Locked, and may unlock: moves a twin from the root's buffer to its backing, if that can have its values. */
static XStatus share_backing(Storage *twin, const Storage *root) {
    Buffer *buffer = twin->data.buffer;
    if (may_be_written_unseen(root))
        return XM_OK;
    TRY(spill_save(buffer));
    Place backing = buffer->residence->backing;
    if (buffer->residence->saved && !buffer->residence->departing)
        storage_move(twin, (Place){backing.buffer, backing.start + twin->data.start});
    return XM_OK;
}

/* Its source is held only once there is room, which may be made by evicting the source's backing. */
XStatus twin_copy_into(XMem *to, Storage *twin) {
    const XMem *from = twin->pool;
    Move move;
    (void)move_begin(&move, to, 1, 0);
    move.element_bytes = twin->element_bytes;
    move_add(&move, TO_NEW_BUFFER, twin->bytes, NULL, NULL);
    XStatus status = room_allocate(&move, NULL);
    if (status == XM_OK) {
        buffers_lock(from);
        move_read(&move, 0, twin->data);
        buffers_unlock(from);
        status = move_copy(&move);
    }
    if (status == XM_OK) {
        buffers_lock_both(from, to);
        storage_move(twin, (Place){move_commit(&move, 0)});
        spill_note_filling(twin->data.buffer, marks_new(1));
        buffers_unlock_both(from, to);
    }
    move_end(&move);
    return status;
}

static XStatus move_below(Storage *twin, const Storage *root) {
    XMem *pool = twin->pool;
    TRY(pool_check_present(pool));
    TRY(stream_check_ready(stream_current(pool_device(pool))));
    buffers_lock(pool);
    XStatus status = share_backing(twin, root);
    buffers_unlock(pool);
    return status == XM_OK && twin->pool == pool ? twin_copy_into(pool->spill->to, twin) : status;
}

XTensor *tensor_snapshot(const XTensor *tensor) {
    if (!tensor_place(tensor)->spill)
        return tensor_clone(tensor);
    XTensor *twin = tensor_twin(tensor, false);
    return twin ? tensor_if_ok(twin, move_below(twin->storage, storage_root(tensor->storage))) : NULL;
}
