/* The functions that PyTorch's pluggable allocator calls, from any thread and without the GIL.
 *
 * This is C++ because PyTorch takes NULL for memory: a request can fail only by an exception. The pools are
 * never freed and nothing here has a destructor, so tensors may die at any stage of the process's exit. */
#include "extension.h"

#include <algorithm>
#include <stdexcept>

#include "allocator_torch.h"

extern "C" {
void *xmem_torch_allocate(size_t bytes, int device, void *cuda_stream);
void xmem_torch_free(void *block, size_t bytes, int device, void *cuda_stream);
void xmem_torch_record_stream(void *block, void *cuda_stream);
void xmem_torch_empty_cache();
}

namespace {

constexpr int MOST_GPUS = 128; /* PyTorch counts them in a signed byte */

XMem *pools[MOST_GPUS];

/* Libraries that retry with a smaller batch look for PyTorch's own first words. */
[[noreturn]] void throw_last_error() {
    if (xm_last_status() == XM_ERR_NO_MEMORY)
        torch_throw_out_of_memory(std::string("CUDA out of memory. ") + xm_last_error());
    throw std::runtime_error(xm_last_error());
}

/* It may promise too much under a limit, as PyTorch's own does: the caller then asks for less. */
void find_largest_block(void * /* allocator */, int8_t device, size_t *largest) {
    XDeviceInfo info = {};
    if (xm_device_info(device, &info) != XM_OK)
        throw_last_error();
    size_t live = xm_pool_stat(pools[device], XM_LIVE_BYTES);
    *largest = info.free_bytes + std::max(xm_pool_stat(pools[device], XM_RESERVED_BYTES), live) - live;
}

/* record_stream names the GPU of neither the block nor the stream. This is for any but a default stream. */
int device_of(void *cuda_stream) {
    static const char *const driver = "libcuda.so.1";
    static auto *const context_of = loaded_symbol<int(void *, void **)>(driver, "cuStreamGetCtx");
    static auto *const push = loaded_symbol<int(void *)>(driver, "cuCtxPushCurrent_v2");
    static auto *const get_device = loaded_symbol<int(int *)>(driver, "cuCtxGetDevice");
    static auto *const pop = loaded_symbol<int(void **)>(driver, "cuCtxPopCurrent_v2");
    void *context = nullptr;
    int device = XM_NO_DEVICE;
    if (!context_of || context_of(cuda_stream, &context) != 0 || push(context) != 0)
        throw std::runtime_error("xmem: record_stream was given a stream that CUDA does not know");
    get_device(&device);
    pop(&context);
    return device;
}

/* Memory that no pool knows has come from elsewhere, by DLPack for one, and PyTorch passes over that too. */
void record_use(void *block, int device, void *cuda_stream) {
    XStream *stream = xm_stream_wrap_lasting(device, cuda_stream);
    if (!stream)
        throw_last_error();
    for (XMem *pool : pools) {
        XStatus status = pool ? xm_used_on(pool, block, stream) : XM_ERR_ARGUMENT;
        if (status == XM_OK)
            return;
        if (status != XM_ERR_ARGUMENT)
            throw_last_error();
    }
}

PyObject *serve_torch(PyObject *Py_UNUSED(module), PyObject *object) {
    SharedPool *pool = nullptr;
    if (!as_pool(object, static_cast<void *>(&pool)))
        return nullptr;
    int device = xm_pool_dev_id(shared_pool_memory(pool));
    if (device < 0 || device >= MOST_GPUS || pools[device])
        return PyErr_Format(PyExc_ValueError, "%R is on no GPU that PyTorch still needs a pool for", object);
    pools[device] = shared_pool_memory(shared_pool_retain(pool));
    torch_answer_cache_info(find_largest_block);
    Py_RETURN_NONE;
}

PyMethodDef functions[] = {
    {"serve_torch", serve_torch, METH_O, "Makes a pool PyTorch's on its GPU, for good."},
    {},
};

} // namespace

bool add_torch_allocator(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}

void *xmem_torch_allocate(size_t bytes, int device, void *cuda_stream) {
    if (bytes == 0)
        return nullptr;
    if (!pools[device])
        throw std::runtime_error("xmem has no pool for PyTorch on cuda:" + std::to_string(device) +
                                 ", since use_in_torch was given another device");
    XStream *stream = xm_stream_wrap_lasting(device, cuda_stream);
    void *block = stream ? xm_alloc_on(pools[device], bytes, stream) : nullptr;
    if (!block)
        throw_last_error();
    return block;
}

/* The stream is the allocation's. This fails only in a forked child, whose copy of the pool is of no use. */
void xmem_torch_free(void *block, size_t /* bytes */, int device, void *cuda_stream) {
    XStream *stream = block ? xm_stream_wrap_lasting(device, cuda_stream) : nullptr;
    if (stream)
        (void)xm_free_on(pools[device], block, stream);
}

/* All GPUs' default streams have one handle, so it stands for each of those that are in use. */
void xmem_torch_record_stream(void *block, void *cuda_stream) {
    if (block && cuda_stream)
        record_use(block, device_of(cuda_stream), cuda_stream);
    else if (block)
        for (XMem *pool : pools)
            if (pool && xm_pool_stat(pool, XM_PEAK_LIVE_BYTES) > 0)
                record_use(block, xm_pool_dev_id(pool), nullptr);
}

void xmem_torch_empty_cache() {
    for (XMem *pool : pools)
        if (pool && xm_pool_stat(pool, XM_RESERVED_BYTES) > 0 && xm_pool_trim(pool) != XM_OK)
            throw_last_error();
}
