/* xmem's pools as PyTorch's GPU allocator. Unlike the rest of the bridge, this needs CUDA's headers. */
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <array>
#include <limits>

#include "core.h"

namespace {

using torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator;

const Core *core;
const CoreAllocator *pools;

/* Libraries that retry with a smaller batch look for PyTorch's own first words. */
void check(bool succeeded) {
    TORCH_CHECK_WITH(OutOfMemoryError, succeeded || !core->ran_out_of_memory(), "CUDA out of memory. ",
                     core->last_error());
    TORCH_CHECK(succeeded, core->last_error());
}

class PoolAllocator : public CUDAPluggableAllocator {
    using Stats = decltype(std::declval<CUDAPluggableAllocator>().getDeviceStats(0));

  public:
    PoolAllocator()
        : CUDAPluggableAllocator(
              [this](size_t bytes, int gpu, cudaStream_t stream) {
                  return take(bytes, {gpu, stream});
              },
              give) {
        set_reset_fn([] { check(pools->trim()); });
        set_memory_fraction_fn([](double /* fraction */, int /* gpu */) {
            TORCH_CHECK(false, "xmem's allocator takes no memory fraction: give use_in_torch a limit");
        });
    }

    void recordStream(const c10::DataPtr &memory, c10::cuda::CUDAStream stream) override {
        if (memory && memory.device().is_cuda())
            check(pools->used_on(memory.get(), memory.device().index(),
                                 {stream.device_index(), stream.stream()}));
    }

    /* PyTorch asks this under torch.backends.cudnn.benchmark. */
    void cacheInfo(c10::DeviceIndex gpu, size_t *largest) override {
        *largest = pools->largest_block(gpu);
    }

    Stats getDeviceStats(c10::DeviceIndex gpu) override {
        const auto report = [](auto &stat, size_t current, size_t peak) {
            stat.front().current = static_cast<int64_t>(current); /* the sum over all sizes of block */
            stat.front().peak = static_cast<int64_t>(peak);
        };
        const auto [now, peak] = note_usage(gpu);
        Stats stats;
        report(stats.allocation, now.live_blocks, peak.live_blocks);
        report(stats.allocated_bytes, now.live_bytes, peak.live_bytes);
        report(stats.reserved_bytes, now.reserved_bytes, peak.reserved_bytes);
        stats.active = stats.allocation;
        stats.active_bytes = stats.allocated_bytes;
        return stats;
    }

    void resetPeakStats(c10::DeviceIndex gpu) override {
        const std::lock_guard<std::mutex> lock(mutex);
        peaks.at(static_cast<size_t>(gpu)) = {};
        raise_peak(gpu);
    }

    void resetAccumulatedStats(c10::DeviceIndex /* gpu */) override {}

  private:
    void *take(size_t bytes, TorchStream stream) {
        if (bytes == 0)
            return nullptr;
        TORCH_CHECK(pools->serves(stream.dev_id), "xmem has no pool for PyTorch on cuda:", stream.dev_id,
                    ", since use_in_torch was given another device");
        void *block = pools->allocate(bytes, stream);
        check(block != nullptr);
        note_usage(stream.dev_id);
        return block;
    }

    /* The stream is the allocation's. */
    static void give(void *block, size_t /* bytes */, int gpu, cudaStream_t stream) {
        if (block)
            pools->free(block, {gpu, stream});
    }

    std::pair<Usage, Usage> note_usage(int gpu) {
        const std::lock_guard<std::mutex> lock(mutex);
        return raise_peak(gpu);
    }

    /* The usage now, and the most since PyTorch last reset that. */
    std::pair<Usage, Usage> raise_peak(int gpu) {
        Usage &peak = peaks.at(static_cast<size_t>(gpu));
        const Usage now = pools->usage(gpu);
        peak = {std::max(peak.live_blocks, now.live_blocks), std::max(peak.live_bytes, now.live_bytes),
                std::max(peak.reserved_bytes, now.reserved_bytes)};
        return {now, peak};
    }

    std::mutex mutex;
    std::array<Usage, std::numeric_limits<c10::DeviceIndex>::max() + 1> peaks = {};
};

/* The allocator is never destroyed, so tensors may die at any stage of the process's exit. */
PyObject *install(PyObject * /* module */, PyObject * /* arguments */) try {
    auto *allocator = new PoolAllocator;
    allocator->init(c10::cuda::device_count());
    torch::cuda::CUDAPluggableAllocator::changeCurrentAllocator({allocator, [](PoolAllocator *) {}});
    c10::SetAllocator(c10::kCUDA, allocator); /* which is where torch.accelerator looks */
    Py_RETURN_NONE;
} catch (const c10::Error &error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what_without_backtrace());
}

PyMethodDef functions[] = {{"install", install, METH_NOARGS, nullptr}, {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "xmem._bridge.allocator", nullptr, -1, functions};

} // namespace

PyMODINIT_FUNC PyInit_allocator() {
    core = static_cast<const Core *>(PyCapsule_Import(CORE_CAPSULE, 0));
    pools = core ? static_cast<const CoreAllocator *>(PyCapsule_Import(ALLOCATOR_CAPSULE, 0)) : nullptr;
    return pools ? PyModule_Create(&definition) : nullptr;
}
