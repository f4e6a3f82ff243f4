/* Linear algebra on the host. LAPACKE's _work calls allocate nothing in column-major order. */
#include <cblas.h>
#include <lapacke.h>
#include <limits.h>

#include "core/blas.h"
#include "core/cpu/openblas.h"
#include "core/cpu/run.h"
#include "core/linalg/auxiliary.h"

/* ---- workspace ---- */

enum { PANEL = 64 };       /* the most columns that LAPACK takes at once */
enum { SVD_INTEGERS = 8 }; /* for each row of a square */

/* The numbers of workspace with which a routine runs in its blocked form. A panel has no more reflections
 * than the matrix has rows. */
static int64_t work_numbers(const KernelCall *call) {
    int64_t n = stack_columns(&call->operand[0]);
    if (call->id == KERNEL_SVD)
        return (call->parameter[0] != 0 ? 4 * n * n : 0) + (2 * PANEL + 10) * n;
    return n * (lesser(PANEL, stack_rows(&call->operand[0])) + 1) + (int64_t)(PANEL + 1) * PANEL;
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
        *bytes =
            call->id == KERNEL_LEAST_SQUARES || call->id == KERNEL_HOUSEHOLDER || call->id == KERNEL_REFLECT
                ? work_bytes(call)
                : 0;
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

/* Fills the index-th of row-major matrices: each row from the same one of `from`, up to the diagonal if
 * `lower` says so, and then with zeros. */
static void copy_matrix(const Operand *to, const Operand *from, int64_t index, bool lower) {
    int64_t columns = last_dim(to, 1);
    size_t element_bytes = xm_dtype_size(to->dtype);
    char *array = stack_at(to, index);
    for (int64_t row = 0; row < last_dim(to, 2); row++, array += (size_t)columns * element_bytes) {
        int64_t copied = lower ? row + 1 : columns;
        run_widen((Run){from, index * last_stride(from, 3) + row * last_stride(from, 2), copied}, array);
        memset(array + (size_t)copied * element_bytes, 0, (size_t)(columns - copied) * element_bytes);
    }
}

static bool has_sound_pivots(Reals factor, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        double pivot = real_at(factor, i * n + i);
        if (!isfinite(pivot) || pivot <= 0)
            return false;
    }
    return true;
}

/* A row-major lower triangle is a column-major upper one, so the result is factored where it lies. */
static XStatus cholesky(const KernelCall *call) {
    const Operand *factors = &call->operand[0];
    int32_t *status = stack_at(&call->operand[2], 0);
    int n = stack_rows(factors);
    for (int64_t i = 0; i < stack_count(factors); i++) {
        Reals factor = {stack_at(factors, i), factors->dtype};
        copy_matrix(factors, &call->operand[1], i, true);
        lapack_int info = BY_DTYPE(factor.dtype, LAPACKE_spotrf_work, LAPACKE_dpotrf_work, LAPACK_COL_MAJOR,
                                   'U', n, factor.data, n);
        status[i] = info == 0 && has_sound_pivots(factor, n) ? XM_OK : XM_ERR_NUMERIC;
        for (int64_t place = 0; status[i] != XM_OK && place < (int64_t)n * n; place++)
            set_real(factor, place, NAN);
    }
    return XM_OK;
}

static XStatus cholesky_solve(const KernelCall *call) {
    const Operand *x = &call->operand[0];
    const Operand *l = &call->operand[1];
    BlasMatrix form = blas_matrix(&l->layout);
    enum CBLAS_UPLO triangle = form.transposed ? CblasUpper : CblasLower;
    int n = (int)last_dim(x, 2);
    int k = (int)last_dim(x, 1);
    for (int64_t i = 0; i < stack_count(x); i++) {
        copy_matrix(x, &call->operand[2], i, false);
        for (int pass = 0; pass < 2; pass++) {
            enum CBLAS_TRANSPOSE orientation = transposition(form.transposed == (pass == 0));
            if (k == 1)
                BY_DTYPE(x->dtype, cblas_strsv, cblas_dtrsv, CblasRowMajor, triangle, orientation,
                         CblasNonUnit, n, stack_at(l, i), (int)form.lead, stack_at(x, i), 1);
            else
                BY_DTYPE(x->dtype, cblas_strsm, cblas_dtrsm, CblasRowMajor, CblasLeft, triangle, orientation,
                         CblasNonUnit, n, k, 1, stack_at(l, i), (int)form.lead, stack_at(x, i), k);
        }
    }
    return XM_OK;
}

/* For the routines that can object to their arguments alone. */
static XStatus lapack_check(lapack_int info, const char *routine) {
    return info == 0 ? XM_OK : fail(XM_ERR_DEVICE, "LAPACK's %s refused argument %d", routine, (int)-info);
}

/* Returns the place after the copy. */
static char *copy_by_columns(char *array, const Operand *from, int64_t index) {
    Operand turned = *from;
    layout_swap_axes(&turned.layout, 1, 2);
    for (int64_t column = 0; column < last_dim(from, 1); column++) {
        run_widen(
            (Run){&turned, index * last_stride(from, 3) + column * last_stride(from, 1), last_dim(from, 2)},
            array);
        array += (size_t)last_dim(from, 2) * xm_dtype_size(from->dtype);
    }
    return array;
}

/* The workspace begins with the reflectors' scales. */
static XStatus least_squares(const KernelCall *call) {
    const Operand *stack = &call->operand[0];
    int m = stack_rows(stack);
    int n = (int)last_dim(&call->operand[1], 1);
    int k = stack_columns(stack) - n;
    void *scales = workspace_start(call);
    void *work = workspace_start(call) + (size_t)n * xm_dtype_size(stack->dtype);
    int length = work_length(call) - n;
    for (int64_t i = 0; i < stack_count(stack); i++) {
        void *a = stack_at(stack, i);
        void *b = copy_by_columns(a, &call->operand[1], i);
        copy_by_columns(b, &call->operand[2], i);
        TRY(lapack_check(BY_DTYPE(stack->dtype, LAPACKE_sgeqrf_work, LAPACKE_dgeqrf_work, LAPACK_COL_MAJOR, m,
                                  n, a, m, scales, work, length),
                         "geqrf"));
        TRY(lapack_check(BY_DTYPE(stack->dtype, LAPACKE_sormqr_work, LAPACKE_dormqr_work, LAPACK_COL_MAJOR,
                                  'L', 'T', m, k, n, a, m, scales, b, m, work, length),
                         "ormqr"));
        BY_DTYPE(stack->dtype, cblas_strsm, cblas_dtrsm, CblasColMajor, CblasLeft, CblasUpper, CblasNoTrans,
                 CblasNonUnit, n, k, 1, a, m, b, m);
    }
    return XM_OK;
}

static XStatus householder(const KernelCall *call) {
    const Operand *a = &call->operand[0];
    void *work = workspace_start(call);
    for (int64_t i = 0; i < stack_count(a); i++)
        TRY(lapack_check(BY_DTYPE(a->dtype, LAPACKE_sgeqrf_work, LAPACKE_dgeqrf_work, LAPACK_COL_MAJOR,
                                  stack_rows(a), stack_columns(a), stack_at(a, i), stack_rows(a),
                                  stack_at(&call->operand[1], i), work, work_length(call)),
                         "geqrf"));
    return XM_OK;
}

static XStatus reflect(const KernelCall *call) {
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

static XStatus solve_triangle(const KernelCall *call) {
    const Operand *b = &call->operand[0];
    const Operand *r = &call->operand[1];
    for (int64_t i = 0; i < stack_count(b); i++)
        BY_DTYPE(b->dtype, cblas_strsm, cblas_dtrsm, CblasColMajor, CblasLeft, CblasUpper,
                 transposition(call->parameter[0] != 0), CblasNonUnit, stack_order(r), stack_columns(b), 1,
                 stack_at(r, i), stack_rows(r), stack_at(b, i), stack_rows(b));
    return XM_OK;
}

static XStatus svd(const KernelCall *call) {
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

/* Whether no operand has a matrix that any routine would share between threads. */
static bool is_small(const KernelCall *call) {
    enum { LARGEST_SIDE = 16 };
    for (size_t i = 0; i < call->operand_count; i++) {
        const Operand *stack = &call->operand[i];
        if (stack->layout.rank == 3 &&
            (last_dim(stack, 1) > LARGEST_SIDE || last_dim(stack, 2) > LARGEST_SIDE))
            return false;
    }
    return true;
}

#define THROUGH_BLAS(routine)                           \
    XStatus cpu_##routine(const KernelCall *call) {     \
        return blas_run(call, is_small(call), routine); \
    }

THROUGH_BLAS(cholesky)
THROUGH_BLAS(cholesky_solve)
THROUGH_BLAS(least_squares)
THROUGH_BLAS(householder)
THROUGH_BLAS(reflect)
THROUGH_BLAS(solve_triangle)
THROUGH_BLAS(svd)

/* ---- the library's own kernels ---- */

XStatus cpu_solutions(const KernelCall *call) {
    const Operand *x = &call->operand[0];
    const Operand *stack = &call->operand[1];
    int32_t *status = stack_at(&call->operand[2], 0);
    int64_t m = stack_rows(stack);
    int64_t n = last_dim(x, 2);
    int64_t k = last_dim(x, 1);
    for (int64_t matrix = 0; matrix < stack_count(x); matrix++) {
        Reals system = {stack_at(stack, matrix), stack->dtype};
        bool sound = true;
        for (int64_t column = 0; column < n; column++)
            for (int64_t i = 0; i < n; i++)
                sound &= pivot_stands_out(system, 0, m, column, i, call->parameter[0]);
        for (int64_t i = 0; i < n * k; i++)
            set_real(reals_of(x), matrix * n * k + i, sound ? real_at(system, (n + i % k) * m + i / k) : NAN);
        status[matrix] = sound ? XM_OK : XM_ERR_NUMERIC;
    }
    return XM_OK;
}

static void do_auxiliary(const KernelCall *call, int64_t begin, int64_t end) {
    const AuxArgs args = aux_args_of(call);
    for (int64_t matrix = begin; matrix < end; matrix++)
        for (int64_t row = 0; row < args.rows; row++)
            for (int64_t column = 0; column < args.width; column++)
                aux_at(&args, matrix, row, column);
}

XStatus cpu_auxiliary(const KernelCall *call) {
    cpu_for(call, stack_count(&call->operand[0]), last_stride(&call->operand[0], 3), do_auxiliary);
    return XM_OK;
}

XStatus cpu_first_failure(const KernelCall *call) {
    int64_t *first = stack_at(&call->operand[0], 0);
    *first = first_failure(stack_at(&call->operand[1], 0), stack_count(&call->operand[1]));
    return XM_OK;
}
