#include "core/layers/normalize_backward.h"
#include "core/reduce/operands.h"
#include "core/reduce/rows.h"
#include "xmem.h"

enum { X_INPUT, WEIGHT_INPUT, BIAS_INPUT };

XStatus softmax_backward(Node *node) {
    RowJob job = {KERNEL_SOFTMAX_BACKWARD, (double)node->whole[1], .axis = (int)node->whole[0],
                  .operand = {{NULL}, {node->saved[0]}, {node->gradient}}};
    return gradient_give(node, X_INPUT, run_rows(node->pool, job));
}

/* ---- layer norm, with all three gradients in one pass ---- */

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

static XStatus run_fused(const Node *node, XTensor *const gradients[3]) {
    const XTensor *x = node->saved[X_INPUT];
    int64_t length = tensor_count(node->saved[WEIGHT_INPUT]);
    int64_t parts = lesser(divided_up(tensor_count(x) / length, FEWEST_ROWS_IN_A_PART), MOST_PARTS);
    XTensor *shares = tensor_scratch(node->pool, XM_F32, 3, (int64_t[]){parts, 2, length});
    if (!shares)
        return noted_cause()->status;
    const XTensor *matrices[] = {gradients[X_INPUT], x, node->gradient, node->saved[WEIGHT_INPUT]};
    Call call;
    call_begin(&call, KERNEL_LAYER_NORM_GRADIENTS);
    call.kernel.parameter[0] = node->number[0];
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        as_rows(matrices[i], x, call_operand(&call, matrices[i], i == RESULT ? XM_WRITE : XM_READ));
    call_operand(&call, gradients[WEIGHT_INPUT], XM_WRITE);
    call_operand(&call, gradients[BIAS_INPUT], XM_WRITE);
    call_operand(&call, shares, XM_WRITE);
    XStatus status = call_run(&call);
    xm_release(shares);
    return status;
}

static XStatus fused_backward(Node *node) {
    XTensor *gradients[3] = {NULL};
    XStatus status = XM_OK;
    for (size_t i = 0; i < COUNT_OF(gradients) && status == XM_OK; i++) {
        const XTensor *model = node->saved[i == X_INPUT ? X_INPUT : WEIGHT_INPUT];
        gradients[i] = tensor_new(node->pool, model->dtype, model->rank, tensor_dims(model));
        status = gradients[i] ? XM_OK : noted_cause()->status;
    }
    if (status == XM_OK)
        status = run_fused(node, gradients);
    for (size_t i = 0; i < COUNT_OF(gradients); i++) {
        if (status == XM_OK)
            status = gradient_add(node, i, gradients[i]);
        xm_release(gradients[i]);
    }
    return status;
}

/* ---- and for any operands, one at a time ---- */

XStatus layer_norm_backward(Node *node) {
    if (can_fuse(node))
        return fused_backward(node);
    const XTensor *x = node->saved[X_INPUT];
    if (wants_gradient(node, BIAS_INPUT))
        TRY(gradient_add(node, BIAS_INPUT, node->gradient));
    if (wants_gradient(node, WEIGHT_INPUT)) {
        XTensor *terms =
            DELIVER(run_rows(node->pool, (RowJob){KERNEL_LAYER_NORM, node->number[0], .axis = x->rank - 1,
                                                  .operand = {{NULL}, {x}}}));
        TRY(xm_multiply_into(terms, terms, node->gradient));
        TRY(gradient_give(node, WEIGHT_INPUT, terms));
    }
    if (!wants_gradient(node, X_INPUT))
        return XM_OK;
    RowJob job = {KERNEL_LAYER_NORM_BACKWARD, node->number[0], .axis = x->rank - 1,
                  .operand = {{NULL}, {x}, {node->gradient}, {node->saved[WEIGHT_INPUT], PER_COLUMN}}};
    return gradient_give(node, X_INPUT, run_rows(node->pool, job));
}
