/* The kernels of sparse tensors.
 *
 * SPARSE_PRODUCT  c [..., m, n], a [..., m, k] and b [..., k, n], as sparse/product.h describes; then on a
 *                 GPU the carries.
 * ENTRY_PRODUCT   The same three with a row-major c, and with b sparse; then, for 16-bit floats, as many f32
 *                 as c has elements.
 * FOLD_ENTRIES    The row-major result, a row-major matrix and the starts of its rows; see sparse/fold.h.
 * ROW_STARTS      As i64, the start of each row and one more; the row-major matrix; and perhaps its columns.
 * CSR_KEYS        A verdict of sparse/verdict.h, whose places run through the starts and then the columns;
 *                 the matrix, which gets its keys; and those two vectors of integers.
 * MARK_NONZERO    The marks of sparse/marks.h, and a tensor of any dtype: its elements, or else its entries.
 * MARK_RUNS       The marks, and sorted keys of an unsigned type: the first of each run of equal ones.
 * COUNT_MARKS     The marks, whose totals it sets.
 *
 * The others are made of independent steps: one for each mark in sparse/collect.h, and else in
 * sparse/steps.h. Their operands are told there.
 */
#ifndef XMEM_CORE_KERNELS_SPARSE_H
#define XMEM_CORE_KERNELS_SPARSE_H

#define STEPWISE_KERNELS(X)           \
    X(ADD_ENTRIES, add_entries)       \
    X(STORE_ENTRIES, store_entries)   \
    X(VIEW_KEYS, view_keys)           \
    X(PICK_ENTRIES, pick_entries)     \
    X(APPEND_ENTRIES, append_entries) \
    X(FIND_ENTRY, find_entry)         \
    X(SAMPLE, sample)                 \
    X(CHECK_KEYS, check_keys)         \
    X(MARK_MERGED, mark_merged)       \
    X(COUNT_PAIRS, count_pairs)       \
    X(PICK_ROWS, pick_rows)           \
    X(END_OF_ROW, end_of_row)         \
    X(MULTIPLY_PAIRS, multiply_pairs)

#define COLLECTING_KERNELS(X)           \
    X(COLLECT_ENTRIES, collect_entries) \
    X(COLLECT_RUNS, collect_runs)       \
    X(COLLECT_MERGED, collect_merged)

#define SPARSE_KERNELS(X)             \
    X(SPARSE_PRODUCT, sparse_product) \
    X(ENTRY_PRODUCT, entry_product)   \
    X(FOLD_ENTRIES, fold_entries)     \
    X(ROW_STARTS, row_starts)         \
    X(CSR_KEYS, csr_keys)             \
    X(MARK_NONZERO, mark_nonzero)     \
    X(MARK_RUNS, mark_runs)           \
    X(COUNT_MARKS, count_marks)       \
    COLLECTING_KERNELS(X)             \
    STEPWISE_KERNELS(X)

/* The parameters of ADD_ENTRIES. The factor of integers is the seed. Floats may be rounded by it, as the
 * optimizers' weights are. */
enum { ENTRIES_FACTOR, ENTRIES_ROUND_STOCHASTICALLY };

/* Those of APPEND_ENTRIES, that of MARK_MERGED, and that of MULTIPLY_PAIRS, which has them listed in order.
 */
enum { APPEND_AT, APPEND_COPIES };
enum { MERGE_INTERSECTS };
enum { PAIRS_MERGED };

#endif
