/* Optimizers, under the rules of ops.h. Each works in place on whole lists of real floats, in few launches.
 *
 * weights[i] is dense, and gradients[i] has its dtype, shape and device; it may be sparse. The optimizer's
 * state is tensors of that shape and device too, which start as zeros and are f64 for f64 weights and f32 for
 * all others. They can be flushed or saved like any tensor. Indices may differ in dtype and device.
 *
 * Weights under 32 bits are rounded stochastically, so that steps below their precision add up. A result that
 * the dtype holds stays exact, and one past its greatest number is rounded to nearest. The random bits follow
 * from the step's number and from each element's place in the list, value and gradient. So a run repeats bit
 * for bit, and one that numbers its steps does so after a resume too.
 *
 * The whole list is checked before anything changes. A setting out of range, or a written tensor that
 * overlaps itself or another at its index, is XM_ERR_ARGUMENT. Indices take effect in their order, so a
 * weight that is listed twice takes two steps. A pool that spills takes one index at a time. One that would
 * take over half of it goes in parts, if its tensors are dense and lie in one order without gaps. The limit
 * changes no bit of the results. For want of room, all indices change or none.
 *
 * A sparse gradient means what its dense form would, and is never made dense. So momentum, decay and AdamW
 * also move the weights where it stores nothing. One launch takes up to 64 weights that lie in one order with
 * their gradients and state, without gaps; any other takes a slower launch of its own. */
#ifndef XMEM_OPTIMIZE_H
#define XMEM_OPTIMIZE_H

#include <stdbool.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers are finite and at least 0. */
typedef struct {
    double rate;
    double momentum;
    double weight_decay; /* times the weight, it is added to the gradient */
    bool nesterov;
    int64_t step; /* from 1, for the rounding; at 0 the library counts, and a saved weight loses that count */
} XSgd;

/* One step of SGD, as PyTorch defines it without dampening. Without momentum `velocities` is ignored, and may
 * be NULL. Without decay too, a sparse gradient costs only its entries.
 *
 * With a `step` of 0, the count goes with each weight's data through flushes, spills and clones, and any
 * other copy starts afresh. So give it if the run is to be resumed, or if the weights are wrapped anew for
 * each step. */
XStatus xm_sgd(XTensor *const *weights, XTensor *const *gradients, XTensor *const *velocities, size_t count,
               XSgd settings);

/* No field has a default. The usual values are 1e-3, 0.9, 0.999, 1e-8 and 0.01. */
typedef struct {
    double rate;         /* at least 0 */
    double beta1, beta2; /* in [0, 1) */
    double epsilon;      /* above 0 */
    double weight_decay; /* at least 0 */
} XAdamW;

/* One step of AdamW, as PyTorch defines it. Steps count from 1. means[i] and squares[i] hold the running
 * averages of the gradient and of its square. */
XStatus xm_adamw(XTensor *const *weights, XTensor *const *gradients, XTensor *const *means,
                 XTensor *const *squares, size_t count, int64_t step, XAdamW settings);

/* Returns the 2-norm of all the gradients together, and if that is above `most`, multiplies them by
 * most / norm; PyTorch adds 1e-6 to the norm there. They lie on one device, which is not waited for. `most`
 * is at least 0; infinity only measures.
 *
 * The norm is a scalar: f64 if any gradient is, and otherwise f32; for an empty list, 0 on the host. It is
 * worked out in f64, and if it is not finite there the gradients stay as they are. One that is only too large
 * for f32 reads as infinite, and is clipped as usual. A sparse gradient costs only its entries. An element
 * that is listed twice is counted and scaled twice. */
XTensor *xm_clip_norm(XTensor *const *gradients, size_t count, double most);

#ifdef __cplusplus
}
#endif

#endif
