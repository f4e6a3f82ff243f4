/* What both back ends share of products with sparse factors. */
#ifndef XMEM_CORE_SPARSE_PRODUCT_H
#define XMEM_CORE_SPARSE_PRODUCT_H

#include "core/sparse/entries.h"

/* ---- sparse by dense ---- */

/* The sparse factor has entries and row-major keys, so its matrices are the rows of one tall one. The batch
 * axes along which it is repeated come first. The result has no gaps, and its rows are contiguous. */
typedef struct {
    Divider width;
    int64_t height, matrices, repeats;
    int64_t columns; /* of the result */
} Tall;

static inline Tall tall_of(const KernelCall *call) {
    const Operand *sparse = &call->operand[1];
    Tall tall = {divider_of(last_dim(sparse, 1)), last_dim(sparse, 2), 1, 1, last_dim(&call->operand[0], 1)};
    for (int axis = 0; axis < sparse->layout.rank - 2; axis++)
        *(sparse->layout.stride[axis] == 0 ? &tall.repeats : &tall.matrices) *= sparse->layout.dim[axis];
    return tall;
}

/* For one of its rows: the offsets of the result's row, and of the dense factor's matrix. */
typedef struct {
    int64_t result, dense;
} RowOffsets;

PORTABLE RowOffsets row_offsets(const KernelCall *call, const Tall *tall, int64_t repeat, int64_t row) {
    RowOffsets offsets = {row * tall->columns, 0};
    if (tall->matrices > 1 || tall->repeats > 1) {
        int batch = call->operand[0].layout.rank - 2;
        int64_t matrix = repeat * tall->matrices + row / tall->height;
        offsets.result =
            offset_over(&call->operand[0].layout, batch, matrix) + row % tall->height * tall->columns;
        offsets.dense = offset_over(&call->operand[2].layout, batch, matrix);
    }
    return offsets;
}

/* A GPU cuts the entries into chunks of one length, however they lie in rows. A chunk leaves the sums of its
 * first and its last row as carries, in the wide type, if those rows reach beyond it. */
enum { HEAD, TAIL, CARRIES };

static inline int64_t chunk_length(const Tall *tall, int64_t entries) {
    enum { ENOUGH_TASKS = 1 << 14, TASK_COLUMNS = 128 };
    int64_t unit = tall->columns == 1 ? 128 : 32;
    int64_t chunks =
        parts_to_cover(ENOUGH_TASKS, tall->repeats * parts_to_cover(tall->columns, TASK_COLUMNS));
    return parts_to_cover(parts_to_cover(entries, chunks), unit) * unit;
}

static inline int64_t carry_count(const Tall *tall, int64_t entries) {
    return tall->repeats * parts_to_cover(entries, chunk_length(tall, entries)) * CARRIES * tall->columns;
}

/* ---- sparse by sparse ---- */

/* The entries in one row of a sparse factor, and the key of its column 0. */
typedef struct {
    int64_t first_key, begin, end;
} EntryRow;

PORTABLE EntryRow entry_row(const Operand *sparse, int64_t first_key) {
    int64_t begin = first_entry_from(sparse, first_key);
    EntryRow row = {first_key, begin,
                    search_near(rising_keys(sparse), begin, first_key + last_dim(sparse, 1))};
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

#define ADD_COMPLEX_PRODUCT(Real)                                   \
    do {                                                            \
        const Real *x = (const Real *)a->data + 2 * i;              \
        const Real *y = (const Real *)b->data + 2 * j;              \
        Real(*sum) = (Real *)sums + 2 * at;                         \
        sum[0] = (adds ? sum[0] : 0) + (x[0] * y[0] - x[1] * y[1]); \
        sum[1] = (adds ? sum[1] : 0) + (x[0] * y[1] + x[1] * y[0]); \
    } while (0)

/* Adds the product of two entries to one of some sums in their wide type, or else makes it the first term. */
PORTABLE void add_product(const Operand *a, int64_t i, const Operand *b, int64_t j, void *sums, int64_t at,
                          bool adds) {
    XDType dtype = a->dtype;
    if (dtype == XM_C64)
        ADD_COMPLEX_PRODUCT(float);
    else if (dtype == XM_C128)
        ADD_COMPLEX_PRODUCT(double);
    else if (dtype == XM_F64)
        ((double *)sums)[at] =
            (adds ? ((double *)sums)[at] : 0) + load_f64(dtype, a->data, i) * load_f64(dtype, b->data, j);
    else
        ((float *)sums)[at] =
            (adds ? ((float *)sums)[at] : 0) + load_f32(dtype, a->data, i) * load_f32(dtype, b->data, j);
}

/* That for KERNEL_ENTRY_PRODUCT. */
PORTABLE void add_entry_product(const KernelCall *call, int64_t a, int64_t b, int64_t at) {
    add_product(&call->operand[1], a, &call->operand[2], b, product_sums(call)->data, at, true);
}

#endif
