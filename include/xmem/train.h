/* A loss and an optimizer, under the rules of ops.h. */
#ifndef XMEM_TRAIN_H
#define XMEM_TRAIN_H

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

/* No field has a default. The usual values are 1e-3, 0.9, 0.999, 1e-8 and 0.01. */
typedef struct {
    double rate;         /* at least 0 */
    double beta1, beta2; /* in [0, 1) */
    double epsilon;      /* above 0 */
    double weight_decay; /* at least 0 */
} XAdamW;

/* One step of AdamW, as PyTorch defines it, in place on a list of dense tensors of floats. Steps count
 * from 1.
 *
 * weights[i] and gradients[i] have one dtype and shape. means[i] and squares[i] hold the running averages of
 * the gradient and of its square: they have that shape too, start as zeros, and are f64 for f64 weights and
 * f32 for all others. They are the optimizer's whole state, and can be flushed or saved like any tensor.
 *
 * The whole list is checked before anything changes. A setting out of range, or a written tensor that
 * overlaps itself or another at its index, is XM_ERR_ARGUMENT. Indices take effect in their order. */
XStatus xm_adamw(XTensor *const *weights, XTensor *const *gradients, XTensor *const *means,
                 XTensor *const *squares, size_t count, int64_t step, XAdamW settings);

#ifdef __cplusplus
}
#endif

#endif
