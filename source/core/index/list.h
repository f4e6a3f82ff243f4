/* The kernels that follow indices.
 *
 * ASSIGN_AT        The destination [rows..., length] and the values [rows..., n], of any dtype, rank 2 or
 *                  more, and perhaps empty; the indices [n], n > 0; and the table of index.h if it is needed.
 * GATHER           The result [rows..., n] and the source [rows..., length]; the rest as for ASSIGN_AT.
 * SCATTER_ADD      As ASSIGN_AT, with two SortItems an index for the table. (length + 1) * n fits an i64.
 */
#ifndef XMEM_CORE_INDEX_LIST_H
#define XMEM_CORE_INDEX_LIST_H

#define INDEX_KERNELS(X)    \
    X(ASSIGN_AT, assign_at) \
    X(GATHER, gather)       \
    X(SCATTER_ADD, scatter_add)

#endif
