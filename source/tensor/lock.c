/* Locks: lending a tensor's address to the caller's own code. */
#include "tensor/gate.h"

static XStatus check_lock(const XTensor *tensor, XAccess access) {
    if (access != XM_READ && access != XM_WRITE && access != XM_READ_WRITE)
        return fail(XM_ERR_ARGUMENT, "%u is no access: give XM_READ, XM_WRITE or XM_READ_WRITE", access);
    return tensor_check_addressable(tensor);
}

XStatus tensor_check_addressable(const XTensor *tensor) {
    if (tensor_is_sparse(tensor))
        return fail(XM_ERR_UNSUPPORTED, "%s has no single address: use xm_to_dense first",
                    tensor_text(tensor).text);
    if (!tensor->row_major)
        return fail(XM_ERR_UNSUPPORTED, "%s with strides %s is not row-major: use xm_contiguous first",
                    tensor_text(tensor).text, dims_text(tensor->rank, tensor_strides(tensor)).text);
    return XM_OK;
}

static void *lock(XTensor *tensor, XAccess access) {
    XStream *stream = stream_current(tensor_device(tensor));
    Use use = {tensor, access};
    if (check_lock(tensor, access) != XM_OK || gate_enter(&use, 1, stream) != XM_OK)
        return NULL;
    Storage *root = storage_root(tensor->storage);
    ledger_lock();
    tensor->locks++;
    root->locks++;
    root->write_locked |= (access & XM_WRITE) != 0;
    use.hold.buffer->locks++;
    buffer_let_go(use.hold, access, stream_now(stream));
    ledger_unlock();
    return use.data;
}

/* Under the ledger's lock. The caller's work is taken to lie on `use`. */
static XStatus unlock(XTensor *tensor, Stamp use) {
    if (tensor->locks == 0)
        return fail(XM_ERR_ARGUMENT, "%s is not locked through this handle", tensor_text(tensor).text);
    Storage *root = storage_root(tensor->storage);
    buffer_stamp(root->data.buffer, root->write_locked ? XM_WRITE : XM_READ, use);
    root->data.buffer->locks--;
    if (--root->locks == 0)
        root->write_locked = false;
    if (--tensor->locks == 0 && tensor->released)
        tensor_drop(tensor);
    return XM_OK;
}

void *xm_lock(XTensor *tensor, XAccess access) {
    return tensor ? REPORT_RESULT(lock(tensor, access)) : MISSING_RESULT();
}

XStatus xm_unlock(XTensor *tensor) {
    if (!tensor)
        return MISSING();
    Stamp use = stream_now(stream_current(tensor_device(tensor)));
    ledger_lock();
    XStatus status = unlock(tensor, use);
    ledger_unlock();
    return REPORT(status);
}
