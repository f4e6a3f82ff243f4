#include "tensor/gate.h"

static Storage *find_shared_output(const Use *uses, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (uses[i].access & XM_WRITE) {
            Storage *root = storage_root(uses[i].tensor->storage);
            if (storage_is_shared(root))
                return root;
        }
    }
    return NULL;
}

static void hold(Use *use, Fence *earlier) {
    const XTensor *tensor = use->tensor;
    Storage *root = storage_root(tensor->storage);
    if (use->access & XM_WRITE && root->may_share) {
        storage_set_mirror(root, (Place){0});
        root->may_share = false;
    }
    use->hold = buffer_hold(root->data.buffer, use->access, earlier);
    use->data = place_address(root->data) + tensor_start(tensor);
}

XStatus gate_enter(Use *uses, size_t count, XStream *stream) {
    ledger_lock();
    for (Storage *shared; (shared = find_shared_output(uses, count));) {
        ledger_unlock();
        TRY(storage_unshare(shared));
        ledger_lock();
    }
    Fence earlier = {0};
    for (size_t i = 0; i < count; i++)
        hold(&uses[i], &earlier);
    ledger_unlock();

    XStatus status = fence_wait(stream, &earlier);
    if (status != XM_OK) {
        ledger_lock();
        for (size_t i = 0; i < count; i++)
            buffer_let_go(uses[i].hold, 0, 0);
        ledger_unlock();
    }
    return status;
}

void gate_leave(Use *uses, size_t count, XStream *stream) {
    Stamp now = stream_now(stream);
    bool in_users_hands = false;
    ledger_lock();
    /* Writes go first: each clears the buffer's older stamps, which a read of it stamped before would
     * prevent. */
    for (size_t i = 0; i < count; i++) {
        const Buffer *buffer = uses[i].hold.buffer;
        in_users_hands |= buffer->locks > 0 && pool_traits(buffer->pool)->pinned;
        if (uses[i].access & XM_WRITE)
            buffer_let_go(uses[i].hold, uses[i].access, now);
    }
    for (size_t i = 0; i < count; i++)
        if (!(uses[i].access & XM_WRITE))
            buffer_let_go(uses[i].hold, uses[i].access, now);
    ledger_unlock();
    /* The user may touch locked host memory as soon as the call returns. A fault shows at the next wait too.
     */
    if (in_users_hands)
        (void)stream_wait(NULL, now);
}
