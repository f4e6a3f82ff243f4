/* Softmax cross-entropy and its gradient. */
#include "xmem/loss.h"
#include "core/check.h"
#include "core/grad/rule.h"
#include "core/reduce/rows.h"

static const Rule LOSS_RULE = {"xm_cross_entropy", "label of row", "classes"};

static XStatus check_rows(const XTensor *logits, const XTensor *labels) {
    TRY(check_same_device(logits, labels));
    TRY(check_dense(logits));
    TRY(check_dense(labels));
    if (!scalar_is_float(logits->dtype) || !scalar_is_integer(labels->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes float logits and integer labels, without lanes",
                         logits, labels);
    if (logits->rank == 0 || !has_dims(labels, logits->rank - 1, tensor_dims(logits)))
        return fail_pair(XM_ERR_SHAPE, "each row of the logits needs one label", logits, labels);
    if (tensor_count(logits) == 0 && tensor_count(labels) > 0)
        return fail_pair(XM_ERR_SHAPE, "the logits have no class for a label to name", logits, labels);
    return XM_OK;
}

static XTensor *cross_entropy(const XTensor *logits, const XTensor *labels) {
    TRY_OR_NULL(check_rows(logits, labels));
    return run_rows(result_pool(logits),
                    (RowJob){KERNEL_CROSS_ENTROPY, .rule = &LOSS_RULE, .axis = labels->rank,
                             .operand = {{NULL, PER_ROW}, {logits}, {labels, PER_ROW}}});
}

static XStatus cross_entropy_backward(Node *node) {
    RowJob job = {
        KERNEL_CROSS_ENTROPY_BACKWARD, .rule = &LOSS_RULE, .axis = node->gradient->rank,
        .operand = {{NULL}, {node->saved[0]}, {node->saved[1], PER_ROW}, {node->gradient, PER_ROW}}};
    return gradient_give(node, 0, run_rows(node->pool, job));
}

XTensor *xm_cross_entropy(const XTensor *logits, const XTensor *labels) {
    if (!LIVE(logits) || !LIVE(labels))
        return MISSING_RESULT();
    return DELIVER(RECORD(cross_entropy(logits, labels), cross_entropy_backward, {logits}, {logits, labels}));
}
