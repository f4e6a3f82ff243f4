/* Linear algebra on the host. LAPACKE's _work calls allocate nothing in column-major order. */
#include <cblas.h>
#include <lapacke.h>
#include <limits.h>

#include "core/blas.h"
#include "core/cpu/kernels.h"
#include "core/linalg/chore.h"
#include "core/linalg/fold.h"

/* ---- workspace ---- */

enum { PANEL = 64 };       /* the most columns that LAPACK takes at once */
enum { SVD_INTEGERS = 8 }; /* for each row of a square */

/* The numbers of workspace with which a routine runs in its blocked form. */
static int64_t work_numbers(const KernelCall *call) {
    int64_t n = stack_columns(&call->operand[0]);
    if (call->id == KERNEL_SVD)
        return (call->parameter[0] != 0 ? 4 * n * n : 0) + (2 * PANEL + 10) * n;
    return call->id == KERNEL_HOUSEHOLDER ? n * PANEL : (n + PANEL + 1) * PANEL;
}

static int work_length(const KernelCall *call) {
    return (int)lesser(work_numbers(call), INT_MAX);
}

static size_t work_bytes(const KernelCall *call) {
    return (size_t)work_length(call) * xm_dtype_size(call->operand[0].dtype);
}

XStatus cpu_linalg_workspace(const KernelCall *call, size_t *bytes) {
    int n = stack_columns(&call->operand[0]);
    if (call->id != KERNEL_SVD) {
        *bytes = call->id == KERNEL_HOUSEHOLDER || call->id == KERNEL_REFLECT ? work_bytes(call) : 0;
        return XM_OK;
    }
    if (work_numbers(call) > INT_MAX)
        return fail(XM_ERR_UNSUPPORTED, "%d singular vectors need more workspace than LAPACK can count", n);
    *bytes = work_bytes(call) + SVD_INTEGERS * (size_t)n * sizeof(lapack_int);
    return XM_OK;
}

/* ---- OpenBLAS and LAPACK ---- */

static enum CBLAS_TRANSPOSE transposition(bool transposed) {
    return transposed ? CblasTrans : CblasNoTrans;
}

XStatus cpu_gemm(const KernelCall *call) {
    const Operand *c = &call->operand[0];
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    BlasMatrix left = blas_matrix(&a->layout);
    BlasMatrix right = blas_matrix(&b->layout);
    int rank = c->layout.rank - 2;
#define GEMM(function, Real)                                                                                \
    function(CblasRowMajor, transposition(left.transposed), transposition(right.transposed),                \
             (int)last_dim(c, 2), (int)last_dim(c, 1), (int)last_dim(a, 1), (Real)call->parameter[0],       \
             (void *)matrix_at(a, rank, i), (int)left.lead, (void *)matrix_at(b, rank, i), (int)right.lead, \
             (Real)call->parameter[1], (void *)matrix_at(c, rank, i), (int)blas_matrix(&c->layout).lead)
    for (int64_t i = 0; i < count_over(&c->layout, rank); i++) {
        if (c->dtype == XM_F32)
            GEMM(cblas_sgemm, float);
        else
            GEMM(cblas_dgemm, double);
    }
#undef GEMM
    return XM_OK;
}

XStatus cpu_cholesky(const KernelCall *call) {
    const Operand *a = &call->operand[0];
    int32_t *status = stack_at(&call->operand[1], 0);
    int n = stack_rows(a);
    for (int64_t i = 0; i < stack_count(a); i++)
        status[i] = BY_DTYPE(a->dtype, LAPACKE_spotrf_work, LAPACKE_dpotrf_work, LAPACK_COL_MAJOR, 'U', n,
                             stack_at(a, i), n);
    return XM_OK;
}

/* For the routines that can object to their arguments alone. */
static XStatus lapack_check(lapack_int info, const char *routine) {
    return info == 0 ? XM_OK : fail(XM_ERR_DEVICE, "LAPACK's %s refused argument %d", routine, (int)-info);
}

XStatus cpu_householder(const KernelCall *call) {
    const Operand *a = &call->operand[0];
    void *work = workspace_start(call);
    for (int64_t i = 0; i < stack_count(a); i++)
        TRY(lapack_check(BY_DTYPE(a->dtype, LAPACKE_sgeqrf_work, LAPACKE_dgeqrf_work, LAPACK_COL_MAJOR,
                                  stack_rows(a), stack_columns(a), stack_at(a, i), stack_rows(a),
                                  stack_at(&call->operand[1], i), work, work_length(call)),
                         "geqrf"));
    return XM_OK;
}

XStatus cpu_reflect(const KernelCall *call) {
    const Operand *c = &call->operand[0];
    const Operand *q = &call->operand[1];
    char orientation = call->parameter[0] != 0 ? 'T' : 'N';
    int m = stack_rows(c);
    void *work = workspace_start(call);
    for (int64_t i = 0; i < stack_count(c); i++)
        TRY(lapack_check(BY_DTYPE(c->dtype, LAPACKE_sormqr_work, LAPACKE_dormqr_work, LAPACK_COL_MAJOR, 'L',
                                  orientation, m, stack_columns(c), stack_order(q), stack_at(q, i), m,
                                  stack_at(&call->operand[2], i), stack_at(c, i), m, work, work_length(call)),
                         "ormqr"));
    return XM_OK;
}

XStatus cpu_solve_triangle(const KernelCall *call) {
    const Operand *b = &call->operand[0];
    const Operand *r = &call->operand[1];
    for (int64_t i = 0; i < stack_count(b); i++)
        BY_DTYPE(b->dtype, cblas_strsm, cblas_dtrsm, CblasColMajor, CblasLeft, CblasUpper,
                 transposition(call->parameter[0] != 0), CblasNonUnit, stack_order(r), stack_columns(b), 1,
                 stack_at(r, i), stack_rows(r), stack_at(b, i), stack_rows(b));
    return XM_OK;
}

XStatus cpu_svd(const KernelCall *call) {
    const Operand *squares = &call->operand[0];
    const Operand *values = &call->operand[1];
    int32_t *status = stack_at(&call->operand[2], 0);
    char vectors = call->parameter[0] != 0 ? 'A' : 'N';
    int n = stack_rows(squares);
    int64_t count = stack_count(values);
    void *work = workspace_start(call);
    void *integers = workspace_start(call) + work_bytes(call);
    for (int64_t i = 0; i < count; i++)
        status[i] =
            BY_DTYPE(squares->dtype, LAPACKE_sgesdd_work, LAPACKE_dgesdd_work, LAPACK_COL_MAJOR, vectors, n,
                     n, stack_at(squares, i), n, stack_at(values, i), stack_at(squares, count + i), n,
                     stack_at(squares, 2 * count + i), n, work, work_length(call), integers);
    return XM_OK;
}

/* ---- the library's own kernels ---- */

static void do_chore(const KernelCall *call, int64_t begin, int64_t end) {
    Chore chore = chore_of(call);
    int64_t rows = last_dim(&call->operand[0], 2);
    int64_t width = chore_width(call);
    for (int64_t matrix = begin; matrix < end; matrix++)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < width; column++)
                chore_at(call, chore, matrix, row, column);
}

XStatus cpu_chore(const KernelCall *call) {
    cpu_for(call, stack_count(&call->operand[0]), last_stride(&call->operand[0], 3), do_chore);
    return XM_OK;
}

XStatus cpu_first_failure(const KernelCall *call) {
    int64_t *first = stack_at(&call->operand[0], 0);
    *first = 0;
    while (*first < stack_count(&call->operand[1]) && !has_failed(call, *first))
        ++*first;
    return XM_OK;
}

static void fold_stretches(const KernelCall *call, int64_t begin, int64_t end) {
    Fold fold = (Fold)call->parameter[0];
    for (int64_t item = begin; item < end; item++) {
        double scale =
            fold_needs_scale(call, fold) ? fold_scale(fold_share(call, FOLD_LARGEST, 1, item, 0, 1)) : 1;
        fold_finish(call, fold, scale, item, fold_share(call, fold, scale, item, 0, 1));
    }
}

XStatus cpu_fold_vectors(const KernelCall *call) {
    cpu_for(call, operand_count(&call->operand[0]), lesser(last_dim(&call->operand[1], 1), FOLD_STRETCH),
            fold_stretches);
    return XM_OK;
}
