#include "tensor/unshare.h"

#include "tensor/spill/spill.h"
#include "transfer/transfer.h"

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

/* For a copy of a held buffer, which a pool that spills may compact meanwhile. May unlock. */
static XStatus take_room(const Buffer *source, XMem *pool, const Request *request, Buffer **copy) {
    if (source->residence)
        source->residence->pins++;
    ledger_unlock();
    XStatus status = stream_check_ready(request->stream);
    if (status == XM_OK)
        status = buffer_new(pool, request, copy);
    ledger_lock();
    if (source->residence)
        source->residence->pins--;
    return status;
}

static uint32_t own_locks(const Storage *root) {
    return root->locks + (root->mirror_lent && root->mirror.buffer == root->data.buffer);
}

/* Locked data stays put, so it is the others that move: their record takes the copy's block, and the copy's
 * record takes the locked one. */
static XStatus move_the_others(Storage *root, Buffer *copy) {
    Buffer *shared = root->data.buffer;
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
    locked.residence = copy->residence;
    *copy = locked;
    copy->refs = 1;
    copy->locks = root->locks;
    spill_note_locks(shared);
    spill_note_locks(copy);
    place_set(&root->data, (Place){copy, root->data.start});
    buffer_publish(shared);
    buffer_publish(copy);
    spill_admit(copy);
    return XM_OK;
}

/* Under the lock, which it lets go while it copies. Its own reference keeps the data shared, and so
 * unwritten, though the clones go. If a call on another view moves or locks the root meanwhile, the copy is
 * dropped. */
static XStatus try_to_unshare(Storage *root) {
    Fence earlier = {0};
    Buffer *shared = root->data.buffer;
    if (shared->read_only && root->locks > 0)
        return fail(XM_ERR_IN_USE,
                    "the tensor's %zu bytes are read-only, and locked, so a write cannot go to a copy",
                    root->bytes);
    Hold source = buffer_hold(shared, XM_READ, &earlier);
    shared->refs++;
    bool locked = root->locks > 0;
    size_t start = locked ? 0 : root->data.start;
    XMem *pool = shared->read_only ? pool_default(pool_device(shared->pool)) : shared->pool;
    XStream *stream = stream_current(pool_device(pool));
    Buffer *copy = NULL;
    Request request = {locked ? shared->bytes : root->bytes, root->element_bytes, stream};
    XStatus status = take_room(shared, pool, &request, &copy);
    const char *from = shared->address + start;
    fence_join(&earlier, &shared->writes);
    ledger_unlock();

    if (status == XM_OK)
        status = fill_copy(copy, from, earlier, stream);

    ledger_lock();
    buffer_let_go(source, XM_READ, stream_now(stream));
    while (locked && shared->holds > 0)
        ledger_yield();
    bool unspoilt = root->data.buffer == shared && locked == (root->locks > 0);
    if (status == XM_OK && unspoilt && locked) {
        status = move_the_others(root, copy);
    } else if (status == XM_OK && unspoilt) {
        shared->forsaken = shared->holds > 0;
        place_set(&root->data, (Place){copy});
        if (shared->read_only)
            root->pool = pool;
        buffer_publish(copy);
        spill_admit(copy);
    }
    buffer_unref(shared);
    buffer_unref(copy);
    return status;
}

/* Once, it may give up a segment that leaves no room for the copy. */
static XStatus unshare_in_turn(Storage *root, bool *has_regrouped) {
    Buffer *shared = root->data.buffer;
    Turn turn;
    if (!spill_take_turn(shared, &turn))
        return XM_OK;
    XStatus status =
        buffer_is_absent(shared) ? spill_bring_back(&(Use){.hold = {shared}}, 1) : try_to_unshare(root);
    shared = root->data.buffer;
    if (status == XM_ERR_NO_MEMORY && !*has_regrouped && shared->residence && !pool_has_pages(shared->pool)) {
        *has_regrouped = true;
        status = spill_regroup(shared);
    }
    spill_end_turn(turn);
    return status;
}

/* Under the lock. May unlock. */
static XStatus unshare(Storage *root) {
    XStatus status = XM_OK;
    bool has_regrouped = false;
    while (status == XM_OK && storage_is_shared(root)) {
        if (root->data.buffer->writers > 0) /* a write that began before the clone was made */
            ledger_yield();
        else if (root->data.buffer->residence)
            status = unshare_in_turn(root, &has_regrouped);
        else
            status = try_to_unshare(root);
    }
    return status;
}

XStatus storage_unshare(Storage *root) {
    ledger_lock();
    XStatus status = unshare(root);
    ledger_unlock();
    return status;
}

static XStatus open_span(Storage *root) {
    TRY(unshare(root));
    root->write_spans++;
    return XM_OK;
}

XStatus tensors_begin_writes(XTensor *const *tensors, size_t count) {
    XStatus status = XM_OK;
    size_t begun = 0;
    ledger_lock();
    while (begun < count &&
           (!tensors[begun] || (status = open_span(storage_root(tensors[begun]->storage))) == XM_OK))
        begun++;
    ledger_unlock();
    if (status != XM_OK)
        tensors_end_writes(tensors, begun);
    return status;
}

void tensors_end_writes(XTensor *const *tensors, size_t count) {
    ledger_lock();
    for (size_t i = 0; i < count; i++)
        if (tensors[i])
            storage_root(tensors[i]->storage)->write_spans--;
    ledger_unlock();
}
