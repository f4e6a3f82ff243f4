/* Operations on tensors. These rules hold for all of them, whichever header declares them:
 *
 * Devices  An operation runs where its operands lie, on the thread's current stream. Operands on different
 *          devices, or of different dtypes, are XM_ERR_ARGUMENT; nothing is moved or converted unasked.
 * Results  A result is new and row-major, and lies in the first argument's pool, unless the thread has
 *          named one with xm_pool_set_results. Workspace comes from that pool too, and is back when the call
 *          returns; a product on a GPU takes from 256 KiB to 32 MiB: for two real matrices, about half its
 *          largest operand. If the pool is full and does not spill, the device's default one may stand in.
 *          The same call on the same device gives the same bits. On the host, a dense product or a
 *          factorization does so for the same number of threads, and all else for any number.
 * Dtypes   "Floats" are the real ones, from f8 to f64. Those under 32 bits are computed in f32 and rounded
 *          once, to nearest even; e4m3 has no infinity, and overflows to NaN. Vector elements compute lane by
 *          lane. A dtype that an operation does not take is XM_ERR_UNSUPPORTED.
 * Waiting  Nothing crosses the bus or waits for a GPU, unless its contract says so.
 * Views    Any view will do as an operand.
 * Sparse   So will a sparse tensor. A result is dense, except as sparse.h tells.
 * Outputs  A NULL pointer for a further result is XM_ERR_ARGUMENT, unless it is said to be optional.
 */
#ifndef XMEM_OPS_H
#define XMEM_OPS_H

#include <stdbool.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The matrix product as NumPy's matmul: [..., m, k] by [..., k, n] gives [..., m, n], and the leading axes
 * broadcast. An operand of rank 1 is a row on the left or a column on the right, and that axis is left out of
 * the result. For f16, bf16, f32, f64, c64 and c128, without vector lanes. As in any BLAS, a term or a
 * partial sum that overflows gives infinity or NaN. A dense factor is copied first, unless one of its last
 * two axes has stride 1 and its rows or columns do not overlap.
 *
 * Dense products of f16 and bf16 are summed in f32 and rounded once. A CPU with instructions for bf16 may
 * take subnormal bf16 factors, terms and sums, those under 2^-126, as 0. XMEM_ISA=avx512 keeps them.
 *
 * Either side may be sparse, or a transposed view of a sparse tensor. The work then follows its entries and
 * the size of the result, and an element that it does not store adds nothing, even against an infinity. The
 * result is dense. The entries are sorted on each call if the factor is a permuted view, or stands
 * untransposed on the right of a dense one. If both sides are sparse, the work follows the products of
 * entries that occur, and xm_sparse_matmul gives a sparse result. */
XTensor *xm_matmul(const XTensor *a, const XTensor *b);

/* Whether the calling thread's dense products of f32 and c64, those within xm_gemm, xm_einsum, layers and
 * attention too, may round their factors to TF32 on a GPU: 10 bits of fraction, at several times the speed.
 * The sums stay in f32, and factorizations and the smallest real products are not affected. A thread starts
 * with false. It returns the earlier setting. */
bool xm_allow_tf32(bool allowed);

#ifdef __cplusplus
}
#endif

#endif
