/* Making, describing and releasing handles. */
#include <string.h>

#include "base/records.h"
#include "tensor/acquire.h"
#include "tensor/element.h"
#include "tensor/quarantine.h"
#include "tensor/scope.h"
#include "tensor/spill/spill.h"

void tensor_layout(const XTensor *tensor, Layout *layout) {
    layout->rank = tensor->rank;
    layout->offset = tensor->offset;
    for (int axis = 0; axis < tensor->rank; axis++) {
        layout->dim[axis] = tensor_dims(tensor)[axis];
        layout->stride[axis] = tensor_strides(tensor)[axis];
    }
}

static void free_handle(XTensor *tensor) {
    record_give(tensor, handle_bytes(tensor->rank));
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
        .dtype = dtype, .element_bytes = (uint32_t)element_bytes, .rank = (int16_t)rank, .row_major = true};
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

/* Gives a new handle, or NULL, a storage that has no data yet. Clearing that as a whole would be slower. */
static inline XTensor *add_storage(XTensor *tensor) {
    if (!tensor)
        return NULL;
    Storage *storage = tensor->storage = record_take(sizeof *storage);
    if (!storage) {
        free_handle(tensor);
        (void)fail_records();
        return NULL;
    }
    storage->parent = NULL;
    storage->data = storage->mirror = (Place){0};
    atomic_init(&storage->mark, 0);
    storage->locks = storage->write_spans = storage->steps = 0;
    storage->write_locked = storage->may_share = storage->mirror_lent = storage->has_members = false;
    storage->writes = storage->member_writes = 0;
    atomic_init(&storage->serial, 0);
    storage->refs = 1;
    storage->element_bytes = tensor->element_bytes;
    storage->label = NULL;
    return tensor;
}

static XTensor *new_root(XDType dtype, const Layout *layout) {
    return add_storage(new_handle(dtype, layout));
}

/* For one whose storage never got any. Returns NULL. */
static XTensor *discard_root(XTensor *tensor) {
    record_give(tensor->storage, sizeof *tensor->storage);
    free_handle(tensor);
    return NULL;
}

/* Gives a new root, or NULL, its data. */
static inline XTensor *add_data(XTensor *tensor, XMem *pool, int64_t entries) {
    if (!tensor)
        return NULL;
    Storage *storage = tensor->storage;
    storage->pool = pool;
    storage->entries = entries;
    storage->bytes = stored_size(tensor_count(tensor), entries, tensor->element_bytes);
    Request request = {storage->bytes, tensor->element_bytes, stream_current(pool_device(pool))};
    if (buffer_new(pool, &request, &storage->data.buffer) != XM_OK)
        return discard_root(tensor);
    buffer_publish(storage->data.buffer);
    if (pool_traits(pool)->spill) {
        ledger_lock();
        spill_admit(storage->data.buffer);
        ledger_unlock();
    }
    return tensor;
}

static XTensor *new_in_pool(XMem *pool, XDType dtype, int rank, const int64_t *dims, int64_t entries) {
    bool dense = entries == STORAGE_DENSE;
    if (dtype_check(dtype) != XM_OK || dims_check(rank, dims, dense ? xm_dtype_size(dtype) : 1) != XM_OK)
        return NULL;
    Layout layout;
    layout_row_major(&layout, rank, dims);
    return add_data(new_root(dtype, &layout), pool, entries);
}

XTensor *tensor_new_like(XMem *pool, const XTensor *model) {
    XTensor *handle = new_handle_of(model->dtype, model->element_bytes, model->rank, tensor_dims(model),
                                    tensor_strides(model));
    return add_data(add_storage(handle), pool, STORAGE_DENSE);
}

XTensor *tensor_borrow(const Device *device, XDType dtype, const Layout *layout, void *memory, Loan loan) {
    XTensor *tensor = new_root(dtype, layout);
    if (!tensor)
        return NULL;
    Storage *storage = tensor->storage;
    storage->entries = STORAGE_DENSE;
    storage->bytes = (size_t)strides_span(layout->rank, layout->dim, layout->stride) * tensor->element_bytes;
    Stamp written = stream_now(stream_current(device));
    if (buffer_borrow(device, memory, storage->bytes, written, loan, &storage->data.buffer) != XM_OK)
        return discard_root(tensor);
    storage->pool = storage->data.buffer->pool;
    storage->may_share = loan.read_only;
    return tensor;
}

XTensor *tensor_new(XMem *pool, XDType dtype, int rank, const int64_t *dims) {
    return new_in_pool(pool, dtype, rank, dims, STORAGE_DENSE);
}

XTensor *tensor_new_sparse(XMem *pool, XDType dtype, int rank, const int64_t *dims, int64_t entries) {
    return new_in_pool(pool, dtype, rank, dims, entries);
}

XTensor *tensor_scratch(XMem *pool, XDType dtype, int rank, const int64_t *dims) {
    XTensor *tensor = tensor_new(pool, dtype, rank, dims);
    XMem *other = tensor || pool_traits(pool)->spill ? NULL : pool_default(pool_device(pool));
    return other && other != pool ? tensor_new(other, dtype, rank, dims) : tensor;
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

static XTensor *new_view(Storage *storage, XDType dtype, const Layout *layout) {
    XTensor *tensor = new_handle(dtype, layout);
    if (tensor) {
        tensor->storage = storage;
        ledger_lock();
        storage->refs++;
        ledger_unlock();
    }
    return tensor;
}

XTensor *tensor_view(const XTensor *source, const Layout *layout) {
    return new_view(source->storage, source->dtype, layout);
}

XTensor *tensor_whole(const XTensor *tensor) {
    Storage *root = storage_root(tensor->storage);
    int64_t count =
        tensor_is_sparse(tensor) ? tensor_count(tensor) : (int64_t)(root->bytes / tensor->element_bytes);
    Layout flat;
    layout_row_major(&flat, 1, &count);
    return new_view(root, tensor->dtype, &flat);
}

/* It has no data until share_data. */
static XTensor *new_twin(const XTensor *tensor) {
    Layout layout;
    tensor_layout(tensor, &layout);
    layout.offset = 0;
    XTensor *twin = new_root(tensor->dtype, &layout);
    if (!twin)
        return NULL;
    Storage *root = storage_root(tensor->storage);
    Storage *storage = twin->storage;
    storage->entries = root->entries;
    storage->bytes = tensor_is_sparse(tensor) ? root->bytes
                                              : (size_t)strides_span(layout.rank, layout.dim, layout.stride) *
                                                    tensor->element_bytes;
    return twin;
}

static void share_data(XTensor *twin, const XTensor *tensor, Place place) {
    place.start += tensor_start(tensor);
    storage_move(twin->storage, place);
    twin->storage->steps = tensor->storage->steps;
    twin->storage->may_share = storage_root(tensor->storage)->may_share = true;
}

XTensor *tensor_twin(const XTensor *tensor, bool from_mirror) {
    XTensor *twin = new_twin(tensor);
    if (!twin)
        return NULL;
    const Storage *root = storage_root(tensor->storage);
    ledger_lock();
    share_data(twin, tensor, from_mirror && root->mirror.buffer ? root->mirror : root->data);
    ledger_unlock();
    return twin;
}

XStatus tensor_try_twin(const XTensor *tensor, XTensor **twin) {
    if (!(*twin = new_twin(tensor)))
        return XM_ERR_NO_MEMORY;
    const Storage *root = storage_root(tensor->storage);
    ledger_lock();
    bool may_share = root->locks == 0 && root->write_spans == 0;
    if (may_share)
        share_data(*twin, tensor, root->data);
    ledger_unlock();
    if (!may_share)
        *twin = discard_root(*twin);
    return XM_OK;
}

void tensor_drop(XTensor *tensor) {
    scope_forget(tensor);
    tensor->released = true;
    if (tensor->locks > 0)
        return;
    Storage *storage = tensor->storage;
    if (tensor->is_users)
        quarantine_admit(tensor);
    else
        free_handle(tensor);
    storage_unref(storage);
}

/* The check is under the lock, since the end of another thread's scope may be the other release. */
void xm_release(XTensor *tensor) {
    if (!tensor)
        return;
    ledger_lock();
    if (LIVE(tensor))
        tensor_drop(tensor);
    ledger_unlock();
}

XStatus fail_released(const XTensor *tensor) {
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

XTensor *xm_zeros(XMem *pool, XDType dtype, XShape shape) {
    return pool ? DELIVER(tensor_zeros(pool, dtype, shape.rank, shape.dim)) : MISSING_RESULT();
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

TensorText tensor_text(const XTensor *tensor) {
    TensorText text;
    (void)snprintf(text.text, sizeof text.text, "%s%s%s on %s", tensor_is_sparse(tensor) ? "sparse " : "",
                   dtype_text(tensor->dtype).text, dims_text(tensor->rank, tensor_dims(tensor)).text,
                   device_name(tensor_device(tensor)).text);
    return text;
}
