/* PyTorch's storages over the memory of xmem's pools. */
#ifndef XMEM_PYTHON_STORAGE_H
#define XMEM_PYTHON_STORAGE_H

#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/copy_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/record_stream_ops.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/impl/COWDeleter.h>
#include <torch/library.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "streams.h"

inline const Core *core;

inline c10::Allocator *allocator_of(c10::Device device) {
    return device.is_cpu() ? c10::GetCPUAllocator() : at::detail::getCUDAHooks().getCUDADeviceAllocator();
}

/* Whether it must be materialized before a write, as a lazy clone or an offloaded storage must. Its data may
 * then lie elsewhere. */
bool is_lazy(auto &storage) {
    if constexpr (requires { storage.has_materializer(); })
        return storage.has_materializer();
    else
        return storage._mutable_data_ptr_no_checks().get_deleter() == c10::impl::cow::cow_deleter;
}

/* Wherever its memory comes from, it grows into PyTorch's own. */
inline c10::Storage storage_over(c10::DataPtr memory, size_t bytes) {
    c10::Allocator *allocator = allocator_of(memory.device());
    return {c10::Storage::use_byte_size_t(), bytes, std::move(memory), allocator, true};
}

/* The owner of a storage's lease. PyTorch tells only its own allocators which streams use a block, so this
 * listens to the two operators that do the telling. */
class Leased {
  public:
    static c10::DataPtr memory(const Lease &lease) {
        if (lease.stream.dev_id != HOST)
            listen<record_stream>("record_stream", c10::DispatchKey::BackendSelect);
        else if (!core->is_pageable(lease.pool))
            listen<copy>("copy_", c10::DispatchKey::CUDA);
        return {lease.data, new Leased(lease), end, device_of(lease.stream.dev_id)};
    }

  private:
    explicit Leased(const Lease &given) : lease(given) {}

    /* The operator must have no kernel of its own at that key. */
    template <auto kernel> static void listen(const char *name, c10::DispatchKey key) {
        [[maybe_unused]] static const torch::Library *const for_good =
            &(new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__))
                 ->impl(name, TORCH_FN(kernel));
    }

    static void record_stream(c10::DispatchKeySet keys, at::Tensor &tensor, c10::Stream stream) {
        constexpr c10::DispatchKeySet BELOW(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
        at::_ops::record_stream::redispatch(keys & BELOW, tensor, stream);
        if (Leased *leased = of(tensor))
            leased->note_stream(handle_of(stream));
    }

    static at::Tensor &copy(at::Tensor &to, const at::Tensor &from, bool non_blocking) {
        at::compositeexplicitautograd::copy_(to, from, non_blocking);
        Leased *leased =
            non_blocking && to.is_cuda() != from.is_cuda() ? of(to.is_cuda() ? from : to) : nullptr;
        if (leased)
            leased->note_copy(
                c10::impl::VirtualGuardImpl(c10::kCUDA).getStream((to.is_cuda() ? to : from).device()));
        return to;
    }

    static Leased *of(const at::Tensor &tensor) {
        return tensor.has_storage() ? tensor.storage().data_ptr().cast_context<Leased>(end) : nullptr;
    }

    void note_stream(TorchStream stream) {
        const auto is_it = [stream](TorchStream known) {
            return known.dev_id == stream.dev_id && known.handle == stream.handle;
        };
        const std::lock_guard<std::mutex> lock(mutex);
        if (!is_it(lease.stream) && std::none_of(streams.begin(), streams.end(), is_it))
            streams.push_back(stream);
    }

    void note_copy(c10::Stream stream) {
        const std::lock_guard<std::mutex> lock(mutex);
        last_copies.try_emplace({stream.device_index(), stream.id()}, c10::kCUDA)
            .first->second.record(stream);
    }

    /* The current stream counts as a user, since a storage that grows copies its old memory there. */
    void outlast_users() {
        for (const auto &[stream, copied] : last_copies)
            copied.synchronize();
        note_stream(current_stream(lease.stream.dev_id));
        for (const TorchStream stream : streams)
            core->used_on(&lease, stream);
    }

    static void end(void *context) {
        const std::unique_ptr<Leased> leased(static_cast<Leased *>(context));
        try {
            leased->outlast_users();
        } catch (const std::exception &) {
            return; /* CUDA is gone, by a fork or the exit, and the memory with it */
        }
        core->end_lease(&leased->lease);
    }

    const Lease lease;
    std::mutex mutex;
    std::vector<TorchStream> streams;
    std::map<std::pair<c10::DeviceIndex, c10::StreamId>, c10::Event> last_copies;
};

/* A pool's placement by PyTorch's allocator, in storages that can outlive the pool. */
class TorchPlacement : public Placement {
  public:
    explicit TorchPlacement(int dev_id) : Placement{place, unplace, shut_down}, device(device_of(dev_id)) {}

    /* The storage of the block in which an address lies. */
    c10::Storage storage_at(const void *address) {
        const std::lock_guard<std::mutex> lock(mutex);
        return std::prev(blocks.upper_bound(address))->second;
    }

  private:
    static void *place(Placement *base, size_t bytes) noexcept try {
        auto *self = static_cast<TorchPlacement *>(base);
        const c10::DeviceGuard guard(self->device);
        c10::Storage block = storage_over(allocator_of(self->device)->allocate(bytes), bytes);
        const std::lock_guard<std::mutex> lock(self->mutex);
        return self->blocks.insert_or_assign(block.data(), block).first->second.mutable_data();
    } catch (const std::exception &) {
        return nullptr;
    }

    static void unplace(Placement *base, void *block) noexcept {
        auto *self = static_cast<TorchPlacement *>(base);
        const std::lock_guard<std::mutex> lock(self->mutex);
        self->blocks.erase(block);
    }

    static void shut_down(Placement *base) noexcept {
        delete static_cast<TorchPlacement *>(base);
    }

    const c10::Device device;
    std::mutex mutex;
    std::map<const void *, c10::Storage> blocks;
};

#endif
