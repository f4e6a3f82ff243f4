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

/* The bytes of the distinct buffers that the uses have in one pool. */
static size_t bytes_in(const XMem *pool, const Use *uses, size_t count) {
    uint64_t mark = ledger_new_marks(1);
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = storage_root(uses[i].tensor->storage)->data.buffer;
        if (buffer->pool == pool && buffer->mark != mark) {
            buffer->mark = mark;
            bytes += round_up(buffer->bytes, pool_traits(pool)->step);
        }
    }
    return bytes;
}

XStatus gate_check_fit(const Use *uses, size_t count) {
    const XMem *checked = NULL;
    for (size_t i = 0; i < count; i++) {
        const XMem *pool = tensor_place(uses[i].tensor);
        if (pool == checked || !pool_options(pool)->spill_to)
            continue;
        ledger_lock();
        size_t bytes = bytes_in(checked = pool, uses, count);
        ledger_unlock();
        if (bytes > pool_limit(pool))
            return fail(XM_ERR_NO_MEMORY,
                        "the call's own operands take %zu bytes at once, and cannot fit in their pool on %s, "
                        "which has a limit of %zu",
                        bytes, device_name(pool_device(pool)).text, pool_limit(pool));
    }
    return XM_OK;
}

XStatus gate_enter(Use *uses, size_t count, XStream *stream) {
    TRY(stream_check_ready(stream));
    ledger_lock();
    for (Storage *shared; (shared = find_shared_output(uses, count));) {
        ledger_unlock();
        TRY(storage_unshare(shared));
        ledger_lock();
    }
    Fence earlier = {0};
    for (size_t i = 0; i < count; i++)
        gate_hold(&uses[i], &earlier);
    ledger_unlock();

    XStatus status = fence_wait(stream, &earlier);
    if (status != XM_OK)
        gate_back_out(uses, count);
    return status;
}

void gate_back_out(Use *uses, size_t count) {
    ledger_lock();
    for (size_t i = 0; i < count; i++)
        buffer_let_go(uses[i].hold, 0, 0);
    ledger_unlock();
}

void gate_leave(Use *uses, size_t count, XStream *stream) {
    Stamp now = stream_now(stream);
    bool in_users_hands = false;
    ledger_lock();
    for (size_t i = 0; i < count; i++) {
        const Buffer *buffer = uses[i].hold.buffer;
        in_users_hands |= buffer->locks > 0 && pool_traits(buffer->pool)->pinned;
        buffer_let_go(uses[i].hold, uses[i].access, now);
    }
    ledger_unlock();
    /* The user may touch locked host memory as soon as the call returns. A fault shows at the next wait too.
     */
    if (in_users_hands)
        (void)stream_wait(NULL, now);
}
