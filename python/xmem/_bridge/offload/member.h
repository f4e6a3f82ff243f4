/* A member is a storage whose data a pool keeps. It points at the data wherever that lies: in the pool, or at
 * home in a tier below. While nothing has it open, it has a trap. */
#ifndef XMEM_PYTHON_OFFLOAD_MEMBER_H
#define XMEM_PYTHON_OFFLOAD_MEMBER_H

#include <c10/util/ScopeExit.h>

#include <memory>

#include "memory.h"
#include "trap.h"

class Member {
  public:
    /* One that is `parked` is too large for the pool. It stays in host memory, which the storage owns. */
    Member(std::shared_ptr<Pool> in, c10::StorageImpl *of, bool parked)
        : pool(std::move(in)), is_parked(parked), skew(parked ? 0 : skew_of(of->data())),
          bytes(of->nbytes() + skew), storage(of), trap(of),
          block(static_cast<char *>(const_cast<void *>(of->data())) - skew) {}
    Member(const Member &) = delete;
    Member &operator=(const Member &) = delete;
    ~Member() try {
        if (is_lent_at_home)
            guests->recall(guest, pool->stream());
        if (guest)
            guests->end(guest, pool->stream());
    } catch (const std::exception &) {
        return; /* CUDA is gone, by a fork or the exit, and the memory with it */
    }

    /* Kernels choose their order of sums by their operands' alignment, so data keeps its own as it moves. */
    static size_t skew_of(const void *address) {
        return reinterpret_cast<uintptr_t>(address) % GUEST_STEP;
    }

    static size_t room_for(size_t count) {
        return (count + GUEST_STEP - 1) / GUEST_STEP * GUEST_STEP;
    }

    /* The pool takes the storage's memory over. False leaves it as it was. */
    bool admit() {
        Blocks::Offer offer(block, storage->set_data_ptr(borrowed(block + skew, pool->device)));
        trap.point(block + skew, true);
        guest = guests->admit(pool->own.get(), bytes, pool->stream(), moved, this);
        if (!guest)
            give(std::move(offer.memory));
        return guest != nullptr;
    }

    /* For a storage without memory: it is away, with those values. */
    bool adopt(const XTensor *source) {
        trap.point(block, true);
        guest = guests->adopt(pool->own.get(), source, pool->stream(), moved, this);
        if (!guest)
            forget();
        return guest != nullptr;
    }

    void open() {
        const std::lock_guard<std::mutex> lock(mutex);
        if (openers++ == 0)
            point();
    }

    /* True if it must leave the pool now, and has taken its block along: NumPy has the address for good. */
    bool close(bool is_in_pool) {
        const std::lock_guard<std::mutex> lock(mutex);
        if (--openers > 0)
            return false;
        if (!is_in_pool || !is_in_place() || (storage->resizable() && !is_dismissed)) {
            point();
            return false;
        }
        c10::DataPtr memory = pool->blocks->withdraw(block);
        const c10::DeleterFnPtr deleter = memory.get_deleter();
        give({block + skew, memory.release_context(), deleter, pool->device});
        return true;
    }

    /* The storage is dying, or is about to get other memory. */
    void forget() {
        const std::lock_guard<std::mutex> lock(mutex);
        if (storage)
            trap.remove();
        storage = nullptr;
    }

    /* False once the storage has died, or has other memory. */
    bool is_current() {
        const std::lock_guard<std::mutex> lock(mutex);
        return is_parked ? storage && storage->data() == block : is_in_place();
    }

    /* A loan at home lasts until the next use, or as long as NumPy may have the address. */
    bool lend_at_home() {
        if (!go_home())
            return false;
        if (is_lent_at_home.exchange(true))
            come_from_home();
        return true;
    }

    void end_loan_at_home() {
        if (is_lent_at_home && !is_exported() && is_lent_at_home.exchange(false))
            come_from_home();
    }

    bool go_home() {
        open();
        const bool went = guests->send_home(guest, pool->stream());
        if (went)
            home_users++;
        else
            close(false);
        return went;
    }

    void come_from_home() {
        guests->recall(guest, pool->stream());
        home_users--;
        close(false);
    }

    /* For one that is parked or away: gives its storage a copy in ordinary memory, which takes no room in the
     * pool. Returns that storage, or null if another thread has it open. */
    const c10::StorageImpl *move_out() {
        const size_t count = bytes - skew;
        const c10::Storage copy = storage_over(skewed_memory(pool->device, count, skew), count);
        if (!is_parked)
            open();
        const auto shut = c10::make_scope_exit([this] {
            if (!is_parked)
                close(false);
        });
        if (!(is_parked
                  ? core->finish(pool->stream())
                  : guests->read(guest, static_cast<char *>(copy.mutable_data()) - skew, pool->stream())))
            pool->raise_failure("leaving the pool", bytes);
        if (is_parked)
            bytes_of(copy).copy_(bytes_of(storage_over(borrowed(block, c10::kCPU), count)));
        const std::lock_guard<std::mutex> lock(mutex);
        const c10::StorageImpl *owner = openers > 1 ? nullptr : storage;
        if (owner)
            give(copy.set_data_ptr({nullptr, pool->device}));
        return owner;
    }

    const std::shared_ptr<Pool> pool;
    const bool is_parked;
    const size_t skew, bytes;
    Guest *guest = nullptr;
    std::atomic<bool> is_away = false;      /* it points at its home */
    std::atomic<bool> is_kept = false;      /* as one of the model's own, for as long as it lives */
    std::atomic<bool> is_dismissed = false; /* it leaves as it is next closed */
    std::atomic<int> home_users = 0;
    std::atomic<int> saves = 0;                                   /* by autograd */
    std::atomic<const void *> reader = nullptr, writer = nullptr; /* one of the operators that hold it so */

  private:
    static void moved(void *owner, char *address, bool is_away) {
        auto *self = static_cast<Member *>(owner);
        const std::lock_guard<std::mutex> lock(self->mutex);
        self->block = address;
        self->is_away = is_away;
        self->point();
    }

    bool is_exported() {
        const std::lock_guard<std::mutex> lock(mutex);
        return storage && !storage->resizable();
    }

    bool is_in_place() const {
        return storage && trap.is_in_place();
    }

    void point() const {
        if (is_in_place())
            trap.point(block + skew, openers == 0);
    }

    void give(c10::DataPtr memory) {
        trap.remove();
        std::exchange(storage, nullptr)->set_data_ptr_noswap(std::move(memory));
    }

    std::mutex mutex; /* nothing but the blocks' lock is taken under it */
    c10::StorageImpl *storage;
    const Trap trap;
    char *block;
    int openers = 0;
    std::atomic<bool> is_lent_at_home = false;
};

#endif
