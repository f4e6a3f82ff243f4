/* The fault sweep's linear algebra. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

SWEEP(matmul, 0, MAKES(xm_matmul(T(MATRIX), T(TURNED))))
SWEEP(gemm, WRITES(CLONE), xm_gemm(T(CLONE), T(MATRIX), T(TURNED), 2, 3))
SWEEP(gemm_overlapping, WRITES(OTHER) | WRITES(TURNED), xm_gemm(T(TURNED), T(MATRIX), T(OTHER), 2, 3))
SWEEP(einsum, 0, MAKES(xm_einsum("ij,jk->ki", T(MATRIX), T(TURNED))))
SWEEP(einsum_summing, 0, MAKES(xm_einsum("ij,kl->ki", T(MATRIX), T(TURNED))))
SWEEP(einsum_element_by_element, 0, MAKES(xm_einsum("ij,kj->ikj", T(MATRIX), T(TURNED))))
SWEEP(add_by_labels, 0, MAKES(xm_add_by_labels("ij,ji", T(MATRIX), T(TURNED))))

static XTensor *others[2]; /* the results beside scene->result */

static XStatus then_release_others(XStatus status) {
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        xm_release(others[i]);
        others[i] = NULL;
    }
    return status;
}

/* PER_ROW as four matrices of one positive element. */
static XTensor *positive_matrices(Scene *scene) {
    return others[1] = xm_reshape(T(PER_ROW), XM_SHAPE(4, 1, 1));
}

#define MAKES_AMONG_OTHERS(call) then_release_others(MAKES(call))

SWEEP(einsum_permuting, 0,
      MAKES_AMONG_OTHERS(xm_einsum("abk,ck->acb", others[1] = xm_reshape(T(MATRIX), XM_SHAPE(2, 2, 4)),
                                   T(TURNED))))
SWEEP(cholesky, 0, MAKES_AMONG_OTHERS(xm_cholesky(positive_matrices(scene))))
SWEEP(cholesky_nowait, 0, MAKES_AMONG_OTHERS(xm_cholesky_nowait(T(TURNED), others)))
SWEEP(cholesky_solve, 0, MAKES(xm_cholesky_solve(T(TURNED), T(PER_ROW))))
SWEEP(lstsq, 0, MAKES(xm_lstsq(T(TURNED), T(MATRIX))))
SWEEP(lstsq_batched, 0,
      MAKES_AMONG_OTHERS(xm_lstsq(positive_matrices(scene), others[0] = xm_slice(T(PER_ROW), 0, 0, 1, 1))))
SWEEP(cholesky_solve_by_columns, 0, MAKES(xm_cholesky_solve(T(TURNED), T(MATRIX))))
SWEEP(einsum_of_rows, 0, MAKES(xm_einsum("ij,ij->i", T(MATRIX), T(TURNED))))
SWEEP(lstsq_nowait, 0, MAKES_AMONG_OTHERS(xm_lstsq_nowait(T(MATRIX), T(PER_ROW), others)))
SWEEP(qr, 0, then_release_others(xm_qr(T(MATRIX), &scene->result, others)))
SWEEP(svd, 0, then_release_others(xm_svd(T(TURNED), &scene->result, &others[0], &others[1])))
SWEEP(singular_values, 0, MAKES(xm_singular_values(T(MATRIX))))
SWEEP(matrix_rank, 0, MAKES(xm_matrix_rank(T(MATRIX), 0)))
SWEEP(null_space, 0, MAKES_AMONG_OTHERS(xm_null_space(T(MATRIX), 0, others)))
SWEEP(dot, 0, MAKES(xm_dot(T(MATRIX), T(TURNED), XM_AXIS(-2) | XM_AXIS(-1))))
SWEEP(norm, 0, MAKES(xm_norm(T(TURNED), XM_AXIS(-1), XM_NORM_2)))
