/* Your own operations, with their own kernels and gradients, on the tape of tape.h. */
#ifndef XMEM_CUSTOM_H
#define XMEM_CUSTOM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define XM_MAX_SAVED 8

/* Computes the result, or returns NULL after a failure. It may store any tensors that the gradient will need
 * in `saved`, which has XM_MAX_SAVED places that start as NULL. */
typedef XTensor *XForward(XTensor *const *inputs, const void *settings, XTensor **saved);

/* Given the result's gradient, which is row-major, it fills each place of `gradients` that is NULL with that
 * input's gradient: a tensor of its shape, dtype and device. The places of inputs that need none hold
 * XM_NONE, and whatever is stored there is ignored. `gradient` and `saved` are clones on the result's device,
 * free to be written. */
typedef XStatus XBackward(XTensor *gradient, XTensor *const *saved, const void *settings,
                          XTensor **gradients);

/* Each function runs in a scope of its own, and nothing that it calls is recorded. Its own kernels reach the
 * data by xm_lock. */
typedef struct {
    const char *name; /* for messages */
    XForward *forward;
    XBackward *backward;
} XOperation;

/* Returns the result of the operation's `forward`, as a new, row-major tensor on the device of all inputs. A
 * tape records it as one operation, and keeps what it has saved and a copy of `settings_bytes` bytes of the
 * settings; with 0 bytes, the pointer itself. A failure of `backward`, or a gradient that it leaves out or
 * that does not fit, fails the backward pass. */
XTensor *xm_apply(XOperation operation, XTensor *const *inputs, size_t count, const void *settings,
                  size_t settings_bytes);

#ifdef __cplusplus
}
#endif

#endif
