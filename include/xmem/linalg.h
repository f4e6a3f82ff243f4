/* Linear algebra on batches of matrices, in f32 and f64. The rules of ops.h hold, and these:
 *
 * Batches  The last two axes of an operand are its matrices, and those before them its batch. The batches of
 *          two operands broadcast as in NumPy. A batch or a matrix may be empty.
 * Sizes    A matrix to be factored or solved for has fewer than 2^31 elements, or it is XM_ERR_UNSUPPORTED.
 *          The same goes for a solution and a null space.
 * Failure  A call that can fail with XM_ERR_NUMERIC waits for its device, and names the first matrix at fault
 *          by its row-major index in its own batch. It reads back at most 1 KiB, once or twice. The _nowait
 *          forms give a status for each instead.
 * Rank     The default tolerance for m by n matrices is 8 sqrt(max(m, n)) times the dtype's epsilon.
 * Range    xm_lstsq, QR, the SVD and xm_norm hold for any finite numbers, subnormal ones too: a result is
 *          infinite only if its value is out of range. A Cholesky factor cannot overflow, and that of a
 *          subnormal matrix has no more digits than it. xm_gemm, xm_dot and xm_cholesky_solve are plain sums
 *          of products, in which an overflow gives infinity or NaN.
 * Memory   What a factorization overwrites is copied first. A matrix that broadcasts is factored once for
 *          each place in the batch: to share one, put its right-hand sides side by side.
 */
#ifndef XMEM_LINALG_H
#define XMEM_LINALG_H

#include "reduce.h"

#ifdef __cplusplus
extern "C" {
#endif

/* c = alpha a b + beta c in place, for c [..., m, n], a [..., m, k] and b [..., k, n], whose batches
 * broadcast to that of c. Each dimension is under 2^31. To transpose any of them, pass a view. If alpha is 0,
 * a and b are not read, and if beta is 0, neither is c. A factor that overlaps c is read as it was before the
 * call. A c that repeats elements is XM_ERR_ARGUMENT. */
XStatus xm_gemm(XTensor *c, const XTensor *a, const XTensor *b, double alpha, double beta);

/* The lower factor l of each symmetric matrix, a = l l', with zeros above the diagonal. Only the lower
 * triangle of a is read. XM_ERR_NUMERIC if a matrix is not positive definite, or not finite. */
XTensor *xm_cholesky(const XTensor *a);

/* The x [..., n, k] for which l l' x = b, given factors l [..., n, n] as from xm_cholesky and b [..., n, k].
 * A b of rank 1 is one column, and that axis is left out of the result. Only the lower triangle of l is read,
 * and it is not checked: a zero on its diagonal gives values that are not finite. It does not wait. */
XTensor *xm_cholesky_solve(const XTensor *l, const XTensor *b);

/* The x [..., n, k] that minimizes the length of each column of a x - b, for a [..., m, n] and b [..., m, k].
 * If m < n it is the shortest x that solves a x = b. A b of rank 1 is as in xm_cholesky_solve.
 *
 * XM_ERR_NUMERIC if a matrix of a is not finite or lacks full rank. It lacks it if, in the R of its QR
 * factorization (of its transpose if m < n), a diagonal element is within the default tolerance of zero,
 * relative to the largest element on the diagonal or in its column. The QR has no pivoting, so a nearly
 * singular matrix can pass: xm_matrix_rank is the reliable test. */
XTensor *xm_lstsq(const XTensor *a, const XTensor *b);

/* As xm_cholesky and xm_lstsq, but without waiting. *status becomes a new i32 tensor of the batch's shape,
 * beside the result, with XM_OK or XM_ERR_NUMERIC for each matrix. The result of one at fault is all NaN, and
 * the others are unaffected. A system is also at fault if its solution is not finite, and may be if it lies
 * so near an end of the dtype's range that xm_lstsq would rescale it. */
XTensor *xm_cholesky_nowait(const XTensor *a, XTensor **status);
XTensor *xm_lstsq_nowait(const XTensor *a, const XTensor *b, XTensor **status);

/* a = q r for a [..., m, n], singular too. With p = min(m, n), q [..., m, p] has orthonormal columns and
 * r [..., p, n] has zeros below its diagonal, whose signs may differ between devices. It does not wait. */
XStatus xm_qr(const XTensor *a, XTensor **q, XTensor **r);

/* a = u diag(s) vt for a [..., m, n]. With p = min(m, n), u [..., m, p] has orthonormal columns,
 * vt [..., p, n] has orthonormal rows, and s [..., p] descends and is not negative. The signs of the vectors
 * may differ between devices. XM_ERR_NUMERIC if a matrix is not finite or the iteration does not converge;
 * the same goes for the three calls that follow. On a GPU with p over 32, cuSOLVER also waits after each
 * sweep of the iteration, and reads back one number that no counter of traffic shows. A GPU's vectors are
 * orthogonal only to about 10 p epsilons. */
XStatus xm_svd(const XTensor *a, XTensor **u, XTensor **s, XTensor **vt);

/* The s of xm_svd, without the cost of the vectors. */
XTensor *xm_singular_values(const XTensor *a);

/* For each matrix, as i64, the number of singular values above `tolerance` times the largest. 0 means the
 * default tolerance; a negative one or NaN is XM_ERR_ARGUMENT. */
XTensor *xm_matrix_rank(const XTensor *a, double tolerance);

/* For a [..., m, n], matrices [..., n, n] whose first `rank` columns are zero, and whose others are an
 * orthonormal basis of the null space. So z z' projects onto it, whatever the rank of each matrix. `rank` is
 * optional, and receives the ranks, counted as by xm_matrix_rank. */
XTensor *xm_null_space(const XTensor *a, double tolerance, XTensor **rank);

/* xm_sum(xm_multiply(a, b), axes), without the products in memory, and summed in f64. Like xm_norm, it is
 * fastest over the last axes, and copies an operand whose strides cannot make one axis of the set. One that
 * is broadcast along only a part of the set is copied with those repeats, which may be as many as the
 * products. With XM_MAX_RANK axes, the empty set is XM_ERR_UNSUPPORTED for both. */
XTensor *xm_dot(const XTensor *a, const XTensor *b, XAxes axes);

/* The sum of the magnitudes; the root of the sum of the squares, which for matrices is the Frobenius norm;
 * and the largest magnitude. */
typedef enum { XM_NORM_1 = 1, XM_NORM_2, XM_NORM_MAX } XNorm;

/* The norms of the elements along a set of axes, taken as one vector and summed in f64. That of no elements
 * is 0, and NaN gives NaN. The squares neither overflow nor vanish where the norm itself is in range. */
XTensor *xm_norm(const XTensor *x, XAxes axes, XNorm norm);

#ifdef __cplusplus
}
#endif

#endif
