/* How storages leave a pool, and join one. */
#ifndef XMEM_PYTHON_OFFLOAD_JOINING_H
#define XMEM_PYTHON_OFFLOAD_JOINING_H

#include <torch/csrc/Storage.h>

#include "loans.h"

/* ---- leaving ---- */

/* Its storage becomes an ordinary one on the device. NumPy's arrays and loans keep theirs where they are. */
inline void dismiss(const std::shared_ptr<Member> &member) {
    if (!member->is_current())
        return;
    member->end_loan_at_home();
    if (member->home_users > 0)
        return;
    if (member->is_parked || member->is_away) {
        Members::all().remove(member->move_out());
    } else {
        member->is_dismissed = true;
        const Hold hold(Operand{member, true}, "leaving the pool");
    }
}

/* ---- joining: all of this needs the GIL ---- */

/* PyTorch keeps a storage's Python object for as long as the storage lives, and so tells of its death.
 * Returns whether it was being watched already. */
inline bool watch_death(const c10::Storage &storage) {
    static PyObject *const name = PyUnicode_InternFromString("_xmem_member");
    const auto object = py::reinterpret_steal<py::object>(THPStorage_Wrap(storage));
    if (!object)
        throw python_error();
    if (py::hasattr(object, name))
        return true;
    const auto on_death = [](void *dying) { Members::all().remove(static_cast<c10::StorageImpl *>(dying)); };
    py::setattr(object, name, py::capsule(storage.unsafeGetStorageImpl(), on_death));
    return false;
}

inline bool has_own_data(const at::Tensor &tensor) {
    return tensor.defined() && tensor.has_storage() && !tensor.is_nested() && !tensor._is_zerotensor() &&
           !tensor.key_set().has_any(
               c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::Functionalize}));
}

/* Memory that is mapped, shared, pinned, or has been handed to NumPy, must stay where it is. */
inline bool may_move(c10::StorageImpl *storage) {
    return storage->resizable() && !is_lazy(*storage) && !Parked::owns(storage) &&
           (storage->device().is_cuda() || storage->allocator() == allocator_of(storage->device()));
}

inline std::shared_ptr<Member> park(const std::shared_ptr<Pool> &pool, const c10::Storage &storage) {
    const c10::Storage copy = storage_over(Parked::memory(pool, storage.nbytes()), storage.nbytes());
    bytes_of(copy).copy_(bytes_of(storage));
    storage.set_data_ptr_noswap(copy.set_data_ptr({nullptr, pool->device}));
    return std::make_shared<Member>(pool, storage.unsafeGetStorageImpl(), true);
}

inline std::shared_ptr<Member> admit(const std::shared_ptr<Pool> &pool, const c10::Storage &storage,
                                     const char *who) {
    const size_t room = Member::room_for(storage.nbytes() + Member::skew_of(storage.data()));
    if (room > pool->ceiling)
        return park(pool, storage);
    Loans::all().end_outdated();
    pool->need(room);
    auto member = std::make_shared<Member>(pool, storage.unsafeGetStorageImpl(), false);
    if (!member->admit())
        pool->raise_failure(who, room);
    return member;
}

/* A new storage of the model's, which is away, with the values of one of the library's tensors. */
inline c10::Storage adopt(const std::shared_ptr<Pool> &pool, const XTensor *source, size_t bytes) {
    const char *who = "a tensor of the model";
    if (Member::room_for(bytes) > pool->ceiling)
        pool->raise_too_small(who, Member::room_for(bytes));
    pool->need(Member::room_for(bytes));
    c10::Storage storage = storage_over(borrowed(nullptr, pool->device), bytes);
    watch_death(storage);
    const auto member = std::make_shared<Member>(pool, storage.unsafeGetStorageImpl(), false);
    member->is_kept = true;
    if (const py::gil_scoped_release released; !member->adopt(source))
        pool->raise_failure(who, bytes);
    Members::all().add(storage.unsafeGetStorageImpl(), member);
    return storage;
}

inline bool lies_on(const c10::Device &device, const at::Tensor &tensor) {
    return has_own_data(tensor) && tensor.device() == device && tensor.storage().nbytes() > 0;
}

/* The member that has the tensor's data, now or already; or none, if that cannot move. */
inline std::shared_ptr<Member> join(const std::shared_ptr<Pool> &pool, const at::Tensor &tensor,
                                    const char *who) {
    if (pool->is_closed || !lies_on(pool->device, tensor))
        return nullptr;
    c10::StorageImpl *storage = tensor.storage().unsafeGetStorageImpl();
    std::shared_ptr<Member> member = Members::all().find(storage);
    if (member && member->pool->is_closed) {
        dismiss(member);
        member = Members::all().find(storage);
    }
    if (member || !may_move(storage))
        return member;
    watch_death(tensor.storage());
    member = admit(pool, tensor.storage(), who);
    Members::all().add(storage, member);
    return member;
}

/* As one of the model's own. */
inline bool keep(const std::shared_ptr<Pool> &pool, const at::Tensor &tensor, const char *who) {
    const std::shared_ptr<Member> member = join(pool, tensor, who);
    if (member) {
        member->is_kept = true;
        member->end_loan_at_home();
    }
    return member != nullptr;
}

#endif
