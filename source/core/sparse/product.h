/* What both back ends share of products with sparse factors. */
#ifndef XMEM_CORE_SPARSE_PRODUCT_H
#define XMEM_CORE_SPARSE_PRODUCT_H

#include "core/sparse/entries.h"

/* The entries in one row of a sparse factor, and the key of its column 0. */
typedef struct {
    int64_t first_key, begin, end;
} EntryRow;

PORTABLE EntryRow entry_row(const Operand *sparse, int64_t first_key) {
    EntryRow row = {first_key, first_entry_from(sparse, first_key),
                    first_entry_from(sparse, first_key + last_dim(sparse, 1))};
    return row;
}

/* `row` counts through all matrices of the result. */
PORTABLE EntryRow left_row(const KernelCall *call, int64_t row) {
    const Operand *left = &call->operand[1];
    return entry_row(left, offset_over(&left->layout, left->layout.rank - 1, row));
}

/* Row k of the right factor's matrix for that row of the result. */
PORTABLE EntryRow right_row(const KernelCall *call, int64_t row, int64_t k) {
    const Operand *right = &call->operand[2];
    int64_t matrix =
        offset_over(&right->layout, right->layout.rank - 2, row / last_dim(&call->operand[0], 2));
    return entry_row(right, matrix + k * last_dim(right, 1));
}

/* Where KERNEL_ENTRY_PRODUCT adds up. */
PORTABLE const Operand *product_sums(const KernelCall *call) {
    return &call->operand[call->operand_count > 3 ? 3 : 0];
}

#define ADD_COMPLEX_PRODUCT(Real, sums, at, left, a, right, b)       \
    do {                                                             \
        const Real *x = (const Real *)(left) + 2 * (a);              \
        const Real *y = (const Real *)(right) + 2 * (b);             \
        ((Real *)(sums))[2 * (at)] += x[0] * y[0] - x[1] * y[1];     \
        ((Real *)(sums))[2 * (at) + 1] += x[0] * y[1] + x[1] * y[0]; \
    } while (0)

/* Adds the product of entry a of the left factor and entry b of the right one to a sum. */
PORTABLE void add_entry_product(const KernelCall *call, int64_t a, int64_t b, int64_t at) {
    XDType dtype = call->operand[0].dtype;
    const char *left = call->operand[1].data;
    const char *right = call->operand[2].data;
    char *sums = product_sums(call)->data;
    if (dtype == XM_C64)
        ADD_COMPLEX_PRODUCT(float, sums, at, left, a, right, b);
    else if (dtype == XM_C128)
        ADD_COMPLEX_PRODUCT(double, sums, at, left, a, right, b);
    else if (dtype == XM_F64)
        ((double *)sums)[at] += load_f64(dtype, left, a) * load_f64(dtype, right, b);
    else
        ((float *)sums)[at] += load_f32(dtype, left, a) * load_f32(dtype, right, b);
}

#endif
