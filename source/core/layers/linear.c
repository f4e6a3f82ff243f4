/* A product with a bias, and its gradient. */
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/layers/factors.h"
#include "core/linalg/product.h"
#include "tensor/scope.h"
#include "xmem.h"

enum { X, WEIGHT, BIAS };

static XStatus check_linear(const XTensor *x, const XTensor *weight, const XTensor *bias) {
    TRY(check_factors(x, weight));
    if (!bias)
        return XM_OK;
    TRY(check_alike(weight, bias));
    if (!has_dims(bias, 1, &tensor_dims(weight)[1]))
        return fail_pair(XM_ERR_SHAPE, "the bias is not a vector as long as the weight's rows", weight, bias);
    return XM_OK;
}

static void biased_product(Job *job, XTensor *c, const XTensor *a, const XTensor *b, const XTensor *bias) {
    if (bias && !tensor_is_row_major(bias))
        bias = job_packed(job, bias);
    if (job->status != XM_OK)
        return;
    Call call;
    call_begin(&call, KERNEL_BIASED_PRODUCT);
    call_operand(&call, c, XM_WRITE);
    call_operand(&call, a, XM_READ);
    call_operand(&call, b, XM_READ);
    size_t workspace = product_plan(&call, 1, 0);
    call_operand(&call, bias, XM_READ);
    job_run(job, &call, workspace);
}

static void fill_result(Job *job, XTensor *result, const XTensor *x, const XTensor *weight,
                        const XTensor *bias) {
    int64_t terms = rows_of(weight);
    bool is_fused = bias && leading_count(x) > 1 && terms > 1 && columns_of(weight) > 1;
    bias = bias ? job_rounded(job, bias) : NULL;
    if (bias && !is_fused)
        job_assign(job, result, bias);
    if (terms == 0)
        return;
    XTensor *c = job_rows(job, result);
    const XTensor *a = job_rows(job, x);
    const XTensor *b = job_rows(job, job_rounded(job, weight));
    if (is_fused)
        biased_product(job, c, a, b, bias);
    else
        job_product(job, c, 1, a, b, bias ? 1 : 0);
}

static XTensor *linear(const XTensor *x, const XTensor *weight, const XTensor *bias) {
    TRY_OR_NULL(check_linear(x, weight, bias));
    XShape shape = xm_shape(x);
    shape.dim[shape.rank - 1] = columns_of(weight);
    Job job;
    job_begin(&job, x, x->rank);
    bool is_zero = !bias && rows_of(weight) == 0;
    XTensor *result = job_make(&job, is_zero ? tensor_zeros : tensor_new, x->dtype, shape.rank, shape.dim);
    if (result && tensor_count(result) > 0)
        fill_result(&job, result, x, weight, bias);
    return job_result(&job, result);
}

static XStatus weight_backward(Node *node) {
    bool fresh = false;
    XTensor *sums = gradient_accumulator(node, WEIGHT, &fresh);
    if (!sums)
        return noted_cause()->status;
    Job job;
    job_begin(&job, node->gradient, node->gradient->rank);
    const XTensor *x = job_rows(&job, node->saved[X]);
    const XTensor *given = job_rows(&job, node->gradient);
    /* The narrower of the two goes on the left, where it may be copied. */
    bool swaps = rows_of(sums) > columns_of(sums);
    const XTensor *left = job_terms_adjacent(&job, job_transposed(&job, swaps ? given : x),
                                             swaps ? rows_of(sums) : columns_of(sums));
    job_add_product(&job, swaps ? job_transposed(&job, sums) : sums, fresh, left, swaps ? x : given);
    return job_end(&job, NULL, 0);
}

static XStatus x_backward(Node *node) {
    XShape shape = input_shape(node, X);
    Job job;
    job_begin(&job, node->gradient, node->gradient->rank);
    XTensor *gradient = job_make(&job, tensor_new, job.dtype, shape.rank, shape.dim);
    const XTensor *weight = job_rows(&job, job_rounded(&job, node->saved[WEIGHT]));
    job_product(&job, job_rows(&job, gradient), 1, job_rows(&job, node->gradient),
                job_transposed(&job, weight), 0);
    return gradient_give(node, X, job_result(&job, gradient));
}

/* The column sum comes first, while the gradient may still be in the cache. */
static XStatus linear_backward(Node *node) {
    if (wants_gradient(node, BIAS))
        TRY(gradient_add(node, BIAS, node->gradient));
    if (wants_gradient(node, WEIGHT))
        TRY(weight_backward(node));
    return wants_gradient(node, X) ? x_backward(node) : XM_OK;
}

static XTensor *cast_like(const XTensor *tensor, const XTensor *model) {
    return tensor->dtype == model->dtype ? (XTensor *)tensor : xm_cast(tensor, model->dtype);
}

/* The operations that it stands for follow the entries, and are recorded one by one. */
static XTensor *sparse_linear(const XTensor *x, const XTensor *weight, const XTensor *bias) {
    TRY_OR_NULL(check_linear(x, weight, bias));
    XScope scope = scope_begin_private();
    XTensor *product = xm_matmul(x, cast_like(weight, x));
    XTensor *sum = product && bias ? xm_add(product, cast_like(bias, x)) : product;
    XTensor *result = sum ? tensor_contiguous(sum) : NULL;
    xm_scope_end(scope);
    return result;
}

XTensor *xm_linear(const XTensor *x, const XTensor *weight, const XTensor *bias) {
    MAKE_DENSE(bias);
    if (!LIVE(x) || !LIVE(weight) || !LIVE_OR_NONE(bias))
        return MISSING_RESULT();
    bias = unless_none(bias);
    if (tensor_is_sparse(x) || tensor_is_sparse(weight))
        return DELIVER(sparse_linear(x, weight, bias));
    XTensor *result = linear(x, weight, bias);
    return DELIVER(RECORD(result, linear_backward, .input = {x, weight, bias},
                          .saved = {is_recorded(weight) ? x : NULL, is_recorded(x) ? weight : NULL}));
}
