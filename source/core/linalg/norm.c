/* Dot products and norms. */
#include "core/compose.h"
#include "core/grad/rules.h"
#include "core/linalg/fold.h"
#include "core/linalg/job.h"
#include "xmem/linalg.h"

static XStatus check_axes(const XTensor *tensor, int axes) {
    TRY(check_reals(tensor));
    if (axes < 0 || axes > tensor->rank || tensor->rank - axes == XM_MAX_RANK)
        return fail(XM_ERR_ARGUMENT, "it cannot take the last %d axes of %s", axes, tensor_text(tensor).text);
    return XM_OK;
}

static const int64_t *last_dims(const XTensor *tensor, int axes) {
    return tensor_dims(tensor) + tensor->rank - axes;
}

/* The tensor with its last axes as one, and the job's batch before it. A copy if its strides forbid that. */
static XTensor *as_vectors(Job *job, const XTensor *tensor, int axes) {
    if (job->status != XM_OK)
        return NULL;
    int64_t length = dims_count(axes, last_dims(tensor, axes));
    XShape own = xm_shape(tensor);
    own.rank -= axes;
    own.dim[own.rank++] = length;
    Layout layout;
    tensor_layout(tensor, &layout);
    if (!layout_reshape(&layout, own.rank, own.dim)) {
        tensor = job_packed(job, tensor);
        layout_row_major(&layout, own.rank, own.dim);
    }
    XShape shared = job->batch;
    shared.dim[shared.rank++] = length;
    layout_broadcast(&layout, shared.rank, shared.dim);
    return job_view(job, tensor, &layout);
}

/* Folds stretches, then stretches of their results, until one number is left of each vector. A norm of norms
 * is the norm of the whole. `b` is NULL but for products. */
static void fold_vectors(Job *job, Fold fold, XTensor *result, const XTensor *a, const XTensor *b) {
    if (job->status != XM_OK)
        return;
    int64_t stretches = (int64_t)divide_up((size_t)columns_of(a), FOLD_STRETCH);
    XTensor *folded = stretches == 1 ? result : job_make(job, tensor_scratch, XM_F64, 1, &stretches);
    if (!folded)
        return;
    XShape shape = xm_shape(a);
    shape.dim[shape.rank - 1] = stretches;
    Call call;
    call_begin(&call, KERNEL_FOLD_VECTORS);
    call.kernel.parameter[0] = fold;
    layout_row_major(call_operand(&call, folded, XM_WRITE), shape.rank, shape.dim);
    call_operand(&call, a, XM_READ);
    if (b)
        call_operand(&call, b, XM_READ);
    call_merge_axes(&call, job->batch.rank);
    job->status = call_run(&call);
    if (stretches > 1)
        fold_vectors(job, b ? FOLD_TERMS : fold, result, folded, NULL);
}

static XTensor *fold_axes(Job *job, Fold fold, const XTensor *a, const XTensor *b, int axes) {
    if (tensor_count(a) == 0 || (b && tensor_count(b) == 0))
        return job_result(job, job_make(job, tensor_zeros, job->dtype, 0, NULL));
    XTensor *result = job_make(job, tensor_new, job->dtype, 0, NULL);
    const XTensor *vectors = as_vectors(job, a, axes);
    fold_vectors(job, fold, result, vectors, b ? as_vectors(job, b, axes) : NULL);
    return job_result(job, result);
}

XTensor *job_rescale(Job *job, XTensor *matrices) {
    if (job->status != XM_OK || tensor_count(matrices) == 0)
        return job_make(job, tensor_zeros, job->dtype, 0, NULL);
    XTensor *largest = job_make(job, tensor_scratch, job->dtype, 0, NULL);
    fold_vectors(job, FOLD_LARGEST, largest, as_vectors(job, matrices, 2), NULL);
    job_chore(job, CHORE_RESCALE, matrices, largest, 0);
    return largest;
}

XStatus dot_into(XTensor *result, const XTensor *a, const XTensor *b) {
    Job job;
    job_begin(&job, a, 1);
    job.pool = result_pool(result);
    fold_vectors(&job, FOLD_PRODUCTS, result, a, b);
    return job_end(&job, NULL, 0);
}

static XStatus begin_dot(Job *job, const XTensor *a, const XTensor *b, int axes) {
    TRY(check_alike(a, b));
    TRY(check_axes(a, axes));
    TRY(check_axes(b, axes));
    if (memcmp(last_dims(a, axes), last_dims(b, axes), (size_t)axes * sizeof(int64_t)) != 0)
        return fail_pair(XM_ERR_SHAPE, "the summed axes differ", a, b);
    job_begin(job, a, axes);
    XShape both;
    if (!broadcast_dims(a->rank, tensor_dims(a), b->rank, tensor_dims(b), &both))
        return fail_pair(XM_ERR_SHAPE, "the leading axes do not broadcast", a, b);
    job->batch = both;
    job->batch.rank -= axes;
    return dims_check(both.rank, both.dim, a->element_bytes);
}

static XTensor *dot(const XTensor *a, const XTensor *b, int axes) {
    Job job;
    TRY_OR_NULL(begin_dot(&job, a, b, axes));
    return fold_axes(&job, FOLD_PRODUCTS, a, b, axes);
}

XTensor *xm_dot(const XTensor *a, const XTensor *b, int axes) {
    return a && b ? DELIVER(RECORD(dot(a, b, axes), dot_backward, FACTORS(a, b), .whole = {axes}))
                  : MISSING_RESULT();
}

static XTensor *norm_of(const XTensor *x, XNorm norm, int axes) {
    static const Fold folds[] = {
        [XM_NORM_1] = FOLD_MAGNITUDES, [XM_NORM_2] = FOLD_SQUARES, [XM_NORM_MAX] = FOLD_LARGEST};
    TRY_OR_NULL(check_axes(x, axes));
    if (norm < XM_NORM_1 || norm > XM_NORM_MAX) {
        note_cause(XM_ERR_ARGUMENT, "%d is not an XNorm", (int)norm);
        return NULL;
    }
    Job job;
    job_begin(&job, x, axes);
    return fold_axes(&job, folds[norm], x, NULL, axes);
}

XTensor *xm_norm(const XTensor *x, XNorm norm, int axes) {
    if (!x)
        return MISSING_RESULT();
    XTensor *result = norm_of(x, norm, axes);
    return DELIVER(
        RECORD(result, norm_backward, {x}, {x, norm == XM_NORM_1 ? NULL : result}, .whole = {axes, norm}));
}
