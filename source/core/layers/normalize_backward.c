#include "core/layers/normalize_backward.h"
#include "core/reduce/operands.h"
#include "core/reduce/rows.h"
#include "xmem.h"

enum { X_INPUT, WEIGHT_INPUT, BIAS_INPUT };

XStatus softmax_backward(Node *node) {
    RowJob job = {KERNEL_SOFTMAX_BACKWARD,
                  {(double)node->whole[1]},
                  .axis = (int)node->whole[0],
                  .operand = {{NULL}, {node->saved[0]}, {node->gradient}}};
    return gradient_give(node, X_INPUT, run_rows(node->pool, job));
}

/* ---- the norms, with all gradients in one pass ---- */

/* Parts are many enough to fill a GPU, and long enough that their shares are little beside their rows. */
enum { MOST_PARTS = 256, FEWEST_ROWS_IN_A_PART = 8 };

/* False unless the tensor broadcasts to x, as a matrix with adjacent columns. */
static bool as_rows(const XTensor *tensor, const XTensor *x, Layout *layout) {
    int64_t length = tensor_dims(x)[x->rank - 1];
    tensor_layout(tensor, layout);
    return layout_broadcast(layout, x->rank, tensor_dims(x)) && layout->stride[x->rank - 1] == 1 &&
           layout_reshape(layout, 2, (int64_t[]){tensor_count(x) / length, length});
}

static bool can_fuse(const Node *node) {
    const XTensor *x = node->saved[X_INPUT];
    const XTensor *weight = node->saved[WEIGHT_INPUT];
    if (!weight || !wants_gradient(node, WEIGHT_INPUT))
        return false;
    Layout layout;
    return (x->dtype == XM_F32 || x->dtype == XM_BF16 || x->dtype == XM_F16) &&
           tensor_count(weight) >= SHORTEST_FUSED_ROW && tensor_count(weight) <= LONGEST_FUSED_ROW &&
           as_rows(x, x, &layout) && as_rows(node->gradient, x, &layout) && as_rows(weight, x, &layout);
}

static XStatus run_fused(const Node *node, XTensor *const *gradients, size_t count) {
    const XTensor *x = node->saved[X_INPUT];
    int64_t length = tensor_count(node->saved[WEIGHT_INPUT]);
    int64_t parts = lesser(divided_up(tensor_count(x) / length, FEWEST_ROWS_IN_A_PART), MOST_PARTS);
    XTensor *shares =
        tensor_scratch(node->pool, XM_F32, 3, (int64_t[]){parts, (int64_t)count - WEIGHT_INPUT, length});
    if (!shares)
        return noted_cause()->status;
    const XTensor *matrices[] = {gradients[X_INPUT], x, node->gradient, node->saved[WEIGHT_INPUT]};
    Call call;
    call_begin(&call, KERNEL_LAYER_NORM_GRADIENTS);
    call.kernel.parameter[NORM_EPSILON] = node->number[NORM_EPSILON];
    call.kernel.parameter[NORM_CENTRES] = node->number[NORM_CENTRES];
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        as_rows(matrices[i], x, call_operand(&call, matrices[i], i == RESULT ? XM_WRITE : XM_READ));
    call_operand(&call, shares, XM_WRITE);
    for (size_t i = WEIGHT_INPUT; i < count; i++)
        call_operand(&call, gradients[i], XM_WRITE);
    XStatus status = call_run(&call);
    xm_release(shares);
    return status;
}

static XStatus fused_backward(Node *node) {
    XTensor *gradients[BIAS_INPUT + 1] = {NULL};
    size_t count = 1 + (wants_gradient(node, BIAS_INPUT) ? BIAS_INPUT : WEIGHT_INPUT);
    XStatus status = XM_OK;
    for (size_t i = 0; i < count && status == XM_OK; i++) {
        const XTensor *model = node->saved[i == X_INPUT ? X_INPUT : WEIGHT_INPUT];
        gradients[i] = tensor_new(node->pool, model->dtype, model->rank, tensor_dims(model));
        status = gradients[i] ? XM_OK : noted_cause()->status;
    }
    if (status == XM_OK)
        status = run_fused(node, gradients, count);
    for (size_t i = 0; i < count; i++) {
        if (status == XM_OK)
            status = gradient_add(node, i, gradients[i]);
        xm_release(gradients[i]);
    }
    return status;
}

/* ---- and for any operands, one at a time ---- */

static RowJob norm_job(const Node *node, KernelId id, const XTensor *x) {
    return (RowJob){id,
                    {node->number[NORM_EPSILON], node->number[NORM_CENTRES]},
                    .axis = x->rank - 1,
                    .operand = {{NULL}, {x}}};
}

/* The terms of an input's gradient are rounded as that input is, and not as x is. */
static const XTensor *like_input(const Node *node, size_t input, const XTensor *tensor) {
    return tensor->dtype == input_dtype(node, input) ? tensor : xm_cast(tensor, input_dtype(node, input));
}

static XStatus weight_backward(Node *node) {
    const XTensor *x = like_input(node, WEIGHT_INPUT, node->saved[X_INPUT]);
    XTensor *terms = x ? DELIVER(run_rows(node->pool, norm_job(node, KERNEL_LAYER_NORM, x))) : NULL;
    TRY(xm_multiply_into(terms, terms, like_input(node, WEIGHT_INPUT, node->gradient)));
    return gradient_give(node, WEIGHT_INPUT, terms);
}

XStatus normalize_backward(Node *node) {
    if (can_fuse(node))
        return fused_backward(node);
    if (wants_gradient(node, BIAS_INPUT))
        TRY(gradient_add(node, BIAS_INPUT, like_input(node, BIAS_INPUT, node->gradient)));
    if (wants_gradient(node, WEIGHT_INPUT))
        TRY(weight_backward(node));
    if (!wants_gradient(node, X_INPUT))
        return XM_OK;
    RowJob job = norm_job(node, KERNEL_LAYER_NORM_BACKWARD, node->saved[X_INPUT]);
    job.operand[RESULT_GRADIENT] = (RowOperand){node->gradient, PER_ELEMENT};
    job.operand[NORM_WEIGHT] = (RowOperand){node->saved[WEIGHT_INPUT], PER_COLUMN};
    return gradient_give(node, X_INPUT, run_rows(node->pool, job));
}
