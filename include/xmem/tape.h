/* Reverse-mode gradients. A tape records the operations of the thread that began it, as far as they depend on
 * its sources, and then plays them backward:
 *
 *     XTape *tape = xm_tape_begin(weights, count);
 *     XTensor *loss = xm_mean(xm_cross_entropy(xm_matmul(x, weights[0]), labels), XM_ALL_AXES);
 *     XStatus status = xm_backward(tape, loss, gradients);
 *
 * Without a tape nothing is recorded or kept. */
#ifndef XMEM_TAPE_H
#define XMEM_TAPE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XTape XTape;

/* Begins to record on the calling thread. The sources are tensors of real floats. The tape keeps the data
 * that the backward pass needs, so any tensor may be released meanwhile. A thread has one tape at a time. */
XTape *xm_tape_begin(XTensor *const *sources, size_t count);

/* Works out the gradient of `loss`, which has one element, for each source, and ends the tape, whether it
 * succeeds or not. Where gradients[i] is NULL it becomes a new tensor, like any other result; elsewhere the
 * gradient is added to it in place. What the tape has kept is freed as the pass leaves it. */
XStatus xm_backward(XTape *tape, const XTensor *loss, XTensor **gradients);

/* A clone that no tape follows, so that it counts as a constant. */
XTensor *xm_stop_gradient(const XTensor *tensor);

/* Ends a tape without a backward pass. NULL is ignored. */
void xm_tape_end(XTape *tape);

#ifdef __cplusplus
}
#endif

#endif
