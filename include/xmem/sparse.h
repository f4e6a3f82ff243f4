/* Sparse tensors store sorted keys and their values; every other element is zero. Both lie in one block, so
 * memory and transfers follow the entries, whatever the shape. They can be transposed, permuted, reshaped,
 * squeezed and unsqueezed as views; slicing and expanding are XM_ERR_UNSUPPORTED. xm_read and xm_write sort
 * or spread the entries on the host, and other calls work on the tensor's own device.
 *
 * Every operation reads a sparse operand as the dense tensor that it stands for. What keeps zeros zero
 * follows the entries:
 * - The result is sparse for such element-wise operations, as elementwise.h tells, and for xm_dropout,
 *   xm_gather, and xm_concatenate and xm_stack of sparse parts. xm_gather waits for its number of entries.
 * - It is dense for xm_matmul, xm_linear, xm_dot, xm_norm and the reductions, and its size counts too.
 * All others take a dense copy first. The entries are sorted where an operation needs them in another order,
 * with up to 72 bytes of workspace for each. */
#ifndef XMEM_SPARSE_H
#define XMEM_SPARSE_H

#include <stdbool.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `keys` are row-major element numbers, in any order; values with equal keys are summed, floats in f64 and
 * booleans by "or". A key outside the shape is XM_ERR_ARGUMENT. Thousands of keys that do not rise are sorted
 * as by xm_from_coo if the pool has room for that, and else on the host. */
XTensor *xm_sparse(XMem *pool, XDType dtype, XShape shape, size_t count, const int64_t *keys,
                   const void *values);

/* False for NULL. */
bool xm_is_sparse(const XTensor *tensor);

/* The entries that a sparse tensor stores; the element count of a dense one; 0 for NULL. */
int64_t xm_stored_count(const XTensor *tensor);

typedef struct {
    size_t count;
    const int64_t *keys; /* rising row-major element numbers */
    void *values;        /* writable under XM_WRITE */
} XEntries;

/* Locks a sparse tensor as xm_lock does a dense one, and gives its entries on its own device. A permuted view
 * is XM_ERR_UNSUPPORTED. While it is locked, replacing its entries is XM_ERR_IN_USE. */
XStatus xm_lock_sparse(XTensor *tensor, XAccess access, XEntries *entries);

/* The same values in the other layout, made on the tensor's own device and placed as an operation's result
 * is; a clone, in its own pool, if it has that layout already. xm_to_sparse stores the elements that are not
 * zero, and waits to learn their number. xm_to_dense of a permuted view takes twice its result's memory. */
XTensor *xm_to_dense(const XTensor *tensor);
XTensor *xm_to_sparse(const XTensor *tensor);

/* A sparse tensor of the elements that are not zero, whatever the tensor stores. It waits likewise. */
XTensor *xm_drop_zeros(const XTensor *tensor);

/* As xm_sparse, with the same bits, from vectors on one device, of which the keys are integers of any width.
 * It waits for a verdict on them and for their number, and takes up to 64 bytes of workspace for each. */
XTensor *xm_from_coo(const XTensor *keys, const XTensor *values, XShape shape);

/* The product of two sparse matrices as a sparse one, in which a sum that comes to zero may be stored. Dtypes
 * are as for xm_matmul, and sums are in f64. Its time follows the pairs of entries that meet, and it waits
 * for their number and the result's. Its workspace follows the factors' entries. A GPU, and the host beyond
 * 2^23 columns, also list the pairs of some rows at a time: about 2^24 of 64 bytes, or an eighth of the
 * pool's limit. If there are several lists, the result is copied once. */
XTensor *xm_sparse_matmul(const XTensor *a, const XTensor *b);

/* Compressed rows: the entries of row i are those from row_starts[i] to before row_starts[i + 1], and their
 * columns rise. */
typedef struct {
    XTensor *row_starts, *columns; /* XM_I64 vectors */
    XTensor *values;
} XCsr;

/* Makes three new tensors on the device of a sparse matrix, or leaves all NULL. A transposed view gives the
 * compressed columns of its source. */
XStatus xm_to_csr(const XTensor *matrix, XCsr *csr);

/* The reverse, for a matrix of `width` columns, from vectors on one device. The first two hold integers
 * of any width. A matrix of SciPy's needs sum_duplicates first. Row starts or columns that break the rule
 * above are XM_ERR_ARGUMENT from this call, which waits for an 8-byte verdict on them and names the first
 * place at fault. */
XTensor *xm_from_csr(XCsr csr, int64_t width);

#ifdef __cplusplus
}
#endif

#endif
