/* QR and singular value decompositions, ranks and null spaces. */
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/linalg/job.h"
#include "xmem/linalg.h"

static XTensor *identities(Job *job, int64_t rows, int64_t columns) {
    XTensor *matrices = job_matrices(job, tensor_scratch, rows, columns);
    job_auxiliary(job, AUX_IDENTITY, matrices, NULL, 0);
    return matrices;
}

/* To scale a column leaves Q as it is, and scales that column of R. */
static XStatus decompose_qr(const XTensor *a, XTensor **q, XTensor **r) {
    TRY(check_factorable(a));
    TRY(check_output(q, "q"));
    TRY(check_output(r, "r"));
    Job job;
    job_begin(&job, a, 2);
    int64_t order = lesser(rows_of(a), columns_of(a));
    XTensor *columns = job_copy(&job, tensor_scratch, job_transposed(&job, a));
    XTensor *largest = job_rescale_columns(&job, columns);
    Reflectors qr = job_householder(&job, columns);
    XTensor *triangles =
        job_copy(&job, tensor_new, job_transposed(&job, job_corner(&job, qr.stack, columns_of(a), order)));
    job_auxiliary(&job, AUX_UNSCALE_UPPER, triangles, largest, 0);
    XTensor *stack = identities(&job, order, rows_of(a));
    job_reflect(&job, stack, qr, AS_IT_IS);
    XTensor *bases = job_copy(&job, tensor_new, job_transposed(&job, stack));
    TRY(job_end(&job, (XTensor *[]){bases, triangles}, 2));
    *q = DELIVER(bases);
    *r = DELIVER(triangles);
    return XM_OK;
}

XStatus xm_qr(const XTensor *a, XTensor **q, XTensor **r) {
    MAKE_DENSE(a);
    clear_output(q);
    clear_output(r);
    if (!LIVE(a))
        return MISSING();
    TRY(REPORT(decompose_qr(a, q, r)));
    (void)RECORD(*q, NULL, {a});
    (void)RECORD(*r, NULL, {a});
    return XM_OK;
}

/* ---- singular values ---- */

/* The matrix, or its transpose if it is wide, is Q R, and the square R is U S V'. So one routine for squares
 * serves all shapes, and a long matrix never needs a square of its long side. A square is its own R. */
typedef struct {
    bool tall;
    int64_t order, length; /* the short side and the long one */
    Reflectors qr;
    XTensor *squares; /* as KERNEL_SVD takes them */
    XTensor *values;  /* of the rescaled matrices, until true_values */
    XTensor *largest;
} Svd;

typedef enum { STACK_OF_R, STACK_OF_U, STACK_OF_VT, SVD_STACKS } SvdStack;

static XTensor *svd_stack(Job *job, const Svd *svd, SvdStack which) {
    if (job->status != XM_OK)
        return NULL;
    XShape shape = job->batch;
    shape.dim[shape.rank++] = svd->order;
    shape.dim[shape.rank++] = svd->order;
    Layout layout;
    layout_row_major(&layout, shape.rank, shape.dim);
    layout.offset = which * dims_count(shape.rank, shape.dim);
    return job_view(job, svd->squares, &layout);
}

/* The libraries print or fail as a whole on a matrix that is not finite, so they never see one. */
static Svd begin_svd(Job *job, const XTensor *a, bool with_vectors) {
    job_begin(job, a, 2);
    Svd svd = {.tall = rows_of(a) >= columns_of(a), .order = lesser(rows_of(a), columns_of(a))};
    svd.length = svd.tall ? rows_of(a) : columns_of(a);
    svd.qr.stack = job_copy(job, tensor_scratch, svd.tall ? job_transposed(job, a) : a);
    svd.largest = job_rescale(job, svd.qr.stack);
    XTensor *status = job_status(job);
    job_auxiliary(job, AUX_JUDGE_FINITE, job_vectors(job, svd.largest, 1), status, 0);
    job_require(job, status, a, "is not finite");

    if (svd.length > svd.order)
        svd.qr = job_householder(job, svd.qr.stack);
    svd.values = job_make(job, tensor_new, job->dtype, 1, &svd.order);
    if (job->status == XM_OK) {
        int64_t dims[] = {SVD_STACKS, batch_count(job), svd.order, svd.order};
        svd.squares = job_own(job, tensor_scratch(job->pool, job->dtype, 4, dims));
    }
    XTensor *r = svd_stack(job, &svd, STACK_OF_R);
    job_assign(job, r, job_corner(job, svd.qr.stack, svd.order, svd.order));
    if (svd.qr.scales)
        job_auxiliary(job, AUX_KEEP_LOWER, r, NULL, 0);
    job_svd(job, svd.squares, svd.values, status, with_vectors);
    job_require(job, status, a, "has singular values that do not converge");
    return svd;
}

static XTensor *true_values(Job *job, const Svd *svd) {
    job_auxiliary(job, AUX_UNSCALE, job_vectors(job, svd->values, svd->order), svd->largest, 0);
    return svd->values;
}

/* The first `count` singular vectors along the long side, as columns. */
static XTensor *long_vectors(Job *job, const Svd *svd, int64_t count) {
    XTensor *stack = identities(job, count, svd->length);
    XTensor *corner = job_corner(job, stack, svd->order, svd->order);
    job_assign(job, corner, svd_stack(job, svd, STACK_OF_U));
    job_reflect(job, stack, svd->qr, AS_IT_IS);
    return job_transposed(job, stack);
}

/* Those along the short side, as columns. */
static XTensor *short_vectors(Job *job, const Svd *svd) {
    return svd_stack(job, svd, STACK_OF_VT);
}

static XStatus decompose_svd(const XTensor *a, XTensor **u, XTensor **s, XTensor **vt) {
    TRY(check_factorable(a));
    TRY(check_output(u, "u"));
    TRY(check_output(s, "s"));
    TRY(check_output(vt, "vt"));
    Job job;
    Svd svd = begin_svd(&job, a, true);
    XTensor *longer = long_vectors(&job, &svd, svd.order);
    XTensor *shorter = short_vectors(&job, &svd);
    XTensor *left = job_copy(&job, tensor_new, svd.tall ? longer : shorter);
    XTensor *right = job_copy(&job, tensor_new, job_transposed(&job, svd.tall ? shorter : longer));
    XTensor *values = true_values(&job, &svd);
    TRY(job_end(&job, (XTensor *[]){left, values, right}, 3));
    *u = DELIVER(left);
    *s = DELIVER(values);
    *vt = DELIVER(right);
    return XM_OK;
}

XStatus xm_svd(const XTensor *a, XTensor **u, XTensor **s, XTensor **vt) {
    MAKE_DENSE(a);
    clear_output(u);
    clear_output(s);
    clear_output(vt);
    if (!LIVE(a))
        return MISSING();
    TRY(REPORT(decompose_svd(a, u, s, vt)));
    (void)RECORD(*u, NULL, {a});
    (void)RECORD(*s, NULL, {a});
    (void)RECORD(*vt, NULL, {a});
    return XM_OK;
}

static XTensor *singular_values(const XTensor *a) {
    TRY_OR_NULL(check_factorable(a));
    Job job;
    Svd svd = begin_svd(&job, a, false);
    return job_result(&job, true_values(&job, &svd));
}

XTensor *xm_singular_values(const XTensor *a) {
    MAKE_DENSE(a);
    return LIVE(a) ? DELIVER(RECORD(singular_values(a), NULL, {a})) : MISSING_RESULT();
}

/* ---- ranks ---- */

static XStatus resolve_tolerance(const XTensor *a, double *tolerance) {
    TRY(check_factorable(a));
    if (*tolerance < 0 || isnan(*tolerance))
        return fail(XM_ERR_ARGUMENT, "the tolerance is %g, not 0 or more", *tolerance);
    if (*tolerance == 0)
        *tolerance = rank_tolerance(a);
    return XM_OK;
}

static XTensor *count_ranks(Job *job, const Svd *svd, double tolerance) {
    XTensor *ranks = job_make(job, tensor_zeros, XM_I64, 0, NULL);
    job_auxiliary(job, AUX_COUNT_RANK, job_vectors(job, svd->values, svd->order), ranks, tolerance);
    return ranks;
}

static XTensor *matrix_rank(const XTensor *a, double tolerance) {
    TRY_OR_NULL(resolve_tolerance(a, &tolerance));
    Job job;
    Svd svd = begin_svd(&job, a, false);
    return job_result(&job, count_ranks(&job, &svd, tolerance));
}

XTensor *xm_matrix_rank(const XTensor *a, double tolerance) {
    MAKE_DENSE(a);
    return LIVE(a) ? DELIVER(matrix_rank(a, tolerance)) : MISSING_RESULT();
}

static XTensor *null_space(const XTensor *a, double tolerance, XTensor **rank) {
    TRY_OR_NULL(resolve_tolerance(a, &tolerance));
    Job job;
    Svd svd = begin_svd(&job, a, true);
    XTensor *ranks = count_ranks(&job, &svd, tolerance);
    XTensor *v = svd.tall ? short_vectors(&job, &svd) : long_vectors(&job, &svd, svd.length);
    XTensor *bases = job_copy(&job, tensor_new, v);
    job_auxiliary(&job, AUX_CLEAR_RANGE, bases, ranks, 0);
    TRY_OR_NULL(job_end(&job, (XTensor *[]){bases, ranks}, rank ? 2 : 1));
    if (rank)
        *rank = DELIVER(ranks);
    return bases;
}

XTensor *xm_null_space(const XTensor *a, double tolerance, XTensor **rank) {
    MAKE_DENSE(a);
    clear_output(rank);
    return LIVE(a) ? DELIVER(RECORD(null_space(a, tolerance, rank), NULL, {a})) : MISSING_RESULT();
}
