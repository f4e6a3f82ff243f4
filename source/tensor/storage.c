#include "tensor/storage.h"

#include <sched.h>
#include <stdlib.h>

#include "transfer/transfer.h"

static void set_place(Place *place, Place to) {
    if (to.buffer)
        to.buffer->refs++;
    buffer_unref(place->buffer);
    *place = to;
}

void storage_move(Storage *root, Place data) {
    set_place(&root->data, data);
    root->pool = data.buffer->pool;
}

void storage_set_mirror(Storage *root, Place mirror) {
    if (root->mirror_lent)
        root->mirror.buffer->locks--;
    root->mirror_lent = false;
    root->may_share |= mirror.buffer != NULL;
    set_place(&root->mirror, mirror);
}

static void let_data_go(Storage *storage) {
    storage_set_mirror(storage, (Place){0});
    set_place(&storage->data, (Place){0});
}

void storage_unref(Storage *storage) {
    while (storage && --storage->refs == 0) {
        Storage *parent = storage->parent;
        let_data_go(storage);
        free(storage);
        storage = parent;
    }
}

void storage_pack_into(Storage *root, Storage *flat, size_t offset) {
    let_data_go(root);
    root->data.start = offset;
    root->parent = flat;
    flat->refs++;
}

void storage_assign(Storage *root, Storage *source) {
    storage_set_mirror(root, (Place){0});
    storage_move(root, source->data);
    root->bytes = source->bytes;
    root->entries = source->entries;
    root->may_share = source->may_share = true;
}

bool storage_is_shared(const Storage *root) {
    return root->may_share && root->data.buffer->refs > 1U + (root->mirror.buffer == root->data.buffer);
}

/* Fills a new buffer from held memory, on the current stream. */
static XStatus fill_copy(Buffer *copy, const char *from, Fence earlier, XStream *stream) {
    fence_join(&earlier, &copy->writes);
    TRY(fence_wait(stream, &earlier));
    Side side = pool_side(copy->pool);
    Transfer transfer = {side, side, &(Piece){0}};
    transfer_add(&transfer, (Piece){copy->address, from, copy->bytes}, 0);
    XStatus status = transfer_run(&transfer, stream);
    copy->writes = (Fence){{stream_now(stream)}};
    return status;
}

static uint32_t own_locks(const Storage *root) {
    return root->locks + (root->mirror_lent && root->mirror.buffer == root->data.buffer);
}

/* Locked data stays put, so it is the others that move: their record takes the copy's block, and the copy's
 * record takes the locked one. */
static XStatus move_the_others(Storage *root, Buffer *copy) {
    Buffer *shared = root->data.buffer;
    while (shared->holds > 0) {
        ledger_unlock();
        sched_yield();
        ledger_lock();
    }
    if (shared->locks > own_locks(root))
        return fail(XM_ERR_IN_USE,
                    "the tensor shares its %zu bytes with a clone and both are locked, so neither "
                    "can move aside for a write",
                    root->bytes);
    Buffer locked = *shared;
    Fence written = copy->writes;
    buffer_settle(shared, copy->pool, copy->block, copy->bytes, 0);
    shared->writes = written;
    shared->locks = locked.locks - root->locks;
    *copy = locked;
    copy->refs = 1;
    copy->locks = root->locks;
    set_place(&root->data, (Place){copy, root->data.start});
    return XM_OK;
}

XStatus storage_unshare(Storage *root) {
    ledger_lock();
    if (!storage_is_shared(root)) {
        ledger_unlock();
        return XM_OK;
    }
    Fence earlier = {0};
    Hold source = buffer_hold(root->data.buffer, XM_READ, &earlier);
    bool locked = root->locks > 0;
    const char *from = locked ? source.buffer->address : place_address(root->data);
    size_t bytes = locked ? source.buffer->bytes : root->bytes;
    ledger_unlock();

    XStream *stream = stream_current(pool_device(source.buffer->pool));
    Buffer *copy = NULL;
    XStatus status = buffer_new(source.buffer->pool, bytes, stream, &copy);
    if (status == XM_OK)
        status = fill_copy(copy, from, earlier, stream);

    ledger_lock();
    buffer_let_go(source, XM_READ, stream_now(stream));
    /* A write through another view may have unshared it meanwhile. */
    if (status == XM_OK && root->data.buffer == source.buffer && locked == (root->locks > 0)) {
        if (locked)
            status = move_the_others(root, copy);
        else
            set_place(&root->data, (Place){copy});
    }
    buffer_unref(copy);
    ledger_unlock();
    return status;
}
