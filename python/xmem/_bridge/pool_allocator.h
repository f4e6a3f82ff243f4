/* xmem's pools as PyTorch's GPU allocator. */
#ifndef XMEM_PYTHON_POOL_ALLOCATOR_H
#define XMEM_PYTHON_POOL_ALLOCATOR_H

#include "core.h"

#include <c10/util/flat_hash_map.h>
#include <torch/version.h>

#include <mutex>

#include "forwarder.h"
#include "ledger.h"

#define TORCH_IS_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

inline const Core *core;
inline const CoreAllocator *pools;

/* Libraries that retry with a smaller batch look for PyTorch's own first words. */
inline void check(bool succeeded) {
    TORCH_CHECK_WITH(OutOfMemoryError, succeeded || !core->ran_out_of_memory(), "CUDA out of memory. ",
                     core->last_error());
    TORCH_CHECK(succeeded, core->last_error());
}

/* There is one, and it is never destroyed, so tensors may die at any stage of the process's exit. It holds no
 * lock while it calls a pool or the inner allocator, as either may call it back. */
class PoolAllocator : public Forwarder {
  public:
    explicit PoolAllocator(CUDAAllocator *for_the_rest)
        : Forwarder(for_the_rest), accounts(static_cast<size_t>(c10::cuda::device_count())) {
        installed = this;
    }

    std::string name() override {
        return "pluggable";
    }

    bool initialized() override {
        return true;
    }

    /* ---- blocks ---- */

    c10::DataPtr allocate(size_t bytes) override {
        const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(c10::cuda::current_device());
        void *block = request(bytes, {stream.device_index(), stream.stream()});
        return {block, block, raw_deleter(), stream.device()};
    }

    void *raw_alloc(size_t bytes) override {
        return raw_allocate(bytes);
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
        return request(bytes, {c10::cuda::current_device(), stream});
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return [](void *block) { installed->raw_delete(block); };
    }

    void raw_delete(void *address) override {
        if (const std::optional<Block> block = forget(address))
            give(address, block->stream);
        else if (address)
            give_to_inner(address);
    }

    using Forwarder::recordStream;

    /* The inner allocator knows its blocks by their deleter, which is not called without a context. */
    void recordStream(const c10::DataPtr &memory, c10::cuda::CUDAStream stream) override {
        if (const std::optional<Block> block = find(memory.get()))
            check(
                pools->used_on(memory.get(), block->stream.dev_id, {stream.device_index(), stream.stream()}));
        else if (memory.get_deleter() == raw_deleter())
            inner->recordStream({memory.get(), nullptr, inner->raw_deleter(), memory.device()}, stream);
    }

    void *getBaseAllocation(void *address, size_t *bytes) override {
        const std::optional<Block> block = find(address);
        if (block && bytes)
            *bytes = block->bytes;
        return block ? address : inner->getBaseAllocation(address, bytes);
    }

    c10::cuda::CUDACachingAllocator::ShareableHandle shareIpcHandle(void * /* address */) override {
        TORCH_CHECK(false,
                    "under xmem.use_in_torch, no GPU tensor can go to another process: send a host tensor");
    }

    /* ---- the memory that is held ---- */

#if TORCH_IS_AT_LEAST(8)
    void emptyCache(c10::cuda::MempoolId_t /* pool */) override {
#else
    void emptyCache() override {
#endif
        for (int gpu = 0; gpu < static_cast<int>(accounts.size()); gpu++)
            trim(gpu);
    }

    /* PyTorch asks this under torch.backends.cudnn.benchmark. */
    void cacheInfo(c10::DeviceIndex gpu, size_t *largest) override {
        *largest = pools->largest_block(gpu);
    }

    void setMemoryFraction(double fraction, c10::DeviceIndex gpu) override {
        TORCH_CHECK(0 <= fraction && fraction <= 1, "a fraction of the memory is from 0 to 1, not ",
                    fraction);
        Account &account = account_of(gpu);
        const auto capacity = static_cast<double>(pools->capacity(gpu));
        account.allowance = fraction < 1 ? static_cast<size_t>(fraction * capacity) : SIZE_MAX;
        account.fraction = fraction;
    }

#if TORCH_IS_AT_LEAST(6)
    double getMemoryFraction(c10::DeviceIndex gpu) override {
        return account_of(gpu).fraction;
    }
#endif

    /* ---- statistics ---- */

    DeviceStats getDeviceStats(c10::DeviceIndex gpu) override {
        note_reserved(gpu);
        const std::lock_guard<std::mutex> lock(mutex);
        return account_of(gpu).ledger.stats();
    }

    void resetPeakStats(c10::DeviceIndex gpu) override {
        note_reserved(gpu);
        record(gpu, &Ledger::reset_peaks);
    }

    void resetAccumulatedStats(c10::DeviceIndex gpu) override {
        note_reserved(gpu);
        record(gpu, &Ledger::reset_totals);
    }

  protected:
    virtual void *take(size_t bytes, TorchStream stream) {
        void *address = take_within_fraction(bytes, stream);
        const std::lock_guard<std::mutex> lock(mutex);
        blocks.emplace(address, Block{bytes, stream});
        account_of(stream.dev_id).ledger.count_block(bytes, 1);
        return address;
    }

    virtual void give(void *address, TorchStream stream) {
        pools->free(address, stream);
    }

    virtual void give_to_inner(void *address) {
        inner->raw_delete(address);
    }

    /* Whether anything that had been kept from the pool has gone back to it. */
    virtual bool reclaim(int /* gpu */) {
        return false;
    }

    /* Only the pool knows whether a block needs new memory, so one that turns out to need too much goes back.
     */
    void *take_within_fraction(size_t bytes, TorchStream stream) {
        const int gpu = stream.dev_id;
        const size_t allowance = account_of(gpu).allowance;
        if (allowance == SIZE_MAX || bytes <= allowance - std::min(allowance, pools->live_bytes(gpu))) {
            void *address = pools->allocate(bytes, stream);
            check(address != nullptr);
            const size_t reserved = pools->reserved_bytes(gpu);
            if (reserved <= allowance) {
                record(gpu, &Ledger::note_reserved, reserved);
                return address;
            }
            if (pools->trim(gpu) && pools->reserved_bytes(gpu) <= allowance) {
                note_reserved(gpu);
                return address;
            }
            pools->free(address, stream);
            trim(gpu);
        }
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. There is no room for ", bytes, " bytes on cuda:", gpu,
                                 " with ", pools->live_bytes(gpu),
                                 " live, since set_per_process_memory_fraction allows ", allowance));
    }

    template <typename Entry, typename... Arguments>
    void record(int gpu, Entry entry, Arguments &&...arguments) {
        const std::lock_guard<std::mutex> lock(mutex);
        (account_of(gpu).ledger.*entry)(std::forward<Arguments>(arguments)...);
    }

  private:
    struct Block {
        size_t bytes;
        TorchStream stream; /* that it was allocated on */
    };

    struct Account {
        std::atomic<double> fraction = 1;
        std::atomic<size_t> allowance = SIZE_MAX;
        Ledger ledger;
    };

    Account &account_of(int gpu) {
        TORCH_CHECK(static_cast<size_t>(gpu) < accounts.size(), "there is no cuda:", gpu);
        return accounts[static_cast<size_t>(gpu)];
    }

    void *request(size_t bytes, TorchStream stream) {
        if (bytes == 0)
            return nullptr;
        TORCH_CHECK(pools->serves(stream.dev_id), "xmem has no pool for PyTorch on cuda:", stream.dev_id,
                    ", since use_in_torch was given another device");
        for (;;)
            try {
                return take(bytes, stream);
            } catch (const c10::OutOfMemoryError &) {
                if (reclaim(stream.dev_id))
                    continue;
                record(stream.dev_id, &Ledger::count_failure);
                throw;
            }
    }

    std::optional<Block> find(void *address) {
        const std::lock_guard<std::mutex> lock(mutex);
        const auto found = blocks.find(address);
        return found == blocks.end() ? std::nullopt : std::optional(found->second);
    }

    std::optional<Block> forget(void *address) {
        const std::lock_guard<std::mutex> lock(mutex);
        const auto found = blocks.find(address);
        if (found == blocks.end())
            return std::nullopt;
        const Block block = found->second;
        blocks.erase(found);
        account_of(block.stream.dev_id).ledger.count_block(block.bytes, -1);
        return block;
    }

    void note_reserved(int gpu) {
        record(gpu, &Ledger::note_reserved, pools->reserved_bytes(gpu));
    }

    void trim(int gpu) {
        check(pools->trim(gpu));
        note_reserved(gpu);
    }

    static inline PoolAllocator *installed;

    std::mutex mutex; /* guards the blocks and the ledgers */
    ska::flat_hash_map<void *, Block> blocks;
    std::vector<Account> accounts;
};

#endif
