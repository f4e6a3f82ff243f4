/* Optimizers, which work in place on whole lists of tensors. */
#ifndef XMEM_OPTIMIZE_H
#define XMEM_OPTIMIZE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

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
