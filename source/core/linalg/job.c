/* A job's checks and tensors. */
#include "core/linalg/job.h"

#include <float.h>
#include <limits.h>

#include "core/blas.h"
#include "tensor/access.h"

XStatus check_reals(const XTensor *tensor) {
    if (tensor->dtype != XM_F32 && tensor->dtype != XM_F64)
        return fail(XM_ERR_UNSUPPORTED, "it takes f32 or f64, not %s", tensor_text(tensor).text);
    return XM_OK;
}

XStatus check_matrices(const XTensor *tensor) {
    TRY(check_reals(tensor));
    TRY(check_dense(tensor));
    if (tensor->rank < 2)
        return fail(XM_ERR_SHAPE, "it takes matrices, not %s", tensor_text(tensor).text);
    return XM_OK;
}

XStatus check_factorable(const XTensor *tensor) {
    TRY(check_matrices(tensor));
    if (rows_of(tensor) * columns_of(tensor) > INT_MAX)
        return fail(XM_ERR_UNSUPPORTED, "it takes matrices of under 2^31 elements, not %s",
                    tensor_text(tensor).text);
    return XM_OK;
}

XStatus check_output(XTensor **output, const char *name) {
    return output ? XM_OK : fail(XM_ERR_ARGUMENT, "the address for %s is NULL", name);
}

double rank_tolerance(const XTensor *matrices) {
    double longest = fmax((double)rows_of(matrices), (double)columns_of(matrices));
    return 8 * sqrt(longest) * (matrices->dtype == XM_F32 ? FLT_EPSILON : DBL_EPSILON);
}

bool suits_blas(const XTensor *matrices) {
    Layout layout;
    tensor_layout(matrices, &layout);
    int64_t lead = blas_matrix(&layout).lead;
    return lead > 0 && lead <= INT_MAX;
}

void job_begin(Job *job, const XTensor *first, int axes) {
    *job = (Job){.pool = result_pool(first), .dtype = first->dtype, .batch = xm_shape(first)};
    job->batch.rank -= axes;
}

XStatus job_end(Job *job, XTensor *const *results, size_t count) {
    for (size_t i = 0; i < count && job->status == XM_OK; i++)
        temporaries_spare(&job->made, results[i]);
    temporaries_release(&job->made);
    return job->status;
}

XTensor *job_result(Job *job, XTensor *result) {
    return job_end(job, &result, 1) == XM_OK ? result : NULL;
}

XTensor *job_own(Job *job, XTensor *tensor) {
    if (!tensor)
        job->status = noted_cause()->status;
    return temporaries_keep(&job->made, tensor);
}

XTensor *job_make(Job *job, Maker *make, XDType dtype, int rank, const int64_t *dims) {
    if (job->status != XM_OK)
        return NULL;
    XShape shape = job->batch;
    for (int axis = 0; axis < rank; axis++)
        shape.dim[shape.rank++] = dims[axis];
    return job_own(job, make(job->pool, dtype, shape.rank, shape.dim));
}

XTensor *job_matrices(Job *job, Maker *make, int64_t rows, int64_t columns) {
    return job_make(job, make, job->dtype, 2, (int64_t[]){rows, columns});
}

XTensor *job_status(Job *job) {
    return job_make(job, tensor_zeros, XM_I32, 0, NULL);
}

XTensor *job_view(Job *job, const XTensor *tensor, const Layout *layout) {
    return job->status == XM_OK ? job_own(job, tensor_view(tensor, layout)) : NULL;
}

XTensor *job_transposed(Job *job, const XTensor *matrices) {
    if (job->status != XM_OK)
        return NULL;
    Layout layout;
    tensor_layout(matrices, &layout);
    layout_swap_axes(&layout, layout.rank - 2, layout.rank - 1);
    return job_view(job, matrices, &layout);
}

XTensor *job_corner(Job *job, const XTensor *matrices, int64_t rows, int64_t columns) {
    if (job->status != XM_OK)
        return NULL;
    Layout layout;
    tensor_layout(matrices, &layout);
    layout.dim[layout.rank - 2] = rows;
    layout.dim[layout.rank - 1] = columns;
    return job_view(job, matrices, &layout);
}

XTensor *job_vectors(Job *job, const XTensor *tensor, int64_t length) {
    Layout rows;
    layout_row_major(&rows, 3, (int64_t[]){batch_count(job), 1, length});
    return job_view(job, tensor, &rows);
}

XTensor *job_packed(Job *job, const XTensor *tensor) {
    return job->status == XM_OK ? job_own(job, scratch_copy(job->pool, tensor)) : NULL;
}

void job_assign(Job *job, XTensor *to, const XTensor *from) {
    if (job->status == XM_OK && tensor_count(to) > 0)
        job->status = tensor_copy_within(to, from);
}

XTensor *job_copy(Job *job, Maker *make, const XTensor *matrices) {
    if (job->status != XM_OK)
        return NULL;
    XTensor *copy = job_matrices(job, make, rows_of(matrices), columns_of(matrices));
    job_assign(job, copy, matrices);
    return copy;
}
