/* Losses, under the rules of ops.h. */
#ifndef XMEM_LOSS_H
#define XMEM_LOSS_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* -log(softmax(logits)[label]) for each row, in nats and in the dtype of the logits. The logits are floats of
 * shape [..., classes], where -infinity rules a class out; the labels are integers of any width, of shape
 * [...]; so is the result's shape. Both are dense and without vector lanes.
 *
 * A label outside [0, classes) is a mistake, not a way to mask a row. On the host it is XM_ERR_ARGUMENT. A
 * GPU is not waited for: there it makes the row's loss and gradient NaN, and the error is deferred, as
 * device.h describes. */
XTensor *xm_cross_entropy(const XTensor *logits, const XTensor *labels);

#ifdef __cplusplus
}
#endif

#endif
