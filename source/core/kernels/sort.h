/* The one kernel that sorts.
 *
 * SORT  The first k of each row in order [rows, k], and their places in the row as i64 [rows, k], each
 *       only if it is wanted; the source [rows, length]; and the workspace, if sort/sorting.h asks for any.
 *       All are row-major. The parameters are in sort/sorting.h.
 */
#ifndef XMEM_CORE_KERNELS_SORT_H
#define XMEM_CORE_KERNELS_SORT_H

#define SORT_KERNELS(X) X(SORT, sort)

#endif
