/* Memory for storages outside the pool. */
#ifndef XMEM_PYTHON_OFFLOAD_MEMORY_H
#define XMEM_PYTHON_OFFLOAD_MEMORY_H

#include <ATen/core/Tensor.h>

#include "pool.h"

inline at::Tensor bytes_of(c10::Storage storage) {
    const c10::DispatchKeySet keys(storage.device().is_cpu() ? c10::DispatchKey::CPU
                                                             : c10::DispatchKey::CUDA);
    const auto count = static_cast<int64_t>(storage.nbytes());
    at::Tensor bytes =
        at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, caffe2::TypeMeta::Make<uint8_t>());
    bytes.unsafeGetTensorImpl()->set_sizes_contiguous({count});
    return bytes;
}

inline c10::DataPtr skewed_memory(c10::Device device, size_t bytes, size_t skew) {
    const c10::DeviceGuard guard(device);
    c10::DataPtr memory = allocator_of(device)->allocate(bytes + skew);
    char *address = static_cast<char *>(memory.get()) + skew;
    const c10::DeleterFnPtr deleter = memory.get_deleter();
    return {address, memory.release_context(), deleter, device};
}

/* Host memory that passes for the device's. Kernels reach it over the bus, and it takes none of the limit. */
class Parked {
  public:
    static c10::DataPtr memory(const std::shared_ptr<Pool> &pool, size_t bytes) {
        void *block = guests->allocate(pool->parking.get(), bytes, pool->stream());
        if (!block)
            pool->raise_shortage(
                c10::str("the host has no room for ", bytes, " bytes: ", core->last_error()));
        return {block, new Parked{pool, block}, end, pool->device};
    }

    static bool owns(c10::StorageImpl *storage) {
        return storage->_mutable_data_ptr_no_checks().get_deleter() == end;
    }

    const std::shared_ptr<Pool> pool;
    void *const block;

  private:
    static void end(void *context) try {
        const std::unique_ptr<Parked> parked(static_cast<Parked *>(context));
        guests->free(parked->pool->parking.get(), parked->block, parked->pool->stream());
    } catch (const std::exception &) {
        return; /* CUDA is gone, by a fork or the exit, and the memory with it */
    }
};

#endif
