/* PyTorch's statistics of the memory of one GPU. */
#ifndef XMEM_PYTHON_LEDGER_H
#define XMEM_PYTHON_LEDGER_H

#include <c10/core/CachingDeviceAllocator.h>

using c10::CachingDeviceAllocator::DeviceStats;

class Ledger {
  public:
    const DeviceStats &stats() const {
        return sum;
    }

    /* The sign is 1 for a block that is allocated, and -1 for one that is freed. */
    void count_block(size_t requested_bytes, int64_t sign) {
        const auto requested = static_cast<int64_t>(requested_bytes);
        const int64_t rounded = (requested + STEP - 1) / STEP * STEP;
        for (const size_t size : {ALL, rounded <= LARGEST_SMALL ? SMALL : LARGE}) {
            change(sum.allocation[size], sign);
            change(sum.active[size], sign);
            change(sum.allocated_bytes[size], sign * rounded);
            change(sum.active_bytes[size], sign * rounded);
            change(sum.requested_bytes[size], sign * requested);
        }
    }

    /* The blocks of private pools, as PyTorch's own allocator counts them now. */
    void note_private_blocks(const DeviceStats &now) {
        for (const auto stat : OF_BLOCKS)
            for (const size_t size : {ALL, SMALL, LARGE})
                change((sum.*stat)[size], (now.*stat)[size].current - (in_private_pools.*stat)[size].current);
        in_private_pools = now;
    }

    /* Blocks of all sizes share the memory, which counts as the large ones'. */
    void note_reserved(size_t bytes) {
        const int64_t growth = static_cast<int64_t>(bytes) - sum.reserved_bytes[ALL].current;
        change(sum.reserved_bytes[ALL], growth);
        change(sum.reserved_bytes[LARGE], growth);
    }

    void count_failure() {
        sum.num_ooms++;
    }

    void reset_peaks() {
        for_each_stat(&Stat::reset_peak);
    }

    void reset_totals() {
        for_each_stat(&Stat::reset_accumulated);
        sum.num_ooms = 0;
    }

  private:
    using Stat = decltype(DeviceStats::allocation)::value_type;

    static constexpr size_t ALL = 0, SMALL = 1, LARGE = 2; /* PyTorch's StatType */
    static constexpr int64_t STEP = 512, LARGEST_SMALL = 1 << 20;
    static constexpr std::array OF_BLOCKS = {&DeviceStats::allocation, &DeviceStats::active,
                                             &DeviceStats::allocated_bytes, &DeviceStats::active_bytes,
                                             &DeviceStats::requested_bytes};

    static void change(Stat &stat, int64_t by) {
        if (by > 0)
            stat.increase(static_cast<size_t>(by));
        else
            stat.decrease(static_cast<size_t>(-by));
    }

    void for_each_stat(void (Stat::*reset)()) {
        for (const size_t size : {ALL, SMALL, LARGE}) {
            for (const auto stat : OF_BLOCKS)
                ((sum.*stat)[size].*reset)();
            (sum.reserved_bytes[size].*reset)();
        }
    }

    DeviceStats sum, in_private_pools;
};

#endif
