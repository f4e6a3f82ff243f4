/* Mirrors. A mirror is a lazy clone that has been flushed to the host, and that the next write drops. */
#include "device/profile.h"
#include "flush/flush.h"
#include "tensor/spill/spill.h"
#include "xmem/flush.h"

static XStatus check_mirror(XTensor *const *tensors, size_t count, const XMem *host) {
    if (!device_is_host(pool_device(host)))
        return fail(XM_ERR_ARGUMENT, "a mirror lies in a pool of the host, not of %s",
                    device_name(pool_device(host)).text);
    XStatus status = XM_OK;
    ledger_lock();
    for (size_t i = 0; i < count && status == XM_OK; i++)
        if (storage_root(tensors[i]->storage)->write_locked)
            status = fail_locked(tensors[i], i, "a write could outdate its mirror unseen");
        else if (tensor_is_borrowed(tensors[i]))
            status = fail(XM_ERR_UNSUPPORTED,
                          "tensor %zu of the list, %s, is the caller's own memory, so a write could "
                          "outdate its mirror unseen",
                          i, tensor_text(tensors[i]).text);
    ledger_unlock();
    return status;
}

static XStatus mirror_wholes(XTensor **wholes, XTensor **twins, size_t count, XMem *host) {
    for (size_t i = 0; i < count; i++) {
        twins[i] = tensor_twin(wholes[i], tensor_pool(wholes[i]) != host);
        if (!twins[i])
            return noted_cause()->status;
    }
    TRY(flush_tensors(twins, count, host, ON_CURRENT_STREAM));
    ledger_lock();
    for (size_t i = 0; i < count; i++) {
        Storage *root = wholes[i]->storage;
        if (!root->mirror.buffer || root->mirror.buffer->pool != host)
            storage_set_mirror(root, twins[i]->storage->data);
    }
    ledger_unlock();
    return XM_OK;
}

static XStatus mirror(XTensor *const *tensors, size_t count, XMem *host) {
    TRY(check_mirror(tensors, count, host));
    size_t distinct = 0;
    XTensor **wholes = list_wholes(tensors, count, &distinct);
    XTensor **twins = wholes ? list_new(distinct) : NULL;
    XStatus status = twins ? mirror_wholes(wholes, twins, distinct, host) : XM_ERR_NO_MEMORY;
    list_release(twins, distinct);
    list_release(wholes, distinct);
    return status;
}

XStatus xm_mirror(XTensor *const *tensors, size_t count, XMem *host) {
    TRY(host ? CHECK_LIST(tensors, count) : MISSING());
    return REPORT(PROFILED("xmem mirror", mirror(tensors, count, host)));
}

XStatus xm_unmirror(XTensor *const *tensors, size_t count) {
    TRY(CHECK_LIST(tensors, count));
    ledger_lock();
    for (size_t i = 0; i < count; i++)
        storage_set_mirror(storage_root(tensors[i]->storage), (Place){0});
    ledger_unlock();
    return XM_OK;
}

static XStatus lend_mirror(const XTensor *tensor, const char **address) {
    TRY(tensor_check_addressable(tensor));
    Storage *root = storage_root(tensor->storage);
    Fence arrival = {0};
    ledger_lock();
    XStatus status = XM_OK;
    while (status == XM_OK && root->mirror.buffer && buffer_is_absent(root->mirror.buffer))
        status = spill_bring_back(&(Use){.hold = {root->mirror.buffer}}, 1);
    Buffer *buffer = status == XM_OK ? root->mirror.buffer : NULL;
    if (buffer) {
        buffer->locks += !root->mirror_lent;
        spill_note_locks(buffer);
        root->mirror_lent = true;
        arrival = buffer->writes;
        *address = place_address(root->mirror) + tensor_start(tensor);
    }
    ledger_unlock();
    TRY(status);
    if (!buffer)
        return fail(XM_ERR_ARGUMENT, "%s has no mirror: none was made, or a write has dropped it",
                    tensor_text(tensor).text);
    return fence_wait(NULL, &arrival);
}

const void *xm_mirror_address(const XTensor *tensor) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    const char *address = NULL;
    return REPORT(lend_mirror(tensor, &address)) == XM_OK ? address : NULL;
}
