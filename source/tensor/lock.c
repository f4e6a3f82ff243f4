/* Locks: lending a tensor's address to the caller's own code. A lock is an acquire that lasts. */
#include "tensor/lock.h"

#include "spill/spill.h"
#include "tensor/acquire.h"
#include "tensor/shard.h"
#include "xmem/sparse.h"

XStatus tensor_check_addressable(const XTensor *tensor) {
    if (tensor_is_sparse(tensor))
        return fail(XM_ERR_UNSUPPORTED, "%s has no single address: use xm_lock_sparse, or xm_to_dense first",
                    tensor_text(tensor).text);
    if (!tensor->row_major)
        return fail(XM_ERR_UNSUPPORTED,
                    "%s with strides %s is not row-major: use xm_lock_strided, or xm_contiguous first",
                    tensor_text(tensor).text, dims_text(tensor->rank, tensor_strides(tensor)).text);
    return XM_OK;
}

static XStatus check_access(const XTensor *tensor, XAccess access) {
    if (access != XM_READ && access != XM_WRITE && access != XM_READ_WRITE)
        return fail(XM_ERR_ARGUMENT, "%u is no access: give XM_READ, XM_WRITE or XM_READ_WRITE", access);
    return access & XM_WRITE ? tensor_check_writable(tensor) : XM_OK;
}

/* For a root that is locked, so that its block stays. */
static void tell_placement(const Storage *root, bool locked) {
    if (!root->pool->traits.hears_locks)
        return;
    const XMem *pool = storage_lock(root);
    const Block *block = root->data.buffer->block;
    buffers_unlock(pool);
    arena_note_lock(pool->arena, block, locked);
}

/* False if, while the use waited, a write to another view has left the held data to the clones. */
static bool add_lock(Storage *root, const Use *use) {
    const XMem *pool = storage_lock(root);
    bool is_current = root->data.buffer == use->hold.buffer;
    if (is_current) {
        root->locks++;
        root->write_locked |= (use->access & XM_WRITE) != 0;
        buffer_add_locks(root->data.buffer, 1);
    }
    buffers_unlock(pool);
    return is_current;
}

char *storage_lend(const XTensor *tensor, XAccess access) {
    Storage *root = storage_root(tensor->storage);
    XStream *stream = stream_current(tensor_device(tensor));
    Use use = {tensor, access};
    for (;; uses_cancel(&use, 1)) {
        TRY_OR_NULL(uses_acquire(&use, 1, stream));
        if (add_lock(root, &use))
            break;
    }
    uses_release(&use, 1, stream);
    return use.data;
}

char *tensor_lock(XTensor *tensor, XAccess access) {
    TRY_OR_NULL(check_access(tensor, access));
    char *data = storage_lend(tensor, access);
    if (!data)
        return NULL;
    tell_placement(storage_root(tensor->storage), true);
    shard_lock(tensor->shard);
    tensor->locks++;
    shard_unlock(tensor->shard);
    return data;
}

/* The end of a lock is one more use, whose work is done at `done`. */
static void remove_lock(Storage *root, Stamp done) {
    tell_placement(root, false);
    const XMem *pool = storage_lock(root);
    Buffer *buffer = root->data.buffer;
    buffer_stamp(buffer, root->write_locked ? XM_WRITE : XM_READ, done);
    buffer_add_locks(buffer, -1);
    if (--root->locks == 0)
        root->write_locked = false;
    if (pool->spill)
        spill_note_use(buffer, marks_new(1));
    buffers_unlock(pool);
    spill_advance(pool->spill);
}

/* The handle may go with its last lock, so the storage is kept for what follows. */
XStatus tensor_unlock(XTensor *tensor, Stamp use) {
    uint8_t shard = tensor->shard;
    Storage *root = NULL;
    Storage *dead = NULL;
    shard_lock(shard);
    if (tensor->locks > 0) {
        (root = storage_root(tensor->storage))->refs++;
        if (--tensor->locks == 0 && tensor->released)
            handle_release(tensor, &dead);
    }
    shard_unlock(shard);
    if (!root)
        return fail(XM_ERR_ARGUMENT, "%s is not locked through this handle", tensor_text(tensor).text);
    remove_lock(root, use);
    storage_drop(root, &dead);
    storages_destroy(dead);
    return XM_OK;
}

void *xm_lock(XTensor *tensor, XAccess access) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    return REPORT_RESULT(tensor_check_addressable(tensor) == XM_OK ? tensor_lock(tensor, access) : NULL);
}

static XStatus check_strided(const XTensor *tensor, const int64_t *strides) {
    if (!strides && tensor->rank > 0)
        return fail(XM_ERR_ARGUMENT, "the address for the strides is NULL");
    return tensor_is_sparse(tensor) ? tensor_check_addressable(tensor) : XM_OK;
}

void *xm_lock_strided(XTensor *tensor, XAccess access, int64_t *strides) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    void *data = check_strided(tensor, strides) == XM_OK ? tensor_lock(tensor, access) : NULL;
    for (int axis = 0; data && axis < tensor->rank; axis++)
        strides[axis] = tensor_strides(tensor)[axis];
    return REPORT_RESULT(data);
}

static XStatus lock_entries(XTensor *tensor, XAccess access, XEntries *entries) {
    if (!entries)
        return fail(XM_ERR_ARGUMENT, "the address for the entries is NULL");
    if (!tensor_is_sparse(tensor) || !tensor->row_major)
        return fail(XM_ERR_UNSUPPORTED, "%s %s", tensor_text(tensor).text,
                    tensor_is_sparse(tensor) ? "is permuted: use xm_contiguous first"
                                             : "is dense: use xm_lock");
    char *keys = tensor_lock(tensor, access);
    if (!keys)
        return noted_cause()->status;
    int64_t count = tensor->storage->entries;
    *entries = (XEntries){(size_t)count, (const int64_t *)keys, keys + sparse_values_offset(count)};
    return XM_OK;
}

XStatus xm_lock_sparse(XTensor *tensor, XAccess access, XEntries *entries) {
    return LIVE(tensor) ? REPORT(lock_entries(tensor, access, entries)) : MISSING();
}

XStatus xm_unlock(XTensor *tensor) {
    if (!tensor)
        return MISSING();
    if (tensor->released && tensor->locks == 0)
        return REPORT(fail_released(tensor));
    return REPORT(tensor_unlock(tensor, stream_now(stream_current(tensor_device(tensor)))));
}
