#include "core/layers/factors.h"

#include <limits.h>

#include "core/blas.h"
#include "core/linalg/multiply.h"
#include "core/map/map.h"
#include "core/tf32.h"
#include "tensor/access.h"

/* cuBLAS is several times slower on rows that are not aligned to the first, and best with the second. */
enum { LEAST_ALIGNMENT = 16, BEST_ALIGNMENT = 128 };

static bool is_master_of(const XTensor *weight, const XTensor *x) {
    return weight->dtype == XM_F32 && (x->dtype == XM_F16 || x->dtype == XM_BF16);
}

XStatus check_factors(const XTensor *x, const XTensor *weight) {
    TRY(is_master_of(weight, x) ? check_same_device(x, weight) : check_alike(x, weight));
    if (!can_multiply(x->dtype) || !scalar_is_float(x->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes f16, bf16, f32 or f64", x, weight);
    if (x->rank == 0 || weight->rank != 2 || tensor_dims(x)[x->rank - 1] != rows_of(weight))
        return fail_pair(XM_ERR_SHAPE, "it takes x [..., k] and a weight [k, n]", x, weight);
    if (leading_count(x) > INT_MAX || rows_of(weight) > INT_MAX || columns_of(weight) > INT_MAX)
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes under 2^31 rows and columns", x, weight);
    return XM_OK;
}

XTensor *job_reshaped(Job *job, const XTensor *tensor, int rank, const int64_t *dims) {
    if (job->status != XM_OK)
        return NULL;
    Layout layout;
    tensor_layout(tensor, &layout);
    if (layout_reshape(&layout, rank, dims))
        return job_view(job, tensor, &layout);
    layout_row_major(&layout, rank, dims);
    return job_view(job, job_packed(job, tensor), &layout);
}

XTensor *job_rows(Job *job, const XTensor *tensor) {
    if (job->status != XM_OK)
        return NULL;
    int64_t dims[] = {leading_count(tensor), tensor_dims(tensor)[tensor->rank - 1]};
    XTensor *matrix = job_reshaped(job, tensor, 2, dims);
    return matrix && suits_blas(matrix) ? matrix : job_packed(job, matrix);
}

XTensor *job_block(Job *job, const XTensor *matrix, Range rows, Range columns) {
    if (job->status != XM_OK)
        return NULL;
    Layout layout;
    tensor_layout(matrix, &layout);
    layout.offset += rows.first * layout.stride[0] + columns.first * layout.stride[1];
    layout.dim[0] = rows.count;
    layout.dim[1] = columns.count;
    return job_view(job, matrix, &layout);
}

XTensor *job_padded(Job *job, XDType dtype, int64_t rows, int64_t columns, bool transposed) {
    int64_t across = transposed ? columns : rows;
    int64_t along = transposed ? rows : columns;
    size_t item = xm_dtype_size(dtype);
    size_t bytes = (size_t)along * item;
    size_t lead = round_up(bytes, bytes >= KIB ? BEST_ALIGNMENT : LEAST_ALIGNMENT) / item;
    XTensor *whole = job_make(job, tensor_scratch, dtype, 2, (int64_t[]){across, (int64_t)lead});
    XTensor *padded = job_corner(job, whole, across, along);
    return transposed ? job_transposed(job, padded) : padded;
}

static bool is_aligned(const XTensor *matrix) {
    if (!suits_blas(matrix))
        return false;
    Layout layout;
    tensor_layout(matrix, &layout);
    return device_is_host(tensor_device(matrix)) ||
           (size_t)(blas_matrix(&layout).lead | layout.offset) * matrix->element_bytes % LEAST_ALIGNMENT == 0;
}

static XTensor *padded_like(Job *job, const XTensor *matrix) {
    return job_padded(job, matrix->dtype, rows_of(matrix), columns_of(matrix), lies_transposed(matrix));
}

void job_convert(Job *job, XTensor *to, const XTensor *from) {
    if (job->status == XM_OK)
        job->status = map_into(to, &(Map){FORMULA_COPY, {from}, .dtype = to->dtype});
}

const XTensor *job_rounded(Job *job, const XTensor *weight) {
    if (job->status != XM_OK || weight->dtype == job->dtype)
        return weight;
    XTensor *copy = weight->rank == 1 ? job_make(job, tensor_scratch, job->dtype, 1, tensor_dims(weight))
                                      : job_padded(job, job->dtype, rows_of(weight), columns_of(weight),
                                                   lies_transposed(weight));
    job_convert(job, copy, weight);
    return copy;
}

const XTensor *job_aligned(Job *job, const XTensor *matrix) {
    if (job->status != XM_OK || is_aligned(matrix))
        return matrix;
    XTensor *copy = padded_like(job, matrix);
    job_assign(job, copy, matrix);
    return copy;
}

/* Hopper multiplies TF32 a third slower when neither factor has the terms of a sum side by side. */
const XTensor *job_terms_adjacent(Job *job, const XTensor *left, int64_t columns) {
    enum { FEWEST_COLUMNS = 1536 };
    if (job->status != XM_OK || columns < FEWEST_COLUMNS || left->dtype != XM_F32 || !tf32_is_allowed() ||
        device_is_host(tensor_device(left)) || !lies_transposed(left))
        return left;
    XTensor *copy = job_padded(job, left->dtype, rows_of(left), columns_of(left), false);
    job_assign(job, copy, left);
    return copy;
}

void job_add_product(Job *job, XTensor *c, bool fresh, const XTensor *a, const XTensor *b) {
    if (job->status != XM_OK)
        return;
    XTensor *sums = is_aligned(c) ? c : padded_like(job, c);
    if (sums != c && !fresh)
        job_assign(job, sums, c);
    job_product(job, sums, 1, a, b, fresh ? 0 : 1);
    if (sums != c)
        job_assign(job, c, sums);
}
