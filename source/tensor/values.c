/* Reading and writing all of a tensor's values. */
#include "tensor/access.h"

#include <stdlib.h>

#include "device/deferred_error.h"
#include "tensor/acquire.h"
#include "tensor/peek.h"
#include "tensor/sparse.h"
#include "transfer/strided.h"
#include "transfer/transfer.h"

XStatus tensor_exchange(const XTensor *tensor, XAccess access, size_t start, void *callers, size_t bytes) {
    XStream *stream = stream_current(tensor_device(tensor));
    Use use = {tensor, access};
    TRY(uses_acquire_to_copy(&use, 1, stream));
    Side own = pool_side(tensor_place(tensor));
    char *data = use.data + start;
    Piece piece;
    Transfer transfer =
        access == XM_READ ? (Transfer){caller_side(), own, &piece} : (Transfer){own, caller_side(), &piece};
    transfer_add(&transfer, access == XM_READ ? (Piece){callers, data, bytes} : (Piece){data, callers, bytes},
                 0);
    XStatus status = transfer_run(&transfer, stream);
    uses_release(&use, 1, stream);
    return status;
}

/* The elements of a strided view on the host, read into the caller's memory or written from it. */
static XStatus exchange_strided(const XTensor *tensor, XAccess access, char *callers) {
    Layout packed;
    layout_row_major(&packed, tensor->rank, tensor_dims(tensor));
    const int64_t *strides = tensor_strides(tensor);
    Use use = {tensor, access};
    TRY(uses_acquire(&use, 1, NULL));
    XStatus status = access == XM_READ ? strided_copy(NULL, callers, packed.stride, use.data, strides,
                                                      packed.rank, packed.dim, tensor->element_bytes)
                                       : strided_copy(NULL, use.data, strides, callers, packed.stride,
                                                      packed.rank, packed.dim, tensor->element_bytes);
    uses_release(&use, 1, NULL);
    return status;
}

static XStatus read_dense(const XTensor *tensor, void *values) {
    if (tensor->row_major)
        return tensor_exchange(tensor, XM_READ, 0, values, tensor_bytes(tensor));
    if (tensor_place(tensor)->traits.on_disk)
        return tensor_peek_elements(tensor, values);
    if (device_is_host(tensor_device(tensor)))
        return exchange_strided(tensor, XM_READ, values);
    XTensor *packed = scratch_copy(tensor_pool(tensor), tensor);
    XStatus status =
        packed ? tensor_exchange(packed, XM_READ, 0, values, tensor_bytes(packed)) : noted_cause()->status;
    xm_release(packed);
    return status;
}

static XStatus read_stored(const XTensor *tensor, void *keys_then_values) {
    return tensor_exchange(tensor, XM_READ, 0, keys_then_values, tensor->storage->bytes);
}

/* Reads from the tensor's mirror if it has one. */
static XStatus read_nearest(const XTensor *tensor, void *into, XStatus (*read)(const XTensor *, void *)) {
    XTensor *mirror = NULL;
    TRY(tensor_view_mirror(tensor, &mirror));
    XStatus status = read(mirror ? mirror : tensor, into);
    xm_release(mirror);
    return status;
}

XStatus tensor_read(const XTensor *tensor, void *values) {
    if (tensor_count(tensor) == 0)
        return XM_OK;
    return tensor_is_sparse(tensor) ? sparse_read(tensor, values) : read_nearest(tensor, values, read_dense);
}

int64_t *sparse_fetch_entries(const XTensor *tensor) {
    int64_t *keys = malloc(tensor->storage->bytes + 1);
    if ((keys ? read_nearest(tensor, keys, read_stored) : fail_records()) == XM_OK)
        return keys;
    free(keys);
    return NULL;
}

XStatus tensor_write(XTensor *tensor, const void *values) {
    char *callers = (char *)values;
    if (tensor_count(tensor) == 0)
        return XM_OK;
    if (tensor_is_sparse(tensor))
        return sparse_write(tensor, values);
    if (tensor->row_major)
        return tensor_exchange(tensor, XM_WRITE, 0, callers, tensor_bytes(tensor));
    TRY(tensor_check_writable(tensor));
    if (device_is_host(tensor_device(tensor)))
        return exchange_strided(tensor, XM_WRITE, callers);
    XTensor *packed = tensor_scratch(tensor_pool(tensor), tensor->dtype, tensor->rank, tensor_dims(tensor));
    XStatus status =
        packed ? tensor_exchange(packed, XM_WRITE, 0, callers, tensor_bytes(packed)) : noted_cause()->status;
    if (status == XM_OK)
        status = tensor_copy_within(tensor, packed);
    xm_release(packed);
    return status;
}

static XStatus check_values(const XTensor *tensor, const void *values, size_t bytes) {
    /* A sparse tensor may be too large to have a size. */
    TRY(dims_check(tensor->rank, tensor_dims(tensor), tensor->element_bytes));
    if (bytes != tensor_bytes(tensor))
        return fail(XM_ERR_SHAPE, "%s takes %zu bytes, not the %zu given", tensor_text(tensor).text,
                    tensor_bytes(tensor), bytes);
    if (!values && bytes > 0)
        return fail(XM_ERR_ARGUMENT, "the address of the %zu bytes of values is NULL", bytes);
    return XM_OK;
}

XStatus xm_read(const XTensor *tensor, void *values, size_t bytes) {
    if (!LIVE(tensor))
        return MISSING();
    TRY(REPORT(check_values(tensor, values, bytes)));
    TRY(REPORT(tensor_read(tensor, values)));
    return REPORT(deferred_error_collect(tensor_device(tensor)));
}

XStatus xm_write(XTensor *tensor, const void *values, size_t bytes) {
    if (!LIVE(tensor))
        return MISSING();
    TRY(REPORT(check_values(tensor, values, bytes)));
    return REPORT(tensor_write(tensor, values));
}

static XStatus fill(XTensor *tensor, const void *values) {
    TRY(check_values(tensor, values, tensor_bytes(tensor)));
    return tensor_write(tensor, values);
}

XTensor *xm_from_host(XMem *pool, XDType dtype, XShape shape, const void *values) {
    if (!pool)
        return MISSING_RESULT();
    XTensor *tensor = tensor_new(pool, dtype, shape.rank, shape.dim);
    return DELIVER(tensor ? tensor_if_ok(tensor, fill(tensor, values)) : NULL);
}

XStatus tensor_clear(XTensor *tensor) {
    XStream *stream = stream_current(tensor_device(tensor));
    Queue queue = stream_queue(stream);
    size_t bytes = tensor_bytes(tensor);
    Use use = {tensor, XM_WRITE};
    TRY(uses_acquire(&use, 1, stream));
    XStatus status = bytes > 0 ? queue.device->backend->fill(queue, use.data, 0, bytes) : XM_OK;
    uses_release(&use, 1, stream);
    return status;
}

XTensor *tensor_zeros(XMem *pool, XDType dtype, int rank, const int64_t *dims) {
    XTensor *tensor = tensor_new(pool, dtype, rank, dims);
    return LIVE(tensor) ? tensor_if_ok(tensor, tensor_clear(tensor)) : NULL;
}

XTensor *tensor_scratch_zeros(XMem *pool, XDType dtype, int rank, const int64_t *dims) {
    XTensor *tensor = tensor_scratch(pool, dtype, rank, dims);
    return LIVE(tensor) ? tensor_if_ok(tensor, tensor_clear(tensor)) : NULL;
}

XTensor *xm_zeros(XMem *pool, XDType dtype, XShape shape) {
    return pool ? DELIVER(tensor_zeros(pool, dtype, shape.rank, shape.dim)) : MISSING_RESULT();
}
