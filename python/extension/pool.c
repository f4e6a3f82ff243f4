/* The base of xmem.Pool. */
#include "extension.h"

#include <stdatomic.h>

#include "buffer/pool.h"

struct SharedPool {
    XMem *memory;
    bool owned; /* false for a device's default pool */
    XMemKind kind;
    void *placement;
    SharedPool *spill_to;
    atomic_size_t users;
};

typedef struct {
    PyObject ob_base;
    SharedPool *pool;
    PyObject *spill_to, *folder; /* or NULL */
} PoolObject;

static PyTypeObject pool_type;

XMem *shared_pool_memory(const SharedPool *pool) {
    return pool->memory;
}

bool shared_pool_is_plain(const SharedPool *pool) {
    return pool->kind == XM_PLAIN;
}

bool shared_pool_spills(const SharedPool *pool) {
    return pool->spill_to != NULL;
}

void *shared_pool_placement(const SharedPool *pool) {
    return pool->placement;
}

SharedPool *shared_pool_retain(SharedPool *pool) {
    if (pool)
        pool->users++;
    return pool;
}

void shared_pool_release(SharedPool *pool) {
    while (pool && --pool->users == 0) {
        SharedPool *below = pool->spill_to;
        if (pool->owned)
            (void)xm_pool_free(pool->memory); /* if raw blocks are left in it, it stays */
        free(pool);
        pool = below;
    }
}

int as_pool(PyObject *object, void *pool) {
    if (!PyObject_TypeCheck(object, &pool_type)) {
        PyErr_Format(PyExc_TypeError, "expected an xmem.Pool, not %s", Py_TYPE(object)->tp_name);
        return false;
    }
    *(SharedPool **)pool = ((PoolObject *)object)->pool;
    return true;
}

static XMem *memory_of(PyObject *self) {
    return ((PoolObject *)self)->pool->memory;
}

static int as_size(PyObject *object, void *size) {
    *(size_t *)size = PyLong_AsSize_t(object);
    return !PyErr_Occurred();
}

static XMem *open_memory(int dev_id, const char *folder, const XMemOptions *options) {
    return folder    ? xm_pool_on_disk(folder, options)
           : options ? xm_pool_new(dev_id, options)
                     : xm_pool(dev_id);
}

/* Without options, it stands for the device's default pool. With a folder, it lies on disk. */
static PyObject *open_pool(PyTypeObject *type, int dev_id, const char *folder, const XMemOptions *options) {
    PoolObject *self = (PoolObject *)type->tp_alloc(type, 0);
    SharedPool *pool = self ? self->pool = malloc(sizeof *pool) : NULL;
    if (pool) {
        *pool = (SharedPool){.owned = options != NULL,
                             .kind = options ? options->kind : XM_PLAIN,
                             .placement = options && options->placement ? options->placement->payload : NULL,
                             .users = 1};
        WITHOUT_GIL(pool->memory = open_memory(dev_id, folder, options));
    }
    if (pool && pool->memory)
        return (PyObject *)self;
    PyObject *failure = pool ? raise_last_error() : PyErr_NoMemory();
    Py_XDECREF(self);
    return failure;
}

PyObject *pool_with(int dev_id, const XMemOptions *options) {
    return open_pool(&pool_type, dev_id, NULL, options);
}

PyObject *spilling_pool(PyTypeObject *type, int dev_id, XMemOptions options, PyObject *spill_to) {
    SharedPool *below = NULL;
    if (!as_pool(spill_to, (void *)&below))
        return NULL;
    options.spill_to = below->memory;
    PoolObject *self = (PoolObject *)open_pool(type, dev_id, NULL, &options);
    if (self) {
        self->spill_to = Py_NewRef(spill_to);
        self->pool->spill_to = shared_pool_retain(below);
        self->pool->placement = NULL;
    }
    return (PyObject *)self;
}

static PyObject *new_pool(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    int dev_id = 0;
    int kind = 0;
    int debug = 0;
    int peer_access = 0;
    PyObject *spill_to = Py_None;
    XMemOptions options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "i|iO&O&pO&pO", &dev_id, &kind, as_size, &options.limit, as_size,
                          &options.step, &debug, as_size, &options.large_page, &peer_access, &spill_to))
        return NULL;
    options.kind = (XMemKind)kind;
    options.debug = debug;
    options.peer_access = peer_access;
    if (spill_to != Py_None)
        return spilling_pool(type, dev_id, options, spill_to);
    return open_pool(type, dev_id, NULL, PyTuple_GET_SIZE(arguments) > 1 ? &options : NULL);
}

static PyObject *new_pool_on_disk(PyObject *type, PyObject *arguments) {
    const char *folder = NULL;
    XMemOptions options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "yO&", &folder, as_size, &options.limit))
        return NULL;
    PoolObject *self = (PoolObject *)open_pool((PyTypeObject *)type, XM_CPU, folder, &options);
    if (self && !(self->folder = PyUnicode_DecodeFSDefault(folder)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void delete_pool(PyObject *self) {
    WITHOUT_GIL(shared_pool_release(((PoolObject *)self)->pool));
    Py_XDECREF(((PoolObject *)self)->spill_to);
    Py_XDECREF(((PoolObject *)self)->folder);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *trim(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_pool_trim(memory_of(self)));
    return none_or_raise(status);
}

static PyObject *check(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_pool_check(memory_of(self)));
    return none_or_raise(status);
}

static PyObject *end_pass(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_pool_step(memory_of(self)));
    return none_or_raise(status);
}

static PyObject *get_dev_id(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(xm_pool_dev_id(memory_of(self)));
}

static PyObject *get_kind(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(((PoolObject *)self)->pool->kind);
}

static PyObject *get_is_offloading(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(memory_of(self)->spill && pool_options(memory_of(self))->placement);
}

static PyObject *get_limit(PyObject *self, void *Py_UNUSED(closure)) {
    size_t limit = pool_options(memory_of(self))->limit;
    return limit > 0 ? PyLong_FromSize_t(limit) : Py_NewRef(Py_None);
}

static PyObject *get_spill_to(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *below = ((PoolObject *)self)->spill_to;
    return Py_NewRef(below ? below : Py_None);
}

static PyObject *get_folder(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *folder = ((PoolObject *)self)->folder;
    return Py_NewRef(folder ? folder : Py_None);
}

static PyObject *get_counter(PyObject *self, void *which) {
    return PyLong_FromSize_t(xm_pool_stat(memory_of(self), *(XMemStat *)which));
}

static PyMethodDef methods[] = {
    {"trim", trim, METH_NOARGS, "Waits for pending frees, and gives cached memory back to the system."},
    {"check", check, METH_NOARGS, "Raises ArgumentError if a block of this debug pool was overrun."},
    {"end_pass", end_pass, METH_NOARGS,
     "Marks the end of one pass of a loop, so that a pool that spills fetches the next one's data ahead."},
    {"_on_disk", new_pool_on_disk, METH_VARARGS | METH_CLASS},
    {NULL},
};

#define COUNTER(name, which, doc)                   \
    {                                               \
        name, get_counter, NULL, doc, &(XMemStat) { \
            which                                   \
        }                                           \
    }

static PyGetSetDef attributes[] = {
    {"_dev_id", get_dev_id},
    {"_kind", get_kind},
    {"_is_offloading", get_is_offloading},
    {"limit", get_limit, NULL, "The most bytes that it may hold, or None for all that there are."},
    {"spill_to", get_spill_to, NULL, "The pool that it spills to, or None."},
    {"folder", get_folder, NULL, "The folder of a pool on disk, or None."},
    COUNTER("live_bytes", XM_LIVE_BYTES, "The bytes that are handed out now, in whole steps."),
    COUNTER("live_blocks", XM_LIVE_BLOCKS, "The blocks that are handed out now."),
    COUNTER("reserved_bytes", XM_RESERVED_BYTES, "The bytes held from the system, live or cached."),
    COUNTER("peak_live_bytes", XM_PEAK_LIVE_BYTES, "The most that live_bytes has been."),
    COUNTER("peak_reserved_bytes", XM_PEAK_RESERVED_BYTES, "The most that reserved_bytes has been."),
    COUNTER("system_calls", XM_SYSTEM_CALLS,
            "The times that it took memory from the system or gave it back."),
    COUNTER("spilled_bytes", XM_SPILLED_BYTES, "The bytes that lie only in the pool that it spills to now."),
    COUNTER("spill_out_bytes", XM_SPILL_OUT_BYTES, "The bytes that it has copied there so far."),
    COUNTER("spill_in_bytes", XM_SPILL_IN_BYTES, "The bytes that it has brought back so far."),
    COUNTER("spill_misses", XM_SPILL_MISSES, "The times that data was needed, and not yet on its way back."),
    COUNTER("stall_nanoseconds", XM_STALL_NANOSECONDS,
            "The time that the computation has waited for copies."),
    {NULL},
};

static PyTypeObject pool_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "xmem._core.Pool",
    .tp_basicsize = sizeof(PoolObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = new_pool,
    .tp_dealloc = delete_pool,
    .tp_methods = methods,
    .tp_getset = attributes,
};

static PyObject *free_host_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    XDeviceInfo host;
    return xm_device_info(XM_CPU, &host) == XM_OK ? PyLong_FromSize_t(host.free_bytes) : raise_last_error();
}

bool add_pools(PyObject *module) {
    static PyMethodDef functions[] = {{"free_host_bytes", free_host_bytes, METH_NOARGS}, {NULL}};
    return PyModule_AddType(module, &pool_type) == 0 && PyModule_AddFunctions(module, functions) == 0;
}
