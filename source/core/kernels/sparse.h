/* The kernels of sparse tensors.
 *
 * SPARSE_PRODUCT   c [..., m, n], a [..., m, k] and b [..., k, n]. c and b have any strides, and a is sparse
 *                  with row-major keys.
 * ENTRY_PRODUCT    The same with a row-major c, and with b sparse as a is; then, for 16-bit floats, as many
 *                  f32 as c has elements.
 * COUNT_ENTRIES    As i64: the elements that are not zero, and those before each tile of ENTRY_TILE
 *                  elements. Then the dense tensor, of any dtype.
 * COLLECT_ENTRIES  A sparse tensor with room for that total, the counts before the tiles, and the dense one.
 *
 * The others are made of independent steps, and sparse/steps.h has their operands.
 */
#ifndef XMEM_CORE_KERNELS_SPARSE_H
#define XMEM_CORE_KERNELS_SPARSE_H

#define STEPWISE_KERNELS(X)         \
    X(ADD_ENTRIES, add_entries)     \
    X(STORE_ENTRIES, store_entries) \
    X(VIEW_KEYS, view_keys)         \
    X(PICK_ENTRIES, pick_entries)   \
    X(FIND_ENTRY, find_entry)       \
    X(ROW_STARTS, row_starts)       \
    X(COLUMNS, columns)             \
    X(CSR_KEYS, csr_keys)

#define SPARSE_KERNELS(X)               \
    X(SPARSE_PRODUCT, sparse_product)   \
    X(ENTRY_PRODUCT, entry_product)     \
    X(COUNT_ENTRIES, count_entries)     \
    X(COLLECT_ENTRIES, collect_entries) \
    STEPWISE_KERNELS(X)

/* The parameters of ADD_ENTRIES. The factor of integers is the seed. Floats may be rounded by it, as the
 * optimizers' weights are. */
enum { ENTRIES_FACTOR, ENTRIES_ROUND_STOCHASTICALLY };

#endif
