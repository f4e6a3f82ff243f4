#include "core/sparse/values.h"

#include "core/call.h"
#include "flush/flush.h"
#include "tensor/access.h"
#include "tensor/sparse.h"

static XTensor *copy_out(const XTensor *sparse, XDType dtype, size_t start, XMem *pool) {
    XTensor *vector = tensor_new(pool, dtype, 1, &sparse->storage->entries);
    if (!vector)
        return NULL;
    return tensor_if_ok(vector,
                        tensor_copy_ranges(vector, sparse, &(ByteRange){0, start, tensor_bytes(vector)}, 1));
}

XTensor *sparse_keys(const XTensor *sparse, XMem *pool) {
    return copy_out(sparse, XM_I64, 0, pool);
}

XTensor *sparse_values(const XTensor *sparse, XMem *pool) {
    return copy_out(sparse, sparse->dtype, sparse_values_offset(sparse->storage->entries), pool);
}

XTensor *sparse_like(const XTensor *model, XDType dtype, XMem *pool) {
    int64_t entries = model->storage->entries;
    XTensor *stored = tensor_new_sparse(pool, dtype, model->rank, tensor_dims(model), entries);
    ByteRange keys = {0, 0, (size_t)entries * sizeof(int64_t)};
    stored = stored ? tensor_if_ok(stored, tensor_copy_ranges(stored, model, &keys, 1)) : NULL;
    if (!stored || model->row_major)
        return stored;
    Layout layout;
    tensor_layout(model, &layout);
    XTensor *view = tensor_view(stored, &layout);
    xm_release(stored);
    return view;
}

XStatus sparse_set_values(XTensor *sparse, const XTensor *values) {
    XTensor *packed = tensor_contiguous(values);
    ByteRange all = {sparse_values_offset(sparse->storage->entries), 0, tensor_bytes(values)};
    XStatus status = packed ? tensor_copy_ranges(sparse, packed, &all, 1) : noted_cause()->status;
    xm_release(packed);
    return status;
}

XTensor *sparse_with_values(const XTensor *model, const XTensor *values, XMem *pool) {
    XTensor *sparse = sparse_like(model, values->dtype, pool);
    return sparse ? tensor_if_ok(sparse, sparse_set_values(sparse, values)) : NULL;
}

static XStatus set_true(XTensor *sparse) {
    int64_t entries = sparse->storage->entries;
    XStream *stream = stream_current(tensor_device(sparse));
    Queue queue = stream_queue(stream);
    Use use = {sparse, XM_READ_WRITE};
    TRY(uses_acquire(&use, 1, stream));
    XStatus status = entries > 0 ? queue.device->backend->fill(
                                       queue, use.data + sparse_values_offset(entries), true, (size_t)entries)
                                 : XM_OK;
    uses_release(&use, 1, stream);
    return status;
}

XTensor *sparse_pattern(const XTensor *model, XMem *pool) {
    XTensor *sparse = sparse_like(model, XM_BOOL, pool);
    return sparse ? tensor_if_ok(sparse, set_true(sparse)) : NULL;
}

XTensor *sparse_replacement(const XTensor *dst, const XTensor *source) {
    TRY_OR_NULL(sparse_check_replaceable(dst));
    return flushed_to(sparse_keyed_like(source, dst), tensor_pool(dst));
}

/* `shaped` has the shape in which the places count. */
static XTensor *sample(const XTensor *source, const XTensor *shaped, const XTensor *places, XMem *pool) {
    int64_t count = tensor_is_sparse(places) ? places->storage->entries : tensor_count(places);
    if (count == 0 || source->storage->entries == 0)
        return tensor_zeros(pool, source->dtype, 1, &count);
    XTensor *values = tensor_new(pool, source->dtype, 1, &count);
    if (!values)
        return NULL;
    Call call;
    call_begin(&call, KERNEL_SAMPLE);
    call_operand(&call, values, XM_WRITE);
    Layout *layout = call_operand(&call, source, XM_READ);
    layout_broadcast(layout, shaped->rank, tensor_dims(shaped));
    layout_reshape(layout, 1,
                   (int64_t[]){tensor_count(shaped)}); /* where it can, this spares the divisions */
    call_operand(&call, places, XM_READ);
    return tensor_if_ok(values, call_run(&call));
}

XTensor *sample_at_entries(const XTensor *source, const XTensor *pattern, XMem *pool) {
    if (source->storage == pattern->storage && source->row_major &&
        tensor_count(source) == tensor_count(pattern))
        return sparse_values(source, pool);
    return sample(source, pattern, pattern, pool);
}

XTensor *sample_at_keys(const XTensor *source, const XTensor *keys, XMem *pool) {
    return sample(source, source, keys, pool);
}
