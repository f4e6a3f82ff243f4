/* The kernels of linear algebra.
 *
 * PRODUCT  c [..., m, n], a [..., m, k] and b [..., k, n] as blas.h describes, and any workspace.
 *
 * The others are described in kernels.h.
 */
#ifndef XMEM_CORE_LINALG_LIST_H
#define XMEM_CORE_LINALG_LIST_H

#define LINALG_KERNELS(X)             \
    X(PRODUCT, product)               \
    X(CHOLESKY, cholesky)             \
    X(CHOLESKY_SOLVE, cholesky_solve) \
    X(LEAST_SQUARES, least_squares)   \
    X(SOLUTIONS, solutions)           \
    X(HOUSEHOLDER, householder)       \
    X(REFLECT, reflect)               \
    X(SOLVE_TRIANGLE, solve_triangle) \
    X(SVD, svd)                       \
    X(CHORE, chore)                   \
    X(FIRST_FAILURE, first_failure)   \
    X(FOLD_VECTORS, fold_vectors)

#endif
