/* The kernels that follow indices.
 *
 * ASSIGN_AT     The destination [rows..., length] and the values [rows..., n], of any dtype, rank 2 or
 *               more, and perhaps empty; the indices [n], n > 0; and the table of index.h if it is needed.
 * GATHER        The result [rows..., n] and the source [rows..., length]; the rest as for ASSIGN_AT.
 * TAKE_ALONG    The row-major result [...], of rank 1 or more; the source [..., length]; the indices [...].
 * FIND_TARGETS  Unsigned keys [n], and indices of any shape, n > 0. The seed is the length of their axis, and
 *               also the key of an index that is out of range.
 * SCATTER_ADD   The destination and the values as for ASSIGN_AT, but not empty; the sorted keys; and their
 *               places, followed by a word for each chunk of index/scatter.h and each number in a target.
 */
#ifndef XMEM_CORE_KERNELS_INDEX_H
#define XMEM_CORE_KERNELS_INDEX_H

#define INDEX_KERNELS(X)          \
    X(ASSIGN_AT, assign_at)       \
    X(GATHER, gather)             \
    X(TAKE_ALONG, take_along)     \
    X(FIND_TARGETS, find_targets) \
    X(SCATTER_ADD, scatter_add)

#endif
