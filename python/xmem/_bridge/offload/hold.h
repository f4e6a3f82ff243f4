/* Holding members in place while they are used. */
#ifndef XMEM_PYTHON_OFFLOAD_HOLD_H
#define XMEM_PYTHON_OFFLOAD_HOLD_H

#include <torch/csrc/autograd/engine.h>

#include "members.h"

inline thread_local int call_depth; /* of offloaded modules */

/* Within a forward or a backward pass. */
inline bool is_computing() {
    return call_depth > 0 || torch::autograd::get_current_graph_task_id() >= 0;
}

struct Operand {
    std::shared_ptr<Member> member;
    bool writes;
};
using Operands = c10::SmallVector<Operand, 6>;

/* Operands of one pool. Outside the computation, those that find no room are used at home: an optimizer must
 * not fail halfway, and the weights must be readable under any limit. */
class Hold {
  public:
    Hold(c10::ArrayRef<Operand> operands, const char *who)
        : pool(operands.front().member->pool), stream(pool->stream()) {
        try {
            take(operands, who);
        } catch (...) {
            let_go();
            throw;
        }
    }
    Hold(const Hold &) = delete;
    Hold &operator=(const Hold &) = delete;
    ~Hold() {
        let_go();
    }

    bool is_on_current_stream() const {
        return pool->stream().handle == stream.handle;
    }

  private:
    static size_t room_of(c10::ArrayRef<Operand> operands) {
        size_t bytes = 0;
        for (const Operand *operand = operands.begin(); operand < operands.end(); operand++) {
            const auto is_same = [operand](const Operand &other) { return other.member == operand->member; };
            bytes += std::any_of(operands.begin(), operand, is_same)
                         ? 0
                         : Member::room_for(operand->member->bytes);
        }
        return bytes;
    }

    void take(c10::ArrayRef<Operand> operands, const char *who) {
        const bool is_strict = is_computing();
        if (is_strict)
            pool->need(room_of(operands));
        for (const auto &[member, writes] : operands) {
            member->end_loan_at_home();
            if (member->is_parked && is_strict)
                pool->raise_too_small(who, room_of(operands));
            if (member->home_users > 0) {
                take_at_home(member, who);
            } else if (!member->is_parked) {
                member->open();
                in_pool.push_back(member);
                uses.push_back({member->guest, writes, false});
            }
        }
        if (acquire())
            return;
        if (!is_strict && (core->ran_out_of_memory() || !pool->addresses_homes)) /* a disk may fail writes */
            do_without_the_absent(who);
        if (is_strict || !acquire())
            pool->raise_failure(who, room_of(operands));
    }

    bool acquire() {
        return uses.empty() || (acquired = guests->acquire(uses.data(), uses.size(), stream,
                                                           pool->work.exchange(0))) != nullptr;
    }

    void take_at_home(const std::shared_ptr<Member> &member, const char *who) {
        if (!member->go_home())
            pool->raise_failure(who, member->bytes);
        at_home.push_back(member);
    }

    /* Where the device cannot address their homes, or those may be on a disk, they leave the pool until its
     * next survey. */
    void do_without_the_absent(const char *who) {
        c10::SmallVector<std::shared_ptr<Member>, 6> absent;
        for (size_t i = in_pool.size(); i-- > 0;) {
            if (!in_pool[i]->is_away)
                continue;
            absent.push_back(in_pool[i]);
            in_pool[i]->close(false);
            in_pool.erase(&in_pool[i]);
            uses.erase(&uses[i]);
        }
        for (const auto &member : absent)
            if (pool->addresses_homes)
                take_at_home(member, who);
            else if (member->is_current())
                Members::all().remove(member->move_out());
    }

    void let_go() noexcept {
        for (size_t i = 0; i < in_pool.size(); i++)
            if (in_pool[i]->close(acquired != nullptr))
                for (GuestUse &use : uses)
                    use.leaves |= use.guest == uses[i].guest;
        if (acquired)
            guests->release(acquired, uses.data());
        for (const auto &member : at_home)
            member->come_from_home();
    }

    const std::shared_ptr<Pool> pool;
    const TorchStream stream;
    c10::SmallVector<std::shared_ptr<Member>, 6> in_pool, at_home;
    c10::SmallVector<GuestUse, 6> uses;
    Acquired *acquired = nullptr;
};

#endif
