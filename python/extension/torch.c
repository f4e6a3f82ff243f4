/* The library's side of the bridge to PyTorch: copying bytes, and leasing a pool's to PyTorch's storages. */
#include "array.h"
#include "stream.h"

static bool finish(TorchStream stream) {
    return stream_finish(lasting(stream)) == XM_OK;
}

static bool ran_out_of_memory(void) {
    return xm_last_status() == XM_ERR_NO_MEMORY;
}

/* ---- leases ---- */

/* A tensor can die in the middle of other work, so the thread gets its own stream back. */
static void on_stream(TorchStream stream, void (*step)(XTensor *tensor), XTensor *tensor) {
    XStream *own = stream_interrupt(lasting(stream));
    step(tensor);
    stream_resume(own);
}

/* A lock for reading keeps the data in place, and orders its reuse, as well as one for writing does. */
static void *lock(XTensor *tensor) {
    int64_t strides[XM_MAX_RANK];
    return xm_lock_strided(tensor, XM_READ, strides);
}

static void touch(XTensor *tensor) {
    if (lock(tensor))
        (void)xm_unlock(tensor);
}

static void let_go(XTensor *tensor) {
    (void)xm_unlock(tensor);
    xm_release(tensor);
}

static void used_on(const Lease *lease, TorchStream stream) {
    if (stream.dev_id == lease->stream.dev_id)
        on_stream(stream, touch, lease->tensor);
    else
        (void)finish(stream);
}

static void end_lease(const Lease *lease) {
    on_stream(lease->stream, let_go, lease->tensor);
    shared_pool_release(lease->pool);
}

static bool take(PyObject *object, TorchStream stream, Lease *lease, Axes *axes) {
    Array *array = (Array *)object;
    Array *owner = array->whole ? array->whole : array;
    char *data = stream_enter(lasting(stream)) == XM_OK ? lock(owner->tensor) : NULL;
    stream_leave(lasting(stream));
    if (!data)
        return raise_last_error();
    *lease = (Lease){data + array->offset, owner->tensor, owner->pool, stream};
    *axes = (Axes){array_rank(array), array->axes, array->axes + array_rank(array)};
    owner->tensor = NULL;
    owner->pool = NULL;
    return true;
}

/* ---- copying ---- */

static XTensor *wrap_bytes(int dev_id, const void *data, size_t bytes) {
    return xm_wrap(dev_id, XM_U8, XM_SHAPE((int64_t)bytes), NULL, (void *)data, NULL, NULL);
}

static bool queue_copies(const Batch *batch) {
    XTensor **sources = batch->handles;
    XTensor **destinations = sources + batch->count;
    for (size_t i = 0; i < batch->count; i++) {
        const Copy *copy = &batch->copies[i];
        sources[i] = wrap_bytes(copy->from_dev_id, copy->from, copy->bytes);
        destinations[i] = batch->pool ? NULL : wrap_bytes(batch->dev_id, copy->to.data, copy->bytes);
    }
    XStatus status = batch->pool ? xm_flush(sources, batch->count, shared_pool_memory(batch->pool))
                                 : xm_copy_many(destinations, sources, batch->count);
    return status == XM_OK;
}

/* Takes the flushed tensors over, all or none. */
static bool lease_all(const Batch *batch, XTensor **tensors) {
    TorchStream home = batch->dev_id == XM_CPU ? (TorchStream){XM_CPU} : batch->stream;
    for (size_t i = 0; i < batch->count; i++) {
        void *data = xm_lock(tensors[i], XM_READ);
        if (!data) {
            while (i > 0)
                end_lease(&batch->copies[--i].to);
            return false;
        }
        batch->copies[i].to = (Lease){data, tensors[i], shared_pool_retain(batch->pool), home};
        tensors[i] = NULL;
    }
    return true;
}

static void release_handles(const Batch *batch) {
    for (size_t i = 0; i < 2 * batch->count; i++)
        xm_release(batch->handles[i]);
}

static const size_t SLICE = 1000;

/* Makes a long list's first copies, and leaves the rest in the batch. The handles of one slice fit in the
 * cache, and in the records that a thread keeps; for all at once, malloc would take longer than small copies
 * do. */
static bool copy_slices(Batch *batch) {
    for (; !batch->pool && batch->count >= 2 * SLICE; batch->copies += SLICE, batch->count -= SLICE) {
        Batch slice = *batch;
        slice.count = SLICE;
        bool queued = queue_copies(&slice);
        release_handles(&slice);
        memset((void *)slice.handles, 0, 2 * SLICE * sizeof(XTensor *));
        if (!queued)
            return false;
    }
    return true;
}

static bool send_batch(Batch *batch) {
    bool sent = stream_enter(lasting(batch->stream)) == XM_OK && copy_slices(batch) && queue_copies(batch) &&
                (!batch->pool || lease_all(batch, batch->handles));
    if (!sent)
        release_handles(batch);
    stream_leave(lasting(batch->stream));
    return sent;
}

/* Releasing a wrapped destination waits for its copy, so the sources go first. */
static bool await_batch(const Batch *batch) {
    release_handles(batch);
    return finish(batch->stream);
}

/* ---- pools that PyTorch places ---- */

static void *place(void *placement, const XRequest *request) {
    return ((Placement *)placement)->allocate(placement, request->bytes);
}

static void unplace(void *placement, void *block, size_t Py_UNUSED(bytes), XStream *Py_UNUSED(stream)) {
    ((Placement *)placement)->free(placement, block);
}

static void shut_down(void *placement) {
    ((Placement *)placement)->shutdown(placement);
}

XAllocator allocator_over(Placement *placement) {
    return *XM_ALLOCATOR(.payload = placement, .shutdown = shut_down, .allocate = place, .free = unplace);
}

static PyObject *new_pool(int gpu, Placement *placement) {
    XAllocator allocator = allocator_over(placement);
    return pool_with(gpu, XM_POOL_OPTIONS(.placement = &allocator));
}

static Placement *placement_of(const SharedPool *pool) {
    return shared_pool_placement(pool);
}

bool add_torch(PyObject *module) {
    static Core table = {
        .raise_last_error = raise_last_error,
        .refuse = refuse,
        .as_pool = as_pool,
        .new_pool = new_pool,
        .take = take,
        .last_error = xm_last_error,
        .ran_out_of_memory = ran_out_of_memory,
        .is_pageable = shared_pool_is_plain,
        .placement_of = placement_of,
        .finish = finish,
        .send = send_batch,
        .await = await_batch,
        .used_on = used_on,
        .end_lease = end_lease,
    };
    return add_capsule(module, CORE_CAPSULE, &table);
}
