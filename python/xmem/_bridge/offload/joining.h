/* How storages join a pool, and leave it. */
#ifndef XMEM_PYTHON_OFFLOAD_JOINING_H
#define XMEM_PYTHON_OFFLOAD_JOINING_H

#include <ATen/EmptyTensor.h>
#include <torch/csrc/Storage.h>

#include "hold.h"

/* ---- other memory for a storage ---- */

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

    static bool owns(const c10::StorageImpl *storage) {
        return storage->data_ptr().get_deleter() == end;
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

/* Copies the storage into this memory, which it has from then on, as a member no more. */
inline void rehouse(const c10::Storage &storage, c10::DataPtr memory) {
    const c10::Storage copy = storage_over(std::move(memory), storage.nbytes());
    bytes_of(copy).copy_(bytes_of(storage));
    Members::all().remove(storage.unsafeGetStorageImpl());
    storage.set_data_ptr_noswap(copy.set_data_ptr({nullptr, storage.device()}));
}

/* ---- joining: all of this needs the GIL ---- */

/* PyTorch keeps a storage's Python object for as long as the storage lives, and so tells of its death. */
inline void watch_death(const c10::Storage &storage) {
    static PyObject *const name = PyUnicode_InternFromString("_xmem_member");
    const auto object = py::reinterpret_steal<py::object>(THPStorage_Wrap(storage));
    if (!object)
        throw python_error();
    if (!py::hasattr(object, name))
        py::setattr(object, name, py::capsule(storage.unsafeGetStorageImpl(), [](void *dying) {
                        Members::all().remove(static_cast<c10::StorageImpl *>(dying));
                    }));
}

inline bool has_own_data(const at::Tensor &tensor) {
    return tensor.defined() && tensor.has_storage() && !tensor.is_nested() && !tensor._is_zerotensor() &&
           !tensor.key_set().has_any(
               c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::Functionalize}));
}

/* Memory that is mapped, shared, pinned, or has been handed to NumPy, must stay where it is. */
inline bool may_move(const c10::StorageImpl *storage) {
    return storage->resizable() && !Trap::is_on(storage) && !Parked::owns(storage) &&
           (storage->device().is_cuda() || storage->allocator() == allocator_of(storage->device()));
}

/* The member that has the tensor's data, now or already; or none, if that cannot move. */
inline std::shared_ptr<Member> join(const std::shared_ptr<Pool> &pool, const at::Tensor &tensor,
                                    const char *who) {
    if (!has_own_data(tensor) || tensor.device() != pool->device || tensor.storage().nbytes() == 0)
        return nullptr;
    const c10::Storage &storage = tensor.storage();
    c10::StorageImpl *impl = storage.unsafeGetStorageImpl();
    std::shared_ptr<Member> member = Members::all().find(impl);
    if (member || !may_move(impl))
        return member;

    watch_death(storage);
    Loans::all().end_outdated();
    const size_t room = Member::room_for(storage.nbytes() + Member::skew_of(storage.data()));
    const bool is_too_large = room > pool->ceiling;
    if (!is_too_large)
        pool->need(room);
    if (is_too_large)
        rehouse(storage, Parked::memory(pool, storage.nbytes()));
    member = std::make_shared<Member>(pool, impl, is_too_large);
    if (!is_too_large && !member->admit())
        pool->raise_failure(who, room);
    Members::all().add(impl, member);
    return member;
}

/* ---- leaving ---- */

/* Its storage becomes an ordinary one on the device. NumPy's arrays and loans keep theirs where they are. */
inline void dismiss(const std::shared_ptr<Member> &member) {
    if (!member->is_current())
        return;
    member->end_loan_at_home();
    if (member->home_users > 0)
        return;
    if (member->is_parked || member->is_away) {
        const c10::Storage storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(member->owner()));
        rehouse(storage, skewed_memory(member->pool->device, storage.nbytes(), member->skew));
    } else {
        member->is_dismissed = true;
        const Hold hold(Operand{member, true}, "leaving the pool");
    }
}

#endif
