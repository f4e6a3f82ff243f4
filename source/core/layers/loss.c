/* Softmax cross-entropy and its gradient. */
#include "xmem/loss.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/layers/loss_settings.h"
#include "core/reduce/operands.h"
#include "core/reduce/rows.h"

static const Rule LOSS_RULE = {"xm_cross_entropy", "label of row", "classes"};

static XStatus check_rows(const XTensor *logits, const XTensor *labels) {
    TRY(check_same_device(logits, labels));
    if (!scalar_is_float(logits->dtype) || !scalar_is_integer(labels->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes float logits and integer labels, without lanes",
                         logits, labels);
    if (logits->rank == 0 || !has_dims(labels, logits->rank - 1, tensor_dims(logits)))
        return fail_pair(XM_ERR_SHAPE, "each row of the logits needs one label", logits, labels);
    if (tensor_count(logits) == 0 && tensor_count(labels) > 0)
        return fail_pair(XM_ERR_SHAPE, "the logits have no class for a label to name", logits, labels);
    return XM_OK;
}

static RowJob loss_job(KernelId id, const XTensor *logits, const XTensor *labels, XLoss settings) {
    return (RowJob){id,
                    {settings.smoothing, settings.skips},
                    (uint64_t)settings.skipped,
                    .rule = &LOSS_RULE,
                    .axis = labels->rank,
                    .operand = {{NULL}, {logits}, {labels, PER_ROW}}};
}

static XStatus cross_entropy_backward(Node *node) {
    RowJob job = loss_job(KERNEL_CROSS_ENTROPY_BACKWARD, node->saved[0], node->saved[1], recorded_loss(node));
    job.operand[LOSS_GRADIENT] = (RowOperand){node->gradient, PER_ROW};
    return gradient_give(node, 0, run_rows(node->pool, job));
}

static XTensor *cross_entropy(const char *call, const XTensor *logits, const XTensor *labels, XLoss settings,
                              bool widens) {
    TRY_OR_NULL(check_rows(logits, labels));
    TRY_OR_NULL(loss_resolve(&settings, labels));
    RowJob job = loss_job(KERNEL_CROSS_ENTROPY, logits, labels, settings);
    job.operand[RESULT].extent = PER_ROW;
    job.widens = widens;
    XTensor *losses = run_rows(result_pool(logits), job);
    if (tape_is_open())
        tape_record(losses, &(Operation){call,
                                         cross_entropy_backward,
                                         {logits},
                                         {logits, labels},
                                         .number = {settings.smoothing, settings.skips},
                                         .whole = {settings.skipped}});
    return loss_finish(losses, labels, settings);
}

XTensor *xm_cross_entropy(const XTensor *logits, const XTensor *labels) {
    MAKE_DENSE(logits);
    MAKE_DENSE(labels);
    if (!LIVE(logits) || !LIVE(labels))
        return MISSING_RESULT();
    return DELIVER(cross_entropy(__func__, logits, labels, (XLoss){0}, false));
}

XTensor *xm_cross_entropy_with(const XTensor *logits, const XTensor *labels, XLoss settings) {
    MAKE_DENSE(logits);
    MAKE_DENSE(labels);
    if (!LIVE(logits) || !LIVE(labels))
        return MISSING_RESULT();
    return DELIVER(cross_entropy(__func__, logits, labels, settings, true));
}
