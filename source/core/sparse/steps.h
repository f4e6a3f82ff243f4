/* The sparse kernels whose steps are independent, each written once for both back ends. Operand 1 is a sparse
 * tensor, and there is a step for each of its entries, where nothing else is said. */
#ifndef XMEM_CORE_SPARSE_STEPS_H
#define XMEM_CORE_SPARSE_STEPS_H

#include <math.h>

#include "core/index.h"
#include "core/rounding.h"
#include "core/sparse/entries.h"

#define STEP(name) \
    PORTABLE void name##_step(const KernelCall *call, __attribute__((unused)) ElementForm form, int64_t i)

static inline ElementForm step_form(const KernelCall *call) {
    return element_form(call->operand[1].dtype);
}

static inline int64_t step_count(const KernelCall *call) {
    if (call->id == KERNEL_CSR_KEYS)
        return call->operand[1].entries + last_dim(&call->operand[2], 1);
    bool by_results = call->id == KERNEL_FIND_ENTRY || call->id == KERNEL_ROW_STARTS;
    return by_results ? operand_count(&call->operand[0]) : call->operand[1].entries;
}

/* ---- into a dense view of the same shape ---- */

PORTABLE double entry_sum(const KernelCall *call, XDType part, int64_t at, int64_t term) {
    double before = load_f64(part, call->operand[0].data, at);
    double value = load_f64(part, call->operand[1].data, term);
    double sum = fma(call->parameter[ENTRIES_FACTOR], value, before);
    if (!scalar_is_narrow(part) || call->parameter[ENTRIES_ROUND_STOCHASTICALLY] == 0)
        return sum;
    uint32_t noise = step_noise((uint32_t)call->seed + (uint32_t)term, (float)before, (float)value);
    return round_stochastically(precision_of(part), (float)sum, noise);
}

STEP(add_entries) {
    const Operand *dense = &call->operand[0];
    const Operand *sparse = &call->operand[1];
    int64_t at = entry_offset(sparse, i, dense->layout.stride) * form.parts;
    for (int64_t term = i * form.parts; term < (i + 1) * form.parts; term++, at++) {
        if (scalar_is_float(form.part))
            store_f64(form.part, dense->data, at, entry_sum(call, form.part, at, term));
        else
            store_u64(form.part, dense->data, at,
                      call->seed * load_u64(form.part, sparse->data, term) +
                          load_u64(form.part, dense->data, at));
    }
}

STEP(store_entries) {
    const Operand *dense = &call->operand[0];
    const Operand *sparse = &call->operand[1];
    copy_element(form, dense->data, entry_offset(sparse, i, dense->layout.stride), sparse->data, i);
}

/* ---- sorting ---- */

/* Operand 0 gets each entry's row-major element number in the view. */
STEP(view_keys) {
    const Operand *view = &call->operand[1];
    int64_t key = 0;
    for (int axis = 0; axis < view->layout.rank; axis++)
        key =
            key * view->layout.dim[axis] + view->keys[i] / view->layout.stride[axis] % view->layout.dim[axis];
    store_u64(call->operand[0].dtype, call->operand[0].data, i, (uint64_t)key);
}

/* Fills a sparse operand 0, given those keys sorted and the entries that they came from. */
STEP(pick_entries) {
    const Operand *keys = &call->operand[2];
    set_entry(&call->operand[0], i, (int64_t)load_u64(keys->dtype, keys->data, i), form,
              call->operand[1].data, ((const int64_t *)call->operand[3].data)[i]);
}

/* ---- looking up: operand 0 holds i64 ---- */

/* One step: the entry whose key is the seed, or else -1 less the entry that it would become. */
STEP(find_entry) {
    const Operand *sparse = &call->operand[1];
    int64_t entry = first_entry_from(sparse, (int64_t)call->seed);
    bool found = entry < sparse->entries && sparse->keys[entry] == (int64_t)call->seed;
    ((int64_t *)call->operand[0].data)[i] = found ? entry : -1 - entry;
}

/* A step for each row of a row-major matrix, and one more. */
STEP(row_starts) {
    const Operand *matrix = &call->operand[1];
    ((int64_t *)call->operand[0].data)[i] = first_entry_from(matrix, i * last_dim(matrix, 1));
}

STEP(columns) {
    const Operand *matrix = &call->operand[1];
    ((int64_t *)call->operand[0].data)[i] = matrix->keys[i] % last_dim(matrix, 1);
}

/* ---- from CSR ---- */

// NOLINTNEXTLINE(readability-non-const-parameter): the atomics write through it
PORTABLE void raise_to(uint64_t *greatest, uint64_t value) {
#ifdef __CUDA_ARCH__
    atomicMax((unsigned long long *)greatest, (unsigned long long)value);
#else
    uint64_t seen = __atomic_load_n(greatest, __ATOMIC_RELAXED);
    while (seen < value &&
           !__atomic_compare_exchange_n(greatest, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
#endif
}

PORTABLE bool row_start_is_right(const Operand *starts, int64_t row, int64_t entries) {
    uint64_t start = index_at(starts, row);
    if (row == last_dim(starts, 1) - 1 ? start != (uint64_t)entries : start > (uint64_t)entries)
        return false;
    return row == 0 ? start == 0 : start >= index_at(starts, row - 1);
}

/* Sets an entry's key, if its column is right. Wrong row starts lead to no memory outside the operands. */
PORTABLE bool set_csr_key(const Operand *matrix, const Operand *starts, const Operand *columns,
                          int64_t entry) {
    int64_t row = 0;
    for (int64_t high = last_dim(matrix, 2); high - row > 1;) {
        int64_t middle = row + (high - row) / 2;
        if (index_at(starts, middle) <= (uint64_t)entry)
            row = middle;
        else
            high = middle;
    }
    uint64_t column = index_at(columns, entry);
    bool follows = entry > 0 && index_at(starts, row) < (uint64_t)entry;
    if (column >= (uint64_t)last_dim(matrix, 1) || (follows && column <= index_at(columns, entry - 1)))
        return false;
    matrix->keys[entry] = row * last_dim(matrix, 1) + (int64_t)column;
    return true;
}

/* Gives operand 1 its keys from the row starts and the columns, with a step for each of those. Operand 0 is a
 * u64 that starts as 0, and becomes the complement of the first step that finds a fault. */
STEP(csr_keys) {
    const Operand *matrix = &call->operand[1];
    const Operand *starts = &call->operand[2];
    int64_t entry = i - last_dim(starts, 1);
    if (!(entry < 0 ? row_start_is_right(starts, i, matrix->entries)
                    : set_csr_key(matrix, starts, &call->operand[3], entry)))
        raise_to((uint64_t *)call->operand[0].data, ~(uint64_t)i);
}

#undef STEP

#endif
