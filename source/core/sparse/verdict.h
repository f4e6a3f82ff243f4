/* Checking the lists that a sparse tensor is made from. A verdict is a u64 that starts as 0, and becomes the
 * complement of the first place at fault. */
#ifndef XMEM_CORE_SPARSE_VERDICT_H
#define XMEM_CORE_SPARSE_VERDICT_H

#include "core/sparse/entries.h"

PORTABLE void note_fault(const Operand *verdict, int64_t place) {
    uint64_t *greatest = (uint64_t *)verdict->data;
#ifdef __CUDA_ARCH__
    atomicMax((unsigned long long *)greatest, ~(unsigned long long)place);
#else
    uint64_t seen = __atomic_load_n(greatest, __ATOMIC_RELAXED);
    while (seen < ~(uint64_t)place && !__atomic_compare_exchange_n(greatest, &seen, ~(uint64_t)place, true,
                                                                   __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
#endif
}

/* For KERNEL_CSR_KEYS: that of both lists, if it is a usual one and they are contiguous; else 0. */
PORTABLE XDType usual_csr_dtype(const KernelCall *call) {
    const Operand *starts = &call->operand[2];
    const Operand *columns = &call->operand[3];
    bool are_alike =
        starts->dtype == columns->dtype && last_stride(starts, 1) == 1 && last_stride(columns, 1) == 1;
    return are_alike && (starts->dtype == XM_I32 || starts->dtype == XM_I64) ? starts->dtype : 0;
}

PORTABLE bool row_start_is_right(Rising starts, int64_t row, int64_t entries) {
    uint64_t start = (uint64_t)rising_at(starts, row);
    if (row == starts.count - 1 ? start != (uint64_t)entries : start > (uint64_t)entries)
        return false;
    return row == 0 ? start == 0 : start >= (uint64_t)rising_at(starts, row - 1);
}

#endif
