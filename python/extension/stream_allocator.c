/* A stream allocator gives a pool's raw blocks to work on one stream. CuPy's allocator is built on it. */
#include "extension.h"

typedef struct {
    PyObject ob_base;
    SharedPool *pool;
    XStream *stream; /* NULL until it is wrapped */
    bool wrapped;
    PyObject
        *owner; /* of the cudaStream_t. The collector is not told of it, so it cannot be finalized first */
} StreamAllocator;

static void delete_allocator(PyObject *self) {
    StreamAllocator *allocator = (StreamAllocator *)self;
    if (allocator->stream && allocator->wrapped)
        (void)xm_stream_free(allocator->stream);
    WITHOUT_GIL(shared_pool_release(allocator->pool));
    Py_XDECREF(allocator->owner);
    Py_TYPE(self)->tp_free(self);
}

static int as_address(PyObject *object, void *address) {
    *(void **)address = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

static PyObject *new_allocator(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    SharedPool *pool = NULL;
    void *handle = NULL;
    PyObject *owner = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O", as_pool, &pool, as_address, &handle, &owner))
        return NULL;
    StreamAllocator *allocator = (StreamAllocator *)type->tp_alloc(type, 0);
    if (!allocator)
        return NULL;
    int dev_id = xm_pool_dev_id(shared_pool_memory(pool));
    allocator->pool = shared_pool_retain(pool);
    allocator->owner = Py_NewRef(owner);
    allocator->wrapped = handle != NULL;
    allocator->stream = handle ? xm_stream_wrap(dev_id, handle) : xm_stream_default(dev_id);
    if (allocator->stream)
        return &allocator->ob_base;
    raise_last_error();
    Py_DECREF(allocator);
    return NULL;
}

static PyObject *take(PyObject *self, PyObject *size) {
    const StreamAllocator *allocator = (StreamAllocator *)self;
    size_t bytes = PyLong_AsSize_t(size);
    if (PyErr_Occurred())
        return NULL;
    void *block = NULL;
    WITHOUT_GIL(block = xm_alloc_on(shared_pool_memory(allocator->pool), bytes, allocator->stream));
    return block ? PyLong_FromVoidPtr(block) : raise_last_error();
}

static PyObject *give(PyObject *self, PyObject *address) {
    const StreamAllocator *allocator = (StreamAllocator *)self;
    void *block = NULL;
    if (!as_address(address, (void *)&block))
        return NULL;
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_free_on(shared_pool_memory(allocator->pool), block, allocator->stream));
    return none_or_raise(status);
}

static PyMethodDef methods[] = {
    {"take", take, METH_O, "The address of a new block of this many bytes."},
    {"give", give, METH_O, "Frees the block at this address, behind the stream's work."},
    {NULL},
};

static PyTypeObject allocator_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "xmem._core.StreamAllocator",
    .tp_basicsize = sizeof(StreamAllocator),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = new_allocator,
    .tp_dealloc = delete_allocator,
    .tp_methods = methods,
};

bool add_stream_allocator(PyObject *module) {
    return PyModule_AddType(module, &allocator_type) == 0;
}
