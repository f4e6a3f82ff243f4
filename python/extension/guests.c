/* The library's side of offloading. */
#include "stream.h" /* first, for Python's header */

#include "array.h"
#include "guests.h"
#include "heap.h"
#include "tensor/away.h"
#include "tensor/guest.h"

struct Guest {
    Watcher watcher;
    XTensor *tensor;
    Moved *moved;
    void *owner;
};

struct Acquired {
    TorchStream stream;
    size_t count;
    Use uses[];
};

/* Makes it the thread's current stream. Calls that cannot fail go on regardless, on the default one. */
static XStatus enter(TorchStream stream) {
    return stream_enter(lasting(stream)) == XM_OK ? XM_OK : fail(xm_last_status(), "%s", xm_last_error());
}

static bool leave(TorchStream stream, XStatus status) {
    (void)report_status("offload", status);
    stream_leave(lasting(stream));
    return status == XM_OK;
}

static XStream *current_on(TorchStream stream) {
    return stream.dev_id == XM_CPU ? stream_current(device_host()) : xm_stream_current(stream.dev_id);
}

/* ---- pools ---- */

static void unplace_on_host(void *placement, void *block, size_t bytes, XStream *Py_UNUSED(stream)) {
    ((Placement *)placement)->free(placement, block);
    heap_note_freed(bytes);
}

/* On the host, spilling saves memory only if it ends on a disk. */
static PyObject *new_pool(PyTypeObject *type, int dev_id, size_t limit, PyObject *spill_to,
                          Placement *placement) {
    XAllocator allocator = allocator_over(placement);
    SharedPool *below = NULL;
    if (!as_pool(spill_to, (void *)&below))
        return NULL;
    if (dev_id == XM_CPU && pool_last_tier(shared_pool_memory(below))->traits.on_disk)
        allocator.free = unplace_on_host;
    return spilling_pool(type, dev_id,
                         *XM_POOL_OPTIONS(.limit = limit, .step = GUEST_STEP, .placement = &allocator),
                         spill_to);
}

static size_t live_bytes(const SharedPool *pool) {
    return xm_pool_stat(shared_pool_memory(pool), XM_LIVE_BYTES);
}

/* It may come within another of these calls, as PyTorch runs out of memory for a block. */
static size_t set_limit(SharedPool *pool, size_t limit, TorchStream stream) {
    XStream *own = stream_interrupt(lasting(stream));
    limit = guests_set_limit(shared_pool_memory(pool), limit);
    stream_resume(own);
    return limit;
}

static bool end_pass(SharedPool *pool, TorchStream stream) {
    (void)enter(stream);
    XStatus status = xm_pool_step(shared_pool_memory(pool));
    (void)leave(stream, XM_OK);
    return status == XM_OK;
}

static void *allocate(SharedPool *pool, size_t bytes, TorchStream stream) {
    XMem *memory = shared_pool_memory(pool);
    return stream.dev_id == XM_CPU ? xm_alloc(memory, bytes) : xm_alloc_on(memory, bytes, record_of(stream));
}

static void free_block(SharedPool *pool, void *block, TorchStream stream) {
    XMem *memory = shared_pool_memory(pool);
    (void)(stream.dev_id == XM_CPU ? xm_free(memory, block) : xm_free_on(memory, block, record_of(stream)));
}

/* ---- guests ---- */

static void tell_owner(Watcher *watcher, char *address, bool is_away) {
    const Guest *guest = (Guest *)watcher;
    guest->moved(guest->owner, address, is_away);
}

/* With the values of `source`, or if that is NULL, of the placement's block. */
static Guest *new_guest(SharedPool *pool, size_t bytes, const XTensor *source, TorchStream stream,
                        Guest model) {
    Guest *guest = malloc(sizeof *guest);
    XStatus status = guest ? enter(stream) : fail_records();
    if (status == XM_OK) {
        XMem *memory = shared_pool_memory(pool);
        *guest = model;
        guest->tensor = source ? guest_adopt(memory, source, &guest->watcher)
                               : guest_admit(memory, bytes, &guest->watcher);
        status = guest->tensor ? XM_OK : noted_cause()->status;
    }
    if (leave(stream, status))
        return guest;
    free(guest);
    return NULL;
}

static Guest *admit(SharedPool *pool, size_t bytes, TorchStream stream, Moved *moved, void *owner) {
    return new_guest(pool, bytes, NULL, stream, (Guest){{tell_owner}, NULL, moved, owner});
}

static Guest *adopt(SharedPool *pool, const XTensor *source, TorchStream stream, Moved *moved, void *owner) {
    return new_guest(pool, 0, source, stream, (Guest){{tell_owner}, NULL, moved, owner});
}

static const XTensor *tensor_of_array(PyObject *object, size_t *bytes) {
    const XTensor *tensor = Py_IS_TYPE(object, &array_type) ? ((Array *)object)->tensor : NULL;
    if (!tensor || !tensor->row_major || (*bytes = tensor_bytes(tensor)) == 0)
        return (XTensor *)refuse("only a whole, row-major array with elements can be adopted");
    return tensor;
}

static void end(Guest *guest, TorchStream stream) {
    (void)enter(stream);
    if (guest->tensor)
        guest_end(guest->tensor);
    free(guest);
    (void)leave(stream, XM_OK);
}

static Acquired *acquire(const GuestUse *uses, size_t count, TorchStream stream, size_t work) {
    Acquired *acquired = malloc(sizeof *acquired + count * sizeof(Use));
    XStatus status = acquired ? enter(stream) : fail_records();
    if (status == XM_OK) {
        *acquired = (Acquired){stream, count};
        for (size_t i = 0; i < count; i++)
            acquired->uses[i] = (Use){uses[i].guest->tensor, uses[i].writes ? XM_READ_WRITE : XM_READ};
        status = guests_acquire(acquired->uses, count, current_on(stream), work);
    }
    if (leave(stream, status))
        return acquired;
    free(acquired);
    return NULL;
}

/* Those that leave end while they are held, so that no copy of them starts any more. */
static void release(Acquired *acquired, const GuestUse *uses) {
    (void)enter(acquired->stream);
    size_t staying = 0;
    for (size_t i = 0; i < acquired->count; i++) {
        Guest *guest = uses[i].guest;
        if (uses[i].leaves && guest->tensor)
            guest_end(guest->tensor);
        if (uses[i].leaves) {
            guest->tensor = NULL;
            uses_cancel(&acquired->uses[i], 1);
        } else {
            acquired->uses[staying++] = acquired->uses[i];
        }
    }
    uses_release(acquired->uses, staying, current_on(acquired->stream));
    (void)leave(acquired->stream, XM_OK);
    free(acquired);
}

static bool read_guest(const Guest *guest, void *into, TorchStream stream) {
    XStatus status = enter(stream);
    return leave(stream, status == XM_OK ? guest_read(guest->tensor, into) : status);
}

static bool send_home(Guest *guest, TorchStream stream) {
    XStatus status = enter(stream);
    return leave(stream, status == XM_OK ? guest_send_home(guest->tensor) : status);
}

static void recall(Guest *guest, TorchStream stream) {
    (void)enter(stream);
    guest_recall(guest->tensor);
    (void)leave(stream, XM_OK);
}

static PyObject *array_of_guest(const Guest *guest, SharedPool *pool) {
    XTensor *whole = report_result("offload", tensor_whole(guest->tensor));
    return whole ? (PyObject *)array_of(whole, pool) : raise_last_error();
}

static PyObject *trim_heap(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    WITHOUT_GIL(heap_trim());
    Py_RETURN_NONE;
}

bool add_guests(PyObject *module) {
    static PyMethodDef functions[] = {{"trim_heap", trim_heap, METH_NOARGS}, {NULL}};
    static CoreGuests table = {
        .new_pool = new_pool,
        .retain = shared_pool_retain,
        .let_go = shared_pool_release,
        .live_bytes = live_bytes,
        .set_limit = set_limit,
        .end_pass = end_pass,
        .admit = admit,
        .adopt = adopt,
        .tensor_of_array = tensor_of_array,
        .end = end,
        .acquire = acquire,
        .release = release,
        .read = read_guest,
        .send_home = send_home,
        .recall = recall,
        .array_of = array_of_guest,
        .allocate = allocate,
        .free = free_block,
    };
    return PyModule_AddFunctions(module, functions) == 0 && add_capsule(module, GUESTS_CAPSULE, &table);
}
