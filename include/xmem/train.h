/* A loss, gradients and an optimizer, under the rules of ops.h.
 *
 * Each xm_NAME_backward takes the gradient of xm_NAME's result and returns that of its first argument. The
 * gradients of xm_add and xm_matmul need no calls of their own: they are xm_sum_to, and xm_matmul with the
 * other operand transposed. */
#ifndef XMEM_TRAIN_H
#define XMEM_TRAIN_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `result` is what the activation returned. The two arguments broadcast. The slope of relu at 0 is 0. */
XTensor *xm_relu_backward(const XTensor *gradient, const XTensor *result);
XTensor *xm_tanh_backward(const XTensor *gradient, const XTensor *result);

/* -log(softmax(logits)[label]) for each row, in nats and in the dtype of the logits. The logits are floats of
 * shape [..., classes], where -infinity rules a class out; the labels are integers of any width, of shape
 * [...]; so is the result's shape. Both are dense and without vector lanes.
 *
 * A label outside [0, classes) is a mistake, not a way to mask a row. On the host it is XM_ERR_ARGUMENT. A
 * GPU is not waited for: there it makes the row's loss and gradient NaN, and the error is deferred, as
 * device.h describes. */
XTensor *xm_cross_entropy(const XTensor *logits, const XTensor *labels);

/* `gradient` broadcasts to the labels' shape. For the mean loss it is the scalar 1 / rows. */
XTensor *xm_cross_entropy_backward(const XTensor *gradient, const XTensor *logits, const XTensor *labels);

#ifdef __cplusplus
}
#endif

#endif
