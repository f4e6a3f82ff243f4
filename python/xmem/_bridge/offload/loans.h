/* Lending members to code that takes their addresses by itself. */
#ifndef XMEM_PYTHON_OFFLOAD_LOANS_H
#define XMEM_PYTHON_OFFLOAD_LOANS_H

#include <list>
#include <thread>

#include "hold.h"

/* Within the computation, an address is good until the innermost module's call or autograd's node has ended.
 */
class Loans {
  public:
    static Loans &all() {
        static auto *const loans = new Loans;
        return *loans;
    }

    void lend(const std::shared_ptr<Member> &member) {
        end_outdated();
        std::list<Loan> fresh;
        const Loan &loan = fresh.emplace_back(member);
        if (loan.depth == 0)
            end_with_backward_pass(loan.task);
        const std::lock_guard<std::mutex> lock(mutex);
        loans.splice(loans.end(), fresh);
        count++;
    }

    /* Those of this thread whose call or node is over. */
    void end_outdated() {
        if (count == 0)
            return;
        const void *node = current_node();
        const int task = torch::autograd::get_current_graph_task_id();
        end([&](const Loan &loan) {
            return loan.thread == std::this_thread::get_id() &&
                   (loan.depth > call_depth || (loan.depth == 0 && loan.task == task && loan.node != node));
        });
    }

  private:
    static const void *current_node() {
        return torch::autograd::get_current_node().get();
    }

    struct Loan {
        explicit Loan(const std::shared_ptr<Member> &member)
            : hold(Operand{member, true}, "compiled or custom code"), pool(member->pool),
              bytes(Member::room_for(member->bytes)) {
            pool->lent_bytes += bytes;
        }
        Loan(const Loan &) = delete;
        Loan &operator=(const Loan &) = delete;
        ~Loan() {
            pool->lent_bytes -= bytes;
        }

        const Hold hold;
        const std::shared_ptr<Pool> pool;
        const size_t bytes;
        const std::thread::id thread = std::this_thread::get_id();
        const int depth = call_depth;
        const int task = torch::autograd::get_current_graph_task_id();
        const void *const node = current_node();
    };

    template <typename Condition> void end(Condition is_over) {
        std::list<Loan> over;
        const std::lock_guard<std::mutex> lock(mutex);
        for (auto loan = loans.begin(); loan != loans.end();)
            if (const auto current = loan++; is_over(*current))
                over.splice(over.end(), loans, current);
        count = loans.size();
    }

    /* A backward pass that fails calls nothing, but it does destroy its callbacks. */
    void end_with_backward_pass(int task) {
        static thread_local int last_task = -1;
        if (std::exchange(last_task, task) == task)
            return;
        std::shared_ptr<Loans> ender(this, [task](Loans *self) {
            self->end([task](const Loan &loan) { return loan.depth == 0 && loan.task == task; });
        });
        torch::autograd::Engine::get_default_engine().queue_callback([ender]() mutable { ender.reset(); });
    }

    std::mutex mutex;
    std::list<Loan> loans;
    std::atomic<size_t> count = 0;
};

/* Outside the computation, addresses serve to tell tensors apart and to save them, so all of them must be
 * good at once. Those at home are. */
inline void spring_trap(c10::StorageImpl *storage) {
    const std::shared_ptr<Member> member = Members::all().find(storage);
    if (!member)
        return;
    if (is_computing())
        Loans::all().lend(member);
    else if (!member->lend_at_home())
        member->pool->raise_failure("taking a tensor's address", member->bytes);
}

#endif
