/* Losses, under the rules of ops.h. */
#ifndef XMEM_LOSS_H
#define XMEM_LOSS_H

#include <stdbool.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* -log(softmax(logits)[label]) for each row, in nats and in the dtype of the logits. The logits are floats of
 * shape [..., classes], where -infinity rules a class out; the labels are integers of any width, of shape
 * [...]; so is the result's shape. Both are without vector lanes.
 *
 * A label outside [0, classes) is a mistake: XLoss has the way to skip a row. On the host it is
 * XM_ERR_ARGUMENT. A GPU is not waited for: there it makes the row's loss and gradient NaN, and the error is
 * deferred, as device.h describes. */
XTensor *xm_cross_entropy(const XTensor *logits, const XTensor *labels);

/* The settings of a loss. All zeros give each row's plain loss. */
typedef struct {
    /* Whether rows with the label `skipped`, such as -100, are left out: PyTorch's ignore_index. It may be a
     * class. Such a row has the loss 0 and the gradient 0, even if its logits are not finite. */
    bool skips;
    int64_t skipped;

    /* From 0 to 1: the share of the target that is spread evenly over all classes, the label's too, as by
     * PyTorch's label_smoothing. Above 0, a class that is ruled out makes the loss infinite. */
    double smoothing;

    /* Whether the result is a scalar: the mean over the rows that are not skipped. No GPU is waited for.
     * Without such rows it is 0, and so are the gradients, where PyTorch gives NaN. */
    bool mean;
} XLoss;

/* xm_cross_entropy with those settings. The result is f32 for narrower logits. */
XTensor *xm_cross_entropy_with(const XTensor *logits, const XTensor *labels, XLoss settings);

#ifdef __cplusplus
}
#endif

#endif
