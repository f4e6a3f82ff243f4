/* All members, by their storages. */
#ifndef XMEM_PYTHON_OFFLOAD_MEMBERS_H
#define XMEM_PYTHON_OFFLOAD_MEMBERS_H

#include <pthread.h>

#include "member.h"

/* It is never destroyed, since storages die at any stage of the exit. */
class Members {
  public:
    static Members &all() {
        static auto *const members = new Members;
        return *members;
    }

    bool is_empty() const {
        return count == 0;
    }

    std::shared_ptr<Member> find(const c10::StorageImpl *storage) {
        std::shared_ptr<Member> member;
        {
            const std::lock_guard<std::mutex> lock(mutex);
            if (const auto entry = by_storage.find(storage); entry != by_storage.end())
                member = entry->second;
        }
        if (!member || member->is_current())
            return member;
        remove(storage);
        return nullptr;
    }

    /* The same, for operators: most of their operands are told from members without a lock. */
    std::shared_ptr<Member> find_quickly(c10::StorageImpl *storage) {
        return Trap::may_be_on(storage) || Parked::owns(storage) ? find(storage) : nullptr;
    }

    std::vector<std::shared_ptr<Member>> of(const Pool &pool) {
        std::vector<std::shared_ptr<Member>> found;
        const std::lock_guard<std::mutex> lock(mutex);
        for (const auto &[storage, member] : by_storage)
            if (member->pool.get() == &pool)
                found.push_back(member);
        return found;
    }

    void add(const c10::StorageImpl *storage, std::shared_ptr<Member> member) {
        const std::lock_guard<std::mutex> lock(mutex);
        by_storage.emplace(storage, std::move(member));
        count = by_storage.size();
    }

    void remove(const c10::StorageImpl *storage) {
        std::unique_lock<std::mutex> lock(mutex);
        const std::shared_ptr<Member> member = take_from(by_storage, storage);
        count = by_storage.size();
        lock.unlock();
        if (member)
            member->forget();
    }

  private:
    /* A loader's workers are forked, and their operators look here too. */
    Members() {
        const auto unlock = [] { all().mutex.unlock(); };
        pthread_atfork([] { all().mutex.lock(); }, unlock, unlock);
    }

    std::mutex mutex;
    ska::flat_hash_map<const c10::StorageImpl *, std::shared_ptr<Member>> by_storage;
    std::atomic<size_t> count = 0;
};

#endif
