/* Packing a list into one flat tensor. */
#include "device/profile.h"
#include "flush/flush.h"
#include "tensor/tape_hook.h"
#include "xmem/flush.h"

static XStatus check_member(const XTensor *tensor, size_t place, const XTensor *first) {
    if (tensor_is_sparse(tensor))
        return fail(XM_ERR_UNSUPPORTED,
                    "tensor %zu of the list, %s, cannot be part of a dense tensor: use xm_to_dense first",
                    place, tensor_text(tensor).text);
    if (tensor->dtype != first->dtype || tensor_pool(tensor) != tensor_pool(first))
        return fail(XM_ERR_ARGUMENT, "tensor %zu of the list, %s, differs in its %s from the first, %s",
                    place, tensor_text(tensor).text, tensor->dtype != first->dtype ? "dtype" : "pool",
                    tensor_text(first).text);
    return storage_state(storage_root(tensor->storage)).locked ? fail_locked(tensor, place, "it cannot move")
                                                               : XM_OK;
}

static XStatus check_pack(XTensor *const *tensors, size_t count) {
    if (count == 0)
        return fail(XM_ERR_ARGUMENT, "an empty list has no pool and no dtype");
    for (size_t i = 0; i < count; i++)
        TRY(check_member(tensors[i], i, tensors[0]));
    return XM_OK;
}

/* The elements that a member takes with its padding: the next begins at a whole element and a whole step. */
static int64_t padded_count(const XTensor *whole) {
    size_t step = tensor_pool(whole)->traits.step;
    size_t common = min_size(step, whole->element_bytes & -whole->element_bytes);
    return (int64_t)round_up((size_t)tensor_count(whole), step / common);
}

static XStatus move_into(XTensor *flat, XTensor **wholes, XTensor **parts, size_t count) {
    Layout layout = {.rank = 1, .stride = {1}};
    for (size_t i = 0; i < count; layout.offset += padded_count(wholes[i++])) {
        layout.dim[0] = tensor_count(wholes[i]);
        parts[i] = tensor_view(flat, &layout);
        if (!parts[i])
            return noted_cause()->status;
    }
    TRY(copy_tensors(parts, wholes, count));
    for (size_t i = 0; i < count; i++)
        tell_wrote("xm_pack", flat, wholes[i]);
    for (size_t i = 0; i < count; i++)
        storage_pack_into(wholes[i]->storage, flat->storage, tensor_start(parts[i]));
    return XM_OK;
}

static XTensor *pack_wholes(XTensor **wholes, size_t count) {
    int64_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += padded_count(wholes[i]);
    if (count == 1 && !tensor_is_borrowed(wholes[0]) &&
        length == tensor_count(wholes[0])) /* as when a list is packed again */
        return tensor_whole(wholes[0]);
    XTensor *flat = tensor_zeros(tensor_pool(wholes[0]), wholes[0]->dtype, 1, &length);
    XTensor **parts = flat ? list_new(count) : NULL;
    flat = tensor_if_ok(flat, parts ? move_into(flat, wholes, parts, count) : noted_cause()->status);
    list_release(parts, count);
    return flat;
}

XTensor *xm_pack(XTensor *const *tensors, size_t count) {
    if (CHECK_LIST(tensors, count) != XM_OK)
        return NULL;
    profile_begin("xmem pack");
    size_t distinct = 0;
    XTensor **wholes = check_pack(tensors, count) == XM_OK ? list_wholes(tensors, count, &distinct) : NULL;
    XTensor *flat = wholes ? pack_wholes(wholes, distinct) : NULL;
    list_release(wholes, distinct);
    profile_end();
    return DELIVER(flat);
}
