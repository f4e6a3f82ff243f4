/* Mirrors. A mirror is a lazy clone that has been flushed to the host, and that the next write drops. */
#include "device/profile.h"
#include "flush/flush.h"
#include "tensor/lock.h"
#include "xmem/flush.h"

static XStatus check_mirror(XTensor *const *tensors, size_t count, const XMem *host) {
    if (!device_is_host(pool_device(host)))
        return fail(XM_ERR_ARGUMENT, "a mirror lies in a pool of the host, not of %s",
                    device_name(pool_device(host)).text);
    for (size_t i = 0; i < count; i++) {
        if (storage_state(storage_root(tensors[i]->storage)).write_locked)
            return fail_locked(tensors[i], i, "a write could outdate its mirror unseen");
        if (tensor_is_borrowed(tensors[i]))
            return fail(XM_ERR_UNSUPPORTED,
                        "tensor %zu of the list, %s, is the caller's own memory, so a write could "
                        "outdate its mirror unseen",
                        i, tensor_text(tensors[i]).text);
    }
    return XM_OK;
}

static XStatus mirror_wholes(XTensor **wholes, XTensor **twins, size_t count, XMem *host) {
    for (size_t i = 0; i < count; i++) {
        twins[i] = tensor_twin(wholes[i], tensor_pool(wholes[i]) != host);
        if (!twins[i])
            return noted_cause()->status;
    }
    TRY(flush_tensors(twins, count, host, ON_CURRENT_STREAM));
    for (size_t i = 0; i < count; i++) {
        Storage *root = wholes[i]->storage;
        if (!root->mirror || root->mirror->pool != host)
            storage_set_mirror(root, twins[i]->storage);
    }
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
    for (size_t i = 0; i < count; i++)
        storage_set_mirror(storage_root(tensors[i]->storage), NULL);
    return XM_OK;
}

static const char *lend_mirror(const XTensor *tensor) {
    XTensor *mirror = NULL;
    TRY_OR_NULL(tensor_check_addressable(tensor));
    TRY_OR_NULL(tensor_view_mirror(tensor, &mirror));
    if (!mirror) {
        note_cause(XM_ERR_ARGUMENT, "%s has no mirror: none was made, or a write has dropped it",
                   tensor_text(tensor).text);
        return NULL;
    }
    StorageState state = storage_state(mirror->storage);
    const char *address = state.locked ? state.address + tensor_start(mirror) : storage_lend(mirror, XM_READ);
    xm_release(mirror);
    return address;
}

const void *xm_mirror_address(const XTensor *tensor) {
    return LIVE(tensor) ? REPORT_RESULT((void *)lend_mirror(tensor)) : MISSING_RESULT();
}
