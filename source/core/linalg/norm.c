/* Dot products and norms. */
#include "core/linalg/norm.h"
#include "core/axis_set.h"
#include "core/linalg/fold.h"
#include "core/linalg/job.h"
#include "core/linalg/norm_backward.h"
#include "core/sparse/reduce.h"
#include "tensor/scope.h"
#include "xmem/elementwise.h"
#include "xmem/linalg.h"

/* The axes that a call folds, in the shape to which its operands broadcast. */
typedef struct {
    XShape shape;
    AxisMask mask;
} Folded;

/* A layout with the other axes first, none of them repeated, and then the folded ones in full. */
static void folded_last(const XTensor *tensor, const Folded *folded, Layout *layout) {
    tensor_layout(tensor, layout);
    layout_broadcast(layout, folded->shape.rank, folded->shape.dim);
    for (int axis = 0; axis < layout->rank; axis++)
        if (!mask_has(folded->mask, axis) && layout->stride[axis] == 0)
            layout->dim[axis] = 1;
    layout_masked_last(layout, folded->mask);
}

/* The job's batch, and then the folded axes as one. A copy if the tensor's strides forbid that. */
static XTensor *as_vectors(Job *job, const XTensor *tensor, const Folded *folded) {
    if (job->status != XM_OK)
        return NULL;
    Layout layout;
    folded_last(tensor, folded, &layout);
    XShape shared = job->batch;
    shared.dim[shared.rank++] = dims_count(layout.rank - job->batch.rank, layout.dim + job->batch.rank);
    XShape own = shared;
    memcpy(own.dim, layout.dim, (size_t)job->batch.rank * sizeof *own.dim);
    if (!layout_reshape(&layout, own.rank, own.dim)) {
        tensor = job_packed(job, job_view(job, tensor, &layout));
        layout_row_major(&layout, own.rank, own.dim);
    }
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

static XStatus find_folded(const XTensor *a, const XTensor *b, XAxes axes, Folded *folded) {
    TRY(check_alike(a, b));
    TRY(check_reals(a));
    TRY(check_reals(b));
    if (!broadcast_dims(a->rank, tensor_dims(a), b->rank, tensor_dims(b), &folded->shape))
        return fail_pair(XM_ERR_SHAPE, "the shapes do not broadcast", a, b);
    TRY(axis_set_resolve(a->rank < b->rank ? b : a, axes, &folded->mask));
    if (folded->shape.rank == XM_MAX_RANK && folded->mask == 0)
        return fail(XM_ERR_UNSUPPORTED, "of %d axes it must reduce at least one", XM_MAX_RANK);
    bool is_dense = !tensor_is_sparse(a) && !tensor_is_sparse(b);
    return dims_check(folded->shape.rank, folded->shape.dim, is_dense ? a->element_bytes : 1);
}

static XTensor *fold_axes(Fold fold, const XTensor *a, const XTensor *b, const Folded *folded, XAxes axes) {
    Job job;
    job_begin(&job, a, 0);
    job.batch = reduced_shape(folded->shape, folded->mask, false);
    XShape shape = reduced_shape(folded->shape, folded->mask, axes & XM_KEEP_AXES);
    if (dims_count(folded->shape.rank, folded->shape.dim) == 0)
        return tensor_zeros(job.pool, job.dtype, shape.rank, shape.dim);
    XTensor *result = job_own(&job, tensor_new(job.pool, job.dtype, shape.rank, shape.dim));
    const XTensor *vectors = as_vectors(&job, a, folded);
    fold_vectors(&job, fold, result, vectors, b ? as_vectors(&job, b, folded) : NULL);
    return job_result(&job, result);
}

XTensor *job_rescale(Job *job, XTensor *matrices) {
    if (job->status != XM_OK || tensor_count(matrices) == 0)
        return job_make(job, tensor_scratch_zeros, job->dtype, 0, NULL);
    XTensor *largest = job_make(job, tensor_scratch, job->dtype, 0, NULL);
    Folded each_matrix = {xm_shape(matrices), (AxisMask)3 << (matrices->rank - 2)};
    fold_vectors(job, FOLD_LARGEST, largest, as_vectors(job, matrices, &each_matrix), NULL);
    job_auxiliary(job, AUX_RESCALE, matrices, largest, 0);
    return largest;
}

XTensor *job_rescale_columns(Job *job, XTensor *stack) {
    if (job->status != XM_OK)
        return NULL;
    XTensor *largest = job_make(job, tensor_count(stack) > 0 ? tensor_scratch : tensor_scratch_zeros,
                                job->dtype, 1, (int64_t[]){rows_of(stack)});
    if (!largest || tensor_count(stack) == 0)
        return largest;
    Job columns;
    job_begin(&columns, stack, 1);
    columns.pool = job->pool;
    fold_vectors(&columns, FOLD_LARGEST, largest, stack, NULL);
    job_auxiliary(&columns, AUX_RESCALE, job_vectors(&columns, stack, columns_of(stack)), largest, 0);
    job->status = job_end(&columns, NULL, 0);
    return largest;
}

XStatus dot_into(XTensor *result, const XTensor *a, const XTensor *b) {
    Job job;
    job_begin(&job, a, 1);
    job.pool = result_pool(result);
    fold_vectors(&job, FOLD_PRODUCTS, result, a, b);
    return job_end(&job, NULL, 0);
}

static XTensor *sparse_dot(const XTensor *a, const XTensor *b, XAxes axes) {
    XScope scope = scope_begin_private();
    XTensor *sum = xm_sum(xm_multiply(a, b), axes);
    XTensor *result = sum ? tensor_contiguous(sum) : NULL;
    xm_scope_end(scope);
    return result;
}

XTensor *xm_dot(const XTensor *a, const XTensor *b, XAxes axes) {
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    Folded folded;
    TRY_OR_NULL(REPORT(find_folded(a, b, axes, &folded)));
    if (tensor_is_sparse(a) || tensor_is_sparse(b))
        return DELIVER(sparse_dot(a, b, axes));
    return DELIVER(RECORD(fold_axes(FOLD_PRODUCTS, a, b, &folded, axes), dot_backward, FACTORS(a, b),
                          .whole = {folded.mask}));
}

static XStatus check_norm(XNorm norm) {
    return norm >= XM_NORM_1 && norm <= XM_NORM_MAX ? XM_OK
                                                    : fail(XM_ERR_ARGUMENT, "%d is not an XNorm", (int)norm);
}

static const Fold norm_folds[] = {
    [XM_NORM_1] = FOLD_MAGNITUDES, [XM_NORM_2] = FOLD_SQUARES, [XM_NORM_MAX] = FOLD_LARGEST};

static XStatus norm_of_values(XTensor *result, const XTensor *x, XNorm norm) {
    XTensor *values = sparse_values_and_zero(x);
    if (!values)
        return noted_cause()->status;
    Job job;
    job_begin(&job, values, 1);
    job.pool = result_pool(result);
    fold_vectors(&job, norm_folds[norm], result, values, NULL);
    xm_release(values);
    return job_end(&job, NULL, 0);
}

static XTensor *sparse_norm(const XTensor *x, const Folded *folded, XAxes axes, XNorm norm) {
    static const RowFold folds[] = {
        [XM_NORM_1] = ROW_NORM_1, [XM_NORM_2] = ROW_NORM_2, [XM_NORM_MAX] = ROW_NORM_MAX};
    XShape shape = reduced_shape(folded->shape, folded->mask, axes & XM_KEEP_AXES);
    XTensor *result = tensor_new(result_pool(x), x->dtype, shape.rank, shape.dim);
    if (!result || tensor_count(result) == 0)
        return result;
    if (tensor_count(result) == 1 && tensor_count(x) > 0)
        return tensor_if_ok(result, norm_of_values(result, x, norm));
    return tensor_if_ok(result, sparse_reduce_into(result, x, folded->mask, folds[norm], false, 1));
}

XTensor *xm_norm(const XTensor *x, XAxes axes, XNorm norm) {
    if (!LIVE(x))
        return MISSING_RESULT();
    Folded folded;
    TRY_OR_NULL(REPORT(find_folded(x, x, axes, &folded)));
    TRY_OR_NULL(REPORT(check_norm(norm)));
    XTensor *result = tensor_is_sparse(x) ? sparse_norm(x, &folded, axes, norm)
                                          : fold_axes(norm_folds[norm], x, NULL, &folded, axes);
    return DELIVER(RECORD(result, norm_backward, {x}, {x, norm == XM_NORM_1 ? NULL : result},
                          .whole = {folded.mask, norm}));
}
