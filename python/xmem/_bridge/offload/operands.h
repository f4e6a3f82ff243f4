/* The members among an operator's operands, and holding them while it runs. */
#ifndef XMEM_PYTHON_OFFLOAD_OPERANDS_H
#define XMEM_PYTHON_OFFLOAD_OPERANDS_H

#include <span>

#include "joining.h"

inline c10::StorageImpl *storage_of(const at::Tensor &tensor) {
    const c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
    return impl->has_storage() ? impl->unsafe_storage().unsafeGetStorageImpl() : nullptr;
}

inline std::shared_ptr<Member> member_of(const at::Tensor &tensor) {
    c10::StorageImpl *storage = storage_of(tensor);
    return storage ? Members::all().find_quickly(storage) : nullptr;
}

inline thread_local size_t unreported_work; /* for the clock of the next pool whose member is used */

/* True if it is a member, and has been added. Any other counts as work. */
inline bool add_operand(Operands &operands, const at::Tensor &tensor, bool writes) {
    if (Members::all().is_empty())
        return false;
    std::shared_ptr<Member> member = member_of(tensor);
    if (!member) {
        if (const c10::StorageImpl *storage = storage_of(tensor))
            unreported_work += static_cast<size_t>(storage->sym_nbytes().maybe_as_int().value_or(0));
        return false;
    }
    operands.push_back({std::move(member), writes});
    return true;
}

/* The operands may lie in the pools of several models.
 *
 * An operator within another does nothing about what that one holds for it. The schedule hears of a use as it
 * ends, and would take the inner uses for the first, though the outer operator needs all its operands before.
 */
class Holding {
  public:
    Holding(std::span<Operand> operands, const char *who) {
        if (operands.empty() || (outermost && outermost->covers(operands)))
            return;
        Loans::all().end_outdated();
        operands.front().member->pool->work += std::exchange(unreported_work, 0);
        std::span<Operand> rest = operands;
        first.emplace(take_one_pools(rest), who);
        while (!rest.empty())
            others.emplace_front(take_one_pools(rest), who);
        if (!outermost)
            become_outermost(operands);
    }
    Holding(const Holding &) = delete;
    Holding &operator=(const Holding &) = delete;
    ~Holding() {
        if (marked.empty())
            return;
        for (const auto &[member, writes] : marked)
            if (std::atomic<const void *> &mark = writes ? member->writer : member->reader; mark == this)
                mark.store(nullptr, std::memory_order_relaxed);
        outermost = nullptr;
    }

    /* Whether an operator that holds members is under way on this thread. */
    static bool is_any() {
        return outermost != nullptr;
    }

  private:
    /* Another thread may take a mark's place, which costs only a hold. */
    void become_outermost(std::span<const Operand> operands) {
        for (const auto &[member, writes] : operands)
            (writes ? member->writer : member->reader).store(this, std::memory_order_relaxed);
        marked = operands;
        outermost = this;
    }

    bool covers(std::span<const Operand> operands) const {
        const auto is_held = [this](const Operand &operand) {
            return operand.member->writer == this || (!operand.writes && operand.member->reader == this);
        };
        return others.empty() && std::all_of(operands.begin(), operands.end(), is_held) &&
               first->is_on_current_stream();
    }

    static c10::ArrayRef<Operand> take_one_pools(std::span<Operand> &rest) {
        const auto is_of_first = [pool = rest.front().member->pool.get()](const Operand &operand) {
            return operand.member->pool.get() == pool;
        };
        const auto end = std::all_of(rest.begin(), rest.end(), is_of_first)
                             ? rest.end()
                             : std::stable_partition(rest.begin(), rest.end(), is_of_first);
        const c10::ArrayRef<Operand> taken(rest.data(), std::to_address(end));
        rest = {end, rest.end()};
        return taken;
    }

    static inline thread_local const Holding *outermost;
    std::span<const Operand> marked;
    std::optional<Hold> first;
    std::list<Hold> others;
};

/* One that finds no room stays outside, since this may be the middle of a step. */
inline void keep_result(const std::shared_ptr<Pool> &pool, const at::Tensor &result) {
    const py::gil_scoped_acquire gil;
    try {
        keep(pool, result, "a copy of a weight");
    } catch (const python_error &) {
        return;
    }
}

#endif
