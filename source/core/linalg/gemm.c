/* Products that accumulate in place. */
#include <limits.h>

#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/linalg/job.h"
#include "core/linalg/product.h"
#include "core/matrices.h"
#include "xmem/linalg.h"

static XStatus check_factor(const XTensor *factor, const XTensor *c) {
    TRY(check_alike(c, factor));
    TRY(check_matrices(factor));
    Layout layout;
    Layout product;
    tensor_layout(factor, &layout);
    tensor_layout(c, &product);
    if (!broadcast_batch(&layout, &product))
        return fail_pair(XM_ERR_SHAPE, "a factor's leading axes do not broadcast to the destination's",
                         factor, c);
    if (rows_of(factor) > INT_MAX || columns_of(factor) > INT_MAX)
        return fail(XM_ERR_UNSUPPORTED, "it takes dimensions under 2^31, not %s", tensor_text(factor).text);
    return XM_OK;
}

static XStatus check_gemm(const XTensor *c, const XTensor *a, const XTensor *b) {
    TRY(check_matrices(c));
    TRY(check_factor(a, c));
    TRY(check_factor(b, c));
    if (columns_of(a) != rows_of(b))
        return fail_pair(XM_ERR_SHAPE, "the inner dimensions differ", a, b);
    if (rows_of(c) != rows_of(a) || columns_of(c) != columns_of(b))
        return fail(XM_ERR_SHAPE, "the product of %s and %s does not fit %s", tensor_text(a).text,
                    tensor_text(b).text, tensor_text(c).text);
    return tensor_check_writable(c);
}

bool lies_transposed(const XTensor *matrices) {
    Layout layout;
    tensor_layout(matrices, &layout);
    return blas_matrix(&layout).transposed;
}

/* The factor itself, if a BLAS can read it while it writes c, and otherwise a copy. */
static const XTensor *usable_factor(Job *job, const XTensor *factor, const XTensor *c) {
    if (job->status != XM_OK || (suits_blas(factor) && !may_overlap(c, factor)))
        return factor;
    return job_packed(job, factor);
}

static const XTensor *zero_factor(Job *job, int64_t rows, int64_t columns) {
    if (job->status != XM_OK)
        return NULL;
    return job_own(job, tensor_scratch_zeros(job->pool, job->dtype, 2, (int64_t[]){rows, columns}));
}

static void accumulate(Job *job, XTensor *c, double alpha, const XTensor *a, const XTensor *b, double beta) {
    if (job->status != XM_OK)
        return;
    Call call;
    call_begin(&call, KERNEL_PRODUCT);
    const Layout *product = call_operand(&call, c, XM_READ_WRITE);
    broadcast_batch(call_operand(&call, a, XM_READ), product);
    broadcast_batch(call_operand(&call, b, XM_READ), product);
    job_run(job, &call, product_plan(&call, alpha, beta));
}

void job_product(Job *job, XTensor *c, double alpha, const XTensor *a, const XTensor *b, double beta) {
    if (job->status == XM_OK && lies_transposed(c)) {
        XTensor *turned = job_transposed(job, c);
        const XTensor *left = job_transposed(job, b);
        accumulate(job, turned, alpha, left, job_transposed(job, a), beta);
    } else {
        accumulate(job, c, alpha, a, b, beta);
    }
}

static XStatus gemm(XTensor *c, double alpha, const XTensor *a, const XTensor *b, double beta) {
    TRY(check_gemm(c, a, b));
    if (tensor_count(c) == 0)
        return XM_OK;
    Job job;
    job_begin(&job, c, 2);
    /* The libraries differ in what they make of a product without terms. */
    if (alpha == 0 || columns_of(a) == 0) {
        alpha = 0;
        a = zero_factor(&job, rows_of(c), 1);
        b = zero_factor(&job, 1, columns_of(c));
    }
    a = usable_factor(&job, a, c);
    b = usable_factor(&job, b, c);
    if (!suits_blas(c)) {
        XTensor *packed = job_copy(&job, tensor_scratch, c);
        accumulate(&job, packed, alpha, a, b, beta);
        job_assign(&job, c, packed);
    } else {
        job_product(&job, c, alpha, a, b, beta);
    }
    return job_end(&job, NULL, 0);
}

XStatus xm_gemm(XTensor *c, const XTensor *a, const XTensor *b, double alpha, double beta) {
    MAKE_DENSE(a);
    MAKE_DENSE(b);
    return LIVE(c) && LIVE(a) && LIVE(b) ? REPORT(RECORD_WRITE(gemm(c, alpha, a, b, beta), c, a, b))
                                         : MISSING();
}
