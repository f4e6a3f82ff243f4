/* Copies within a device: clones and contiguous forms. */
#include "tensor/access.h"
#include "tensor/acquire.h"
#include "tensor/sparse.h"
#include "tensor/tape_hook.h"
#include "tensor/unshare.h"
#include "transfer/strided.h"
#include "xmem/view.h"

_Thread_local const TapeHook *tape_hook;

XStatus tensor_copy_within(XTensor *to, const XTensor *from) {
    Layout source;
    tensor_layout(from, &source);
    layout_broadcast(&source, to->rank, tensor_dims(to));
    XStream *stream = stream_current(tensor_device(to));
    Use uses[] = {{to, XM_WRITE}, {from, XM_READ}};
    TRY(uses_acquire(uses, 2, stream));
    XStatus status = strided_copy(stream, uses[0].data, tensor_strides(to), uses[1].data, source.stride,
                                  to->rank, tensor_dims(to), to->element_bytes);
    uses_release(uses, 2, stream);
    return status;
}

XStatus tensor_copy_ranges(XTensor *to, const XTensor *from, const ByteRange *ranges, size_t count) {
    static const int64_t unit = 1;
    XStream *stream = stream_current(tensor_device(to));
    Use uses[] = {{to, XM_WRITE}, {from, XM_READ}};
    TRY(uses_acquire(uses, 2, stream));
    XStatus status = XM_OK;
    for (const ByteRange *range = ranges; status == XM_OK && range < ranges + count; range++)
        if (range->bytes > 0)
            status = strided_copy(stream, uses[0].data + range->to, &unit, uses[1].data + range->from, &unit,
                                  1, (int64_t[]){(int64_t)range->bytes}, 1);
    uses_release(uses, 2, stream);
    return status;
}

XTensor *tensor_copy(const XTensor *tensor, XMem *pool,
                     XTensor *(*make)(XMem *, XDType, int, const int64_t *)) {
    XTensor *copy = make(pool, tensor->dtype, tensor->rank, tensor_dims(tensor));
    return copy ? tensor_if_ok(copy, tensor_copy_within(copy, tensor)) : NULL;
}

/* The user may write locked or borrowed data unseen. A lazy clone of a view that repeats elements would
 * repeat them too, and could never be written. */
XTensor *tensor_clone(const XTensor *tensor) {
    XTensor *twin = NULL;
    if (!tensor_is_borrowed(tensor) && !tensor_repeats(tensor))
        TRY_OR_NULL(tensor_try_twin(tensor, &twin));
    if (twin)
        return twin;
    if (!tensor_is_sparse(tensor))
        return tensor_copy(tensor, tensor_pool(tensor), tensor_new);
    twin = tensor_twin(tensor, false);
    return twin ? tensor_if_ok(twin, storage_unshare(twin->storage)) : NULL;
}

XTensor *tensor_contiguous(const XTensor *tensor) {
    if (!tensor->row_major)
        return tensor_is_sparse(tensor) ? sparse_sorter(tensor, result_pool(tensor))
                                        : tensor_copy(tensor, result_pool(tensor), tensor_new);
    Layout layout;
    tensor_layout(tensor, &layout);
    return tensor_view(tensor, &layout);
}

XTensor *xm_clone(const XTensor *tensor) {
    return LIVE(tensor) ? DELIVER(COPIED(tensor_clone(tensor), tensor)) : MISSING_RESULT();
}

XTensor *xm_contiguous(XTensor *tensor) {
    return LIVE(tensor) ? DELIVER(COPIED(tensor_contiguous(tensor), tensor)) : MISSING_RESULT();
}
