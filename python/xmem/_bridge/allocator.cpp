/* What takes the place of PyTorch's GPU allocator. Unlike the rest of the bridge, this needs CUDA's headers.
 */
#include "pool_allocator.h"
#if TORCH_IS_AT_LEAST(11)
#include "graph_allocator.h"
#endif

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

namespace {

/* It stays for good. Operators look in the first place, and torch.accelerator in the second. */
void make_current(CUDAAllocator *allocator) {
    c10::cuda::CUDACachingAllocator::allocator.store(allocator);
    c10::SetAllocator(c10::kCUDA, allocator);
}

/* Without the native allocator behind it, there are no private pools: what concerns them is refused, as for
 * any pluggable allocator. */
CUDAAllocator *new_pool_allocator([[maybe_unused]] CUDAAllocator *current) {
#if TORCH_IS_AT_LEAST(11)
    if (current->name() == "native")
        return new GraphAllocator(current);
#endif
    return new PoolAllocator(new torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator({}, {}));
}

PyObject *install(PyObject * /* module */, PyObject * /* arguments */) try {
    CUDAAllocator *current = c10::cuda::CUDACachingAllocator::get();
    TORCH_CHECK(!current->initialized(), "PyTorch has settled on its allocator");
    /* Settings are read at their first use, which fails if they name a back end that is not current. */
    (void)c10::cuda::CUDACachingAllocator::CUDAAllocatorConfig::release_lock_on_cudamalloc();
    make_current(new_pool_allocator(current));
    Py_RETURN_NONE;
} catch (const c10::Error &error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what_without_backtrace());
}

using GiveWay = bool (*)(int gpu, size_t bytes);

std::atomic<GiveWay> give_way;

/* Tries a request that has failed again, for as long as others give way. */
class RetryingAllocator : public Forwarder {
  public:
    using Forwarder::Forwarder;

    c10::DataPtr allocate(size_t bytes) override {
        return retry(bytes, [&] { return inner->allocate(bytes); });
    }

    void *raw_alloc(size_t bytes) override {
        return retry(bytes, [&] { return inner->raw_alloc(bytes); });
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
        return retry(bytes, [&] { return inner->raw_alloc_with_stream(bytes, stream); });
    }

  private:
    template <typename Request> static std::invoke_result_t<Request> retry(size_t bytes, Request request) {
        for (;;)
            try {
                return request();
            } catch (const c10::OutOfMemoryError &) {
                if (!ask(bytes))
                    throw;
            }
    }

    static bool ask(size_t bytes) {
        static thread_local bool is_asking;
        if (std::exchange(is_asking, true))
            return false;
        const auto done = c10::make_scope_exit([] { is_asking = false; });
        return give_way.load()(c10::cuda::current_device(), bytes);
    }
};

PyObject *ask_before_failing(PyObject * /* module */, PyObject *capsule) {
    void *function = PyCapsule_GetPointer(capsule, "xmem.give_way");
    if (!function)
        return nullptr;
    give_way = reinterpret_cast<GiveWay>(function);
    CUDAAllocator *current = c10::cuda::CUDACachingAllocator::get();
    if (!dynamic_cast<RetryingAllocator *>(current))
        make_current(new RetryingAllocator(current));
    Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"install", install, METH_NOARGS, nullptr},
                           {"ask_before_failing", ask_before_failing, METH_O, nullptr},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "xmem._bridge.allocator", nullptr, -1, functions};

} // namespace

PyMODINIT_FUNC PyInit_allocator() {
    core = static_cast<const Core *>(PyCapsule_Import(CORE_CAPSULE, 0));
    pools = core ? static_cast<const CoreAllocator *>(PyCapsule_Import(ALLOCATOR_CAPSULE, 0)) : nullptr;
    return pools ? PyModule_Create(&definition) : nullptr;
}
