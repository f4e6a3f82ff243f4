/* The kernels of sparse tensors.
 *
 * SPARSE_PRODUCT   c [..., m, n], a [..., m, k] and b [..., k, n]. c and b have any strides, and a is sparse
 *                  with row-major keys.
 * SORT_ENTRIES     A row-major sparse tensor, a permuted one to copy it from, and two SortItems an entry.
 * COUNT_ENTRIES    As i64: the elements that are not zero, and those before each tile of ENTRY_TILE
 *                  elements. Then the dense tensor, of any dtype.
 * COLLECT_ENTRIES  A sparse tensor with room for that total, the counts before the tiles, and the dense one.
 */
#ifndef XMEM_CORE_SPARSE_LIST_H
#define XMEM_CORE_SPARSE_LIST_H

#define SPARSE_KERNELS(X)             \
    X(SPARSE_PRODUCT, sparse_product) \
    X(SORT_ENTRIES, sort_entries)     \
    X(COUNT_ENTRIES, count_entries)   \
    X(COLLECT_ENTRIES, collect_entries)

#endif
