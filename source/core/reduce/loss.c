/* Softmax cross-entropy and its gradient. */
#include "core/check.h"
#include "core/reduce/rows.h"
#include "xmem/train.h"

static const Rule LOSS_RULE = {"xm_cross_entropy", "label of row", "classes"};
static const Rule GRADIENT_RULE = {"xm_cross_entropy_backward", "label of row", "classes"};

static XStatus check_rows(const XTensor *logits, const XTensor *labels) {
    TRY(check_same_device(logits, labels));
    TRY(check_dense(logits));
    TRY(check_dense(labels));
    if (!lane_is_float(logits->dtype) || !lane_is_integer(labels->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes float logits and integer labels, without lanes",
                         logits, labels);
    if (logits->rank == 0 || !has_dims(labels, logits->rank - 1, tensor_dims(logits)))
        return fail_pair(XM_ERR_SHAPE, "each row of the logits needs one label", logits, labels);
    if (tensor_count(logits) == 0 && tensor_count(labels) > 0)
        return fail_pair(XM_ERR_SHAPE, "the logits have no class for a label to name", logits, labels);
    return XM_OK;
}

static XStatus check_gradient(const XTensor *gradient, const XTensor *logits, const XTensor *labels) {
    TRY(check_alike(gradient, logits));
    TRY(check_dense(gradient));
    Layout layout;
    tensor_layout(gradient, &layout);
    if (!layout_broadcast(&layout, labels->rank, tensor_dims(labels)))
        return fail_pair(XM_ERR_SHAPE, "the gradient does not broadcast to the labels", gradient, labels);
    return XM_OK;
}

static XTensor *cross_entropy(const XTensor *logits, const XTensor *labels) {
    TRY_OR_NULL(check_rows(logits, labels));
    return run_rows(result_pool(logits),
                    (RowJob){KERNEL_CROSS_ENTROPY, .rule = &LOSS_RULE, .axis = labels->rank,
                             .operand = {{NULL, PER_ROW}, {logits}, {labels, PER_ROW}}});
}

static XTensor *cross_entropy_backward(const XTensor *gradient, const XTensor *logits,
                                       const XTensor *labels) {
    TRY_OR_NULL(check_rows(logits, labels));
    TRY_OR_NULL(check_gradient(gradient, logits, labels));
    return run_rows(result_pool(gradient),
                    (RowJob){KERNEL_CROSS_ENTROPY_BACKWARD, .rule = &GRADIENT_RULE, .axis = labels->rank,
                             .operand = {{NULL}, {logits}, {labels, PER_ROW}, {gradient, PER_ROW}}});
}

XTensor *xm_cross_entropy(const XTensor *logits, const XTensor *labels) {
    return logits && labels ? DELIVER(cross_entropy(logits, labels)) : MISSING_RESULT();
}

XTensor *xm_cross_entropy_backward(const XTensor *gradient, const XTensor *logits, const XTensor *labels) {
    if (!gradient || !logits || !labels)
        return MISSING_RESULT();
    return DELIVER(cross_entropy_backward(gradient, logits, labels));
}
