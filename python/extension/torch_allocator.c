/* The pools behind PyTorch's GPU allocator. They are never freed, so tensors may die at any stage of the
 * process's exit. */
#include "stream.h"

enum { MOST_GPUS = 128 }; /* PyTorch counts them in a signed byte */

static XMem *pools[MOST_GPUS];

static bool serves(int gpu) {
    return gpu >= 0 && pools[gpu] != NULL;
}

static void *allocate(size_t bytes, TorchStream stream) {
    return xm_alloc_on(pools[stream.dev_id], bytes, record_of(stream));
}

/* This fails only in a forked child, whose copy of the pool is of no use. */
static void free_block(void *block, TorchStream stream) {
    (void)xm_free_on(pools[stream.dev_id], block, record_of(stream));
}

static bool used_on(void *block, int gpu, TorchStream stream) {
    return xm_used_on(pools[gpu], block, record_of(stream)) == XM_OK;
}

static bool sync_gpu(int gpu) {
    return xm_sync(gpu) == XM_OK;
}

static size_t live_bytes(int gpu) {
    return serves(gpu) ? xm_pool_stat(pools[gpu], XM_LIVE_BYTES) : 0;
}

static size_t reserved_bytes(int gpu) {
    return serves(gpu) ? xm_pool_stat(pools[gpu], XM_RESERVED_BYTES) : 0;
}

static bool trim(int gpu) {
    return reserved_bytes(gpu) == 0 || xm_pool_trim(pools[gpu]) == XM_OK;
}

static size_t capacity(int gpu) {
    XDeviceInfo info;
    return xm_device_info(gpu, &info) == XM_OK ? info.total_bytes : 0;
}

/* It may promise too much under a limit, as PyTorch's own does: the caller then asks for less. */
static size_t largest_block(int gpu) {
    XDeviceInfo info;
    size_t reserved = reserved_bytes(gpu);
    size_t live = live_bytes(gpu);
    size_t cached = Py_MAX(reserved, live) - live;
    return xm_device_info(gpu, &info) == XM_OK ? info.free_bytes + cached : cached;
}

static PyObject *serve_torch(PyObject *Py_UNUSED(module), PyObject *object) {
    SharedPool *pool = NULL;
    if (!as_pool(object, (void *)&pool))
        return NULL;
    int gpu = xm_pool_dev_id(shared_pool_memory(pool));
    if (gpu < 0 || gpu >= MOST_GPUS || serves(gpu))
        return PyErr_Format(PyExc_ValueError, "%R is on no GPU that PyTorch still needs a pool for", object);
    pools[gpu] = shared_pool_memory(shared_pool_retain(pool));
    Py_RETURN_NONE;
}

bool add_torch_allocator(PyObject *module) {
    static CoreAllocator table = {allocate, free_block, used_on,        sync_gpu, serves,
                                  trim,     live_bytes, reserved_bytes, capacity, largest_block};
    static PyMethodDef functions[] = {
        {"serve_torch", serve_torch, METH_O, "Makes a pool PyTorch's on its GPU, for good."}, {NULL}};
    return PyModule_AddFunctions(module, functions) == 0 && add_capsule(module, ALLOCATOR_CAPSULE, &table);
}
