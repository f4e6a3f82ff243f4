/* The kernels of linear algebra.
 *
 * PRODUCT         c [..., m, n], a [..., m, k] and b [..., k, n] as blas.h describes, and any workspace.
 * BIASED_PRODUCT  c = a b + bias: one such matrix each, of real numbers, then the vector, and any workspace.
 *                 It and c are row-major, and m, n and k are at least 2.
 *
 * The others are described in linalg/kernels.h.
 */
#ifndef XMEM_CORE_KERNELS_LINALG_H
#define XMEM_CORE_KERNELS_LINALG_H

#define LINALG_KERNELS(X)             \
    X(PRODUCT, product)               \
    X(BIASED_PRODUCT, biased_product) \
    X(CHOLESKY, cholesky)             \
    X(CHOLESKY_SOLVE, cholesky_solve) \
    X(LEAST_SQUARES, least_squares)   \
    X(SOLUTIONS, solutions)           \
    X(HOUSEHOLDER, householder)       \
    X(REFLECT, reflect)               \
    X(SOLVE_TRIANGLE, solve_triangle) \
    X(SVD, svd)                       \
    X(AUXILIARY, auxiliary)           \
    X(FIRST_FAILURE, first_failure)   \
    X(FOLD_VECTORS, fold_vectors)

#endif
