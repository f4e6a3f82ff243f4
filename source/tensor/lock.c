/* Locks: lending a tensor's address to the caller's own code. */
#include "tensor/lock.h"

#include "tensor/spill/spill.h"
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

/* For a tensor that this handle has locked, so that its block stays. */
static void tell_placement(const XTensor *tensor, bool locked) {
    XMem *pool = tensor_place(tensor);
    if (!pool_traits(pool)->hears_locks)
        return;
    ledger_lock();
    const Block *block = tensor->locks > 0 ? storage_root(tensor->storage)->data.buffer->block : NULL;
    ledger_unlock();
    pool_note_lock(pool, block, locked);
}

/* Ends the use. False if, while it waited, a write to another view has left the held data to the clones. */
static bool trade_hold_for_lock(XTensor *tensor, const Use *use, XStream *stream) {
    Storage *root = storage_root(tensor->storage);
    Buffer *buffer = use->hold.buffer;
    ledger_lock();
    bool is_current = root->data.buffer == buffer;
    if (is_current) {
        tensor->locks++;
        root->locks++;
        root->write_locked |= (use->access & XM_WRITE) != 0;
        buffer->locks++;
        spill_note_locks(buffer);
    }
    buffer_let_go(use->hold, is_current ? use->access : 0, stream_now(stream));
    ledger_unlock();
    return is_current;
}

char *tensor_lock(XTensor *tensor, XAccess access) {
    TRY_OR_NULL(check_access(tensor, access));
    XStream *stream = stream_current(tensor_device(tensor));
    Use use = {tensor, access};
    do
        TRY_OR_NULL(uses_acquire(&use, 1, stream));
    while (!trade_hold_for_lock(tensor, &use, stream));
    tell_placement(tensor, true);
    return use.data;
}

/* Under the ledger's lock. The caller's work is taken to lie on `use`. */
static XStatus unlock(XTensor *tensor, Stamp use) {
    if (tensor->locks == 0)
        return fail(XM_ERR_ARGUMENT, "%s is not locked through this handle", tensor_text(tensor).text);
    Storage *root = storage_root(tensor->storage);
    buffer_stamp(root->data.buffer, root->write_locked ? XM_WRITE : XM_READ, use);
    root->data.buffer->locks--;
    spill_note_locks(root->data.buffer);
    if (--root->locks == 0)
        root->write_locked = false;
    if (--tensor->locks == 0 && tensor->released)
        tensor_drop(tensor);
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

XStatus tensor_unlock(XTensor *tensor, Stamp use) {
    tell_placement(tensor, false);
    ledger_lock();
    XStatus status = unlock(tensor, use);
    ledger_unlock();
    return status;
}

XStatus xm_unlock(XTensor *tensor) {
    if (!tensor)
        return MISSING();
    if (tensor->released && tensor->locks == 0)
        return REPORT(fail_released(tensor));
    return REPORT(tensor_unlock(tensor, stream_now(stream_current(tensor_device(tensor)))));
}
