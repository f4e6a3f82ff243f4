/* Making, describing and releasing handles. */
#include "tensor/tensor.h"

#include <string.h>

#include "base/records.h"
#include "spill/spill.h"
#include "tensor/element.h"
#include "tensor/label.h"
#include "tensor/shard.h"
#include "xmem/inspect.h"

void tensor_layout(const XTensor *tensor, Layout *layout) {
    layout->rank = tensor->rank;
    layout->offset = tensor->offset;
    for (int axis = 0; axis < tensor->rank; axis++) {
        layout->dim[axis] = tensor_dims(tensor)[axis];
        layout->stride[axis] = tensor_strides(tensor)[axis];
    }
}

bool tensors_are_flat(const XTensor *first, const XTensor *other) {
    if (tensor_is_sparse(first) || tensor_is_sparse(other))
        return false;
    for (int axis = 0; axis < first->rank; axis++)
        if (tensor_dims(first)[axis] > 1 && tensor_strides(first)[axis] != tensor_strides(other)[axis])
            return false;
    return first->row_major ||
           strides_span(first->rank, tensor_dims(first), tensor_strides(first)) == tensor_count(first);
}

/* The handle has no storage yet. */
static inline XTensor *new_handle_of(XDType dtype, size_t element_bytes, int rank, const int64_t *dims,
                                     const int64_t *strides) {
    XTensor *tensor = record_take(handle_bytes(rank));
    if (!tensor) {
        (void)fail_records();
        return NULL;
    }
    *tensor = (XTensor){
        .dtype = dtype, .element_bytes = (uint32_t)element_bytes, .rank = (uint8_t)rank, .row_major = true};
    for (int axis = 0; axis < rank; axis++) {
        tensor->axes[axis] = dims[axis];
        tensor->axes[rank + axis] = strides[axis];
    }
    return tensor;
}

static XTensor *new_handle(XDType dtype, const Layout *layout) {
    XTensor *tensor = new_handle_of(dtype, xm_dtype_size(dtype), layout->rank, layout->dim, layout->stride);
    if (tensor) {
        tensor->offset = layout->offset;
        tensor->row_major = strides_are_row_major(layout->rank, layout->dim, layout->stride);
    }
    return tensor;
}

/* Gives a new handle, or NULL, a storage that has no data yet. */
static inline XTensor *add_storage(XTensor *tensor, XMem *pool, size_t bytes, int64_t entries) {
    if (!tensor || (tensor->storage = storage_new(pool, bytes, entries, tensor->element_bytes)))
        return tensor;
    record_give(tensor, handle_bytes(tensor->rank));
    return NULL;
}

static inline XTensor *add_full_storage(XTensor *tensor, XMem *pool, int64_t entries) {
    return tensor ? add_storage(tensor, pool,
                                stored_size(tensor_count(tensor), entries, tensor->element_bytes), entries)
                  : NULL;
}

static XStatus allocate_data(Storage *storage) {
    XMem *pool = storage->pool;
    Buffer *buffer = buffer_new(pool, storage->bytes);
    if (!buffer)
        return XM_ERR_NO_MEMORY;
    Block *block = NULL;
    XStatus status = room_take(
        pool, &(Request){storage->bytes, storage->element_bytes, stream_current(pool_device(pool))}, &block);
    if (status != XM_OK) {
        buffer_discard(buffer);
        return status;
    }
    buffer->refs = 1;
    storage->data.buffer = buffer;
    if (pool->spill)
        buffers_lock(pool);
    buffer_settle(buffer, block, block ? block->tag : 0);
    if (pool->spill)
        buffers_unlock(pool);
    return XM_OK;
}

static inline XTensor *add_data(XTensor *tensor, XMem *pool, int64_t entries) {
    tensor = add_full_storage(tensor, pool, entries);
    return tensor ? tensor_if_ok(tensor, allocate_data(tensor->storage)) : NULL;
}

static XTensor *new_in_pool(XMem *pool, XDType dtype, int rank, const int64_t *dims, int64_t entries) {
    bool dense = entries == STORAGE_DENSE;
    if (dtype_check(dtype) != XM_OK || dims_check(rank, dims, dense ? xm_dtype_size(dtype) : 1) != XM_OK)
        return NULL;
    if (!dense && dims_check(1, &entries, sizeof(int64_t) + xm_dtype_size(dtype)) != XM_OK)
        return NULL;
    Layout layout;
    layout_row_major(&layout, rank, dims);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it takes a new handle for one that has been released */
    return add_data(new_handle(dtype, &layout), pool, entries);
}

XTensor *tensor_new_like(XMem *pool, const XTensor *model) {
    XTensor *handle = new_handle_of(model->dtype, model->element_bytes, model->rank, tensor_dims(model),
                                    tensor_strides(model));
    return add_data(handle, pool, STORAGE_DENSE);
}

XTensor *tensor_new_unplaced(XMem *pool, XDType dtype, int64_t length, int64_t entries) {
    return add_full_storage(new_handle_of(dtype, xm_dtype_size(dtype), 1, &length, (int64_t[]){1}), pool,
                            entries);
}

static size_t span_bytes(const Layout *layout, size_t element_bytes) {
    return (size_t)strides_span(layout->rank, layout->dim, layout->stride) * element_bytes;
}

XTensor *tensor_borrow(const Device *device, XDType dtype, const Layout *layout, void *memory, Loan loan) {
    XMem *pool = pool_foreign(device);
    size_t bytes = span_bytes(layout, xm_dtype_size(dtype));
    XTensor *tensor = pool ? add_storage(new_handle(dtype, layout), pool, bytes, STORAGE_DENSE) : NULL;
    Buffer *buffer =
        tensor ? buffer_borrow(pool, memory, bytes, stream_now(stream_current(device)), loan) : NULL;
    if (buffer)
        place_set(&tensor->storage->data, (Place){buffer});
    return tensor_if_ok(tensor, buffer ? XM_OK : XM_ERR_NO_MEMORY);
}

XTensor *tensor_new(XMem *pool, XDType dtype, int rank, const int64_t *dims) {
    return new_in_pool(pool, dtype, rank, dims, STORAGE_DENSE);
}

XTensor *tensor_new_sparse(XMem *pool, XDType dtype, int rank, const int64_t *dims, int64_t entries) {
    return new_in_pool(pool, dtype, rank, dims, entries);
}

XTensor *tensor_scratch(XMem *pool, XDType dtype, int rank, const int64_t *dims) {
    XTensor *tensor = tensor_new(pool, dtype, rank, dims);
    XMem *other = tensor || pool->spill ? NULL : pool_default(pool_device(pool));
    return other && other != pool ? tensor_new(other, dtype, rank, dims) : tensor;
}

static XTensor *new_view(Storage *storage, XDType dtype, const Layout *layout) {
    XTensor *tensor = new_handle(dtype, layout);
    if (tensor) {
        tensor->storage = storage;
        storage->refs++;
    }
    return tensor;
}

XTensor *tensor_view(const XTensor *source, const Layout *layout) {
    return new_view(source->storage, source->dtype, layout);
}

XStatus tensor_view_mirror(const XTensor *tensor, XTensor **view) {
    Storage *mirror = storage_mirror(storage_root(tensor->storage));
    *view = NULL;
    if (!mirror)
        return XM_OK;
    Layout layout;
    tensor_layout(tensor, &layout);
    layout.offset = (int64_t)(tensor_start(tensor) / tensor->element_bytes);
    *view = new_view(mirror, tensor->dtype, &layout);
    storage_unref(mirror);
    return *view ? XM_OK : XM_ERR_NO_MEMORY;
}

XTensor *tensor_whole(const XTensor *tensor) {
    Storage *root = storage_root(tensor->storage);
    int64_t count =
        tensor_is_sparse(tensor) ? tensor_count(tensor) : (int64_t)(root->bytes / tensor->element_bytes);
    Layout flat;
    layout_row_major(&flat, 1, &count);
    return new_view(root, tensor->dtype, &flat);
}

/* Leaves `*twin` NULL if it is to mind locks and spans of writes, and finds one. */
static XStatus make_twin(const XTensor *tensor, bool minds_writes, XTensor **twin) {
    Layout layout;
    tensor_layout(tensor, &layout);
    layout.offset = 0;
    const Storage *root = storage_root(tensor->storage);
    size_t bytes = tensor_is_sparse(tensor) ? root->bytes : span_bytes(&layout, tensor->element_bytes);
    if (!(*twin = add_storage(new_handle(tensor->dtype, &layout), NULL, bytes, root->entries)))
        return XM_ERR_NO_MEMORY;
    const XMem *pool = storage_lock(root);
    bool may_share = !minds_writes || (root->locks == 0 && root->write_spans == 0);
    if (may_share)
        storage_move((*twin)->storage, (Place){root->data.buffer, root->data.start + tensor_start(tensor)});
    (*twin)->storage->steps = tensor->storage->steps;
    buffers_unlock(pool);
    *twin = tensor_if_ok(*twin, may_share ? XM_OK : XM_ERR_IN_USE);
    return XM_OK;
}

XTensor *tensor_twin(const XTensor *tensor, bool from_mirror) {
    XTensor *mirror = NULL;
    XTensor *twin = NULL;
    if (!from_mirror || tensor_view_mirror(tensor, &mirror) == XM_OK)
        (void)make_twin(mirror ? mirror : tensor, false, &twin);
    xm_release(mirror);
    return twin;
}

XStatus tensor_try_twin(const XTensor *tensor, XTensor **twin) {
    return make_twin(tensor, true, twin);
}

/* The check is under the lock, since the end of another thread's scope may be the other release. */
void xm_release(XTensor *tensor) {
    if (!tensor)
        return;
    uint8_t shard = tensor->shard;
    Storage *dead = NULL;
    shard_lock(shard);
    if (LIVE(tensor))
        handle_release(tensor, &dead);
    shard_unlock(shard);
    storages_destroy(dead);
}

/* As a released handle, it is refused wherever it is not looked for. */
XTensor *xm_none(void) {
    static XTensor none = {.released = true};
    return &none;
}

XStatus fail_released(const XTensor *tensor) {
    if (tensor == XM_NONE)
        return fail(XM_ERR_ARGUMENT, "XM_NONE stands for a tensor that cannot be left out");
    return fail(XM_ERR_ARGUMENT,
                "the tensor %s%s has been released, by xm_release or by the end of its scope",
                dtype_text(tensor->dtype).text, dims_text(tensor->rank, tensor_dims(tensor)).text);
}

void publish_released(const char *call, const XTensor *tensor) {
    (void)report_status(call, fail_released(tensor));
}

XTensor *xm_empty(XMem *pool, XDType dtype, XShape shape) {
    return pool ? DELIVER(tensor_new(pool, dtype, shape.rank, shape.dim)) : MISSING_RESULT();
}

int xm_dev_id(const XTensor *tensor) {
    return LIVE(tensor) ? tensor_device(tensor)->id : XM_NO_DEVICE;
}

XMem *xm_pool_of(const XTensor *tensor) {
    return LIVE(tensor) ? tensor_pool(tensor) : NULL;
}

XDType xm_dtype(const XTensor *tensor) {
    return LIVE(tensor) ? tensor->dtype : 0;
}

XShape xm_shape(const XTensor *tensor) {
    XShape shape = {LIVE(tensor) ? tensor->rank : -1};
    if (shape.rank > 0)
        memcpy(shape.dim, tensor_dims(tensor), (size_t)tensor->rank * sizeof(int64_t));
    return shape;
}

int64_t xm_element_count(const XTensor *tensor) {
    return LIVE(tensor) ? tensor_count(tensor) : 0;
}

XStatus xm_set_name(XTensor *tensor, const char *name) {
    if (!LIVE(tensor))
        return MISSING();
    Label *label = NULL;
    if (name && *name &&
        !(label = label_new(tensor->storage, name, tensor->dtype, tensor->rank, tensor_dims(tensor))))
        return REPORT(fail_records());
    label_replace(&tensor->storage->label, label);
    return XM_OK;
}

const char *xm_name(const XTensor *tensor) {
    return LIVE(tensor) && tensor->storage->label ? tensor->storage->label->name : "";
}

TensorText tensor_text(const XTensor *tensor) {
    TensorText text;
    (void)snprintf(text.text, sizeof text.text, "%s%s%s on %s", tensor_is_sparse(tensor) ? "sparse " : "",
                   dtype_text(tensor->dtype).text, dims_text(tensor->rank, tensor_dims(tensor)).text,
                   device_name(tensor_device(tensor)).text);
    return text;
}
