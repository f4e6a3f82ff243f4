/* Cholesky factors, and the solutions of linear systems. */
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/linalg/job.h"
#include "xmem/linalg.h"

static XStatus check_squares(const XTensor *tensor) {
    TRY(check_factorable(tensor));
    if (rows_of(tensor) != columns_of(tensor))
        return fail(XM_ERR_SHAPE, "it takes square matrices, not %s", tensor_text(tensor).text);
    return XM_OK;
}

/* Ends a _nowait call, and hands out its status if it has succeeded. */
static XTensor *end_with_status(Job *job, XTensor *result, XTensor *status, XTensor **output) {
    if (job_end(job, (XTensor *[]){result, status}, 2) != XM_OK)
        return NULL;
    *output = DELIVER(status);
    return result;
}

/* ---- Cholesky factors ---- */

static XTensor *cholesky(const XTensor *a, XTensor **output) {
    TRY_OR_NULL(check_squares(a));
    Job job;
    job_begin(&job, a, 2);
    XTensor *l = job_matrices(&job, tensor_new, rows_of(a), rows_of(a));
    XTensor *status = job_make(&job, rows_of(a) > 0 ? tensor_new : tensor_zeros, XM_I32, 0, NULL);
    job_cholesky(&job, l, a, status);
    if (output)
        return end_with_status(&job, l, status, output);
    job_require(&job, status, a, "is not positive definite");
    return job_result(&job, l);
}

XTensor *xm_cholesky(const XTensor *a) {
    MAKE_DENSE(a);
    return LIVE(a) ? DELIVER(RECORD(cholesky(a, NULL), NULL, {a})) : MISSING_RESULT();
}

XTensor *xm_cholesky_nowait(const XTensor *a, XTensor **status) {
    MAKE_DENSE(a);
    clear_output(status);
    if (!LIVE(a))
        return MISSING_RESULT();
    return DELIVER(check_output(status, "the status") == XM_OK ? RECORD(cholesky(a, status), NULL, {a})
                                                               : NULL);
}

/* ---- systems ---- */

static XStatus begin_system(Job *job, const XTensor *a, const XTensor *b) {
    TRY(check_alike(a, b));
    TRY(check_factorable(a));
    if (b->rank > 1)
        TRY(check_factorable(b));
    if (b->rank == 0 || (b->rank == 1 ? columns_of(b) : rows_of(b)) != rows_of(a))
        return fail_pair(XM_ERR_SHAPE, "the numbers of rows differ", a, b);
    job_begin(job, a, 2);
    if (b->rank > 2 && !broadcast_dims(a->rank - 2, tensor_dims(a), b->rank - 2, tensor_dims(b), &job->batch))
        return fail_pair(XM_ERR_SHAPE, "the leading axes do not broadcast", a, b);
    return dims_check(job->batch.rank, job->batch.dim, a->element_bytes);
}

/* A vector is one column. */
static const XTensor *as_columns(Job *job, const XTensor *b) {
    if (b->rank > 1)
        return b;
    Layout layout;
    tensor_layout(b, &layout);
    layout_insert_axis(&layout, 1);
    return job_view(job, b, &layout);
}

/* A result of n rows for these right-hand sides. */
static XTensor *make_solutions(Job *job, int64_t n, const XTensor *b) {
    return job_make(job, tensor_new, job->dtype, b->rank == 1 ? 1 : 2, (int64_t[]){n, columns_of(b)});
}

/* A stack of the right-hand sides, with zeros below them to make `height` rows. */
static XTensor *stack_sides(Job *job, const XTensor *b, int64_t height) {
    int64_t given = b->rank == 1 ? columns_of(b) : rows_of(b);
    int64_t sides = b->rank == 1 ? 1 : columns_of(b);
    XTensor *stack = job_matrices(job, height > given ? tensor_scratch_zeros : tensor_scratch, sides, height);
    XTensor *top = job_corner(job, stack, sides, given);
    job_assign(job, top, b->rank == 1 ? b : job_transposed(job, b));
    return stack;
}

/* The top n rows of such a stack, as a result. */
static XTensor *unstack_solutions(Job *job, const XTensor *stack, int64_t n, const XTensor *b) {
    XTensor *x = job_copy(job, tensor_new,
                          job_transposed(job, job_corner(job, stack, b->rank == 1 ? 1 : columns_of(b), n)));
    if (!x || b->rank > 1)
        return x;
    Layout vectors;
    layout_row_major(&vectors, x->rank - 1, tensor_dims(x));
    return job_view(job, x, &vectors);
}

/* One system with several right-hand sides is solved faster with those as columns. */
static XTensor *solve_by_columns(Job *job, const XTensor *l, const XTensor *b) {
    const XTensor *upper = tensor_is_row_major(l) ? l : job_packed(job, l);
    XTensor *sides = stack_sides(job, b, rows_of(l));
    job_solve_triangle(job, sides, upper, TRANSPOSED);
    job_solve_triangle(job, sides, upper, AS_IT_IS);
    return unstack_solutions(job, sides, rows_of(l), b);
}

static XTensor *cholesky_solve(const XTensor *l, const XTensor *b) {
    Job job;
    TRY_OR_NULL(check_squares(l));
    TRY_OR_NULL(begin_system(&job, l, b));
    if (batch_count(&job) == 1 && b->rank > 1 && columns_of(b) > 1)
        return job_result(&job, solve_by_columns(&job, l, b));
    XTensor *x = make_solutions(&job, rows_of(l), b);
    job_cholesky_solve(&job, x, l, as_columns(&job, b));
    return job_result(&job, x);
}

XTensor *xm_cholesky_solve(const XTensor *l, const XTensor *b) {
    MAKE_DENSE(l);
    MAKE_DENSE(b);
    return LIVE(l) && LIVE(b) ? DELIVER(RECORD(cholesky_solve(l, b), NULL, {l, b})) : MISSING_RESULT();
}

typedef enum { AS_GIVEN, RESCALED } Scaling;

/* A tall a = Q R has x = R \ Q' b, and a wide a = R' Q' has x = Q (R' \ b). What is not finite in a spreads
 * to R. */
static XTensor *solve_in_steps(Job *job, const XTensor *a, const XTensor *b, XTensor *status,
                               Scaling scaling) {
    bool tall = rows_of(a) >= columns_of(a);
    int64_t height = tall ? rows_of(a) : columns_of(a);
    XTensor *stack = job_copy(job, tensor_scratch, tall ? job_transposed(job, a) : a);
    XTensor *sides = stack_sides(job, b, height);
    XTensor *of_matrices = scaling == RESCALED ? job_rescale(job, stack) : NULL;
    XTensor *of_sides = scaling == RESCALED ? job_rescale_columns(job, sides) : NULL;
    Reflectors qr = job_householder(job, stack);
    job_auxiliary(job, AUX_JUDGE_RANK, qr.stack, status, rank_tolerance(a));
    if (tall) {
        job_reflect(job, sides, qr, TRANSPOSED);
        job_solve_triangle(job, sides, qr.stack, AS_IT_IS);
    } else {
        job_solve_triangle(job, sides, qr.stack, TRANSPOSED);
        job_reflect(job, sides, qr, AS_IT_IS);
    }
    if (scaling == RESCALED)
        job_unscale_solutions(job, sides, of_matrices, of_sides);
    return unstack_solutions(job, sides, columns_of(a), b);
}

/* Whether KERNEL_LEAST_SQUARES can take the systems, and gains by it. */
static bool are_many_tall_systems(const Job *job, const XTensor *a, const XTensor *b) {
    int64_t columns = columns_of(a) + (b->rank == 1 ? 1 : columns_of(b));
    return rows_of(a) >= columns_of(a) && tensor_count(a) > 0 && tensor_count(b) > 0 &&
           is_worth_batching(batch_count(job), rows_of(a)) && columns < INT32_MAX / rows_of(a);
}

static XTensor *lstsq_rescaled(const XTensor *a, const XTensor *b) {
    Job job;
    TRY_OR_NULL(begin_system(&job, a, b));
    XTensor *status = job_status(&job);
    XTensor *x = solve_in_steps(&job, a, b, status, RESCALED);
    job_require(&job, status, a, "lacks full rank or is not finite");
    return job_result(&job, x);
}

/* Numbers at the ends of the range show as a subnormal pivot or a solution that is not finite. So only
 * systems that have failed pay for being rescaled. */
static XTensor *lstsq(const XTensor *a, const XTensor *b, XTensor **output) {
    Job job;
    TRY_OR_NULL(begin_system(&job, a, b));
    XTensor *status = NULL;
    XTensor *x = NULL;
    if (are_many_tall_systems(&job, a, b)) {
        x = make_solutions(&job, columns_of(a), b);
        status = job_make(&job, tensor_new, XM_I32, 0, NULL);
        job_least_squares(&job, x, a, as_columns(&job, b), status);
    } else {
        status = job_status(&job);
        x = solve_in_steps(&job, a, b, status, AS_GIVEN);
    }
    XTensor *vectors = job_vectors(&job, x, columns_of(a) * (b->rank == 1 ? 1 : columns_of(b)));
    job_auxiliary(&job, AUX_JUDGE_FINITE, vectors, status, 0);
    if (output) {
        job_auxiliary(&job, AUX_VOID_FAILED, vectors, status, 0);
        return end_with_status(&job, x, status, output);
    }
    if (job_first_failure(&job, status) == batch_count(&job))
        return job_result(&job, x);
    job_end(&job, NULL, 0);
    return lstsq_rescaled(a, b);
}

XTensor *xm_lstsq(const XTensor *a, const XTensor *b) {
    MAKE_DENSE(a);
    MAKE_DENSE(b);
    return LIVE(a) && LIVE(b) ? DELIVER(RECORD(lstsq(a, b, NULL), NULL, {a, b})) : MISSING_RESULT();
}

XTensor *xm_lstsq_nowait(const XTensor *a, const XTensor *b, XTensor **status) {
    MAKE_DENSE(a);
    MAKE_DENSE(b);
    clear_output(status);
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    return DELIVER(check_output(status, "the status") == XM_OK ? RECORD(lstsq(a, b, status), NULL, {a, b})
                                                               : NULL);
}
