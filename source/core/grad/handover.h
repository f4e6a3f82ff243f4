/* Giving the sources' gradients to the caller: all after the pass, or each as soon as it is complete. */
#ifndef XMEM_CORE_GRAD_HANDOVER_H
#define XMEM_CORE_GRAD_HANDOVER_H

#include "core/grad/value.h"

typedef struct {
    XTensor **gradients; /* as xm_backward takes them, unless there is a function */
    XTakeGradient *take;
    void *context;
    Source **queue; /* its own: in the order in which the pass leaves them */
    size_t taken;
} Handover;

/* The first checks the caller's gradients. The second follows the end of the recording, and the third its
 * success. */
XStatus handover_check(const Handover *handover, XTape *tape);
XStatus handover_begin(Handover *handover, XTape *tape);
void handover_end(Handover *handover);

/* The pass has left all values from this number on. It ends with 0. */
XStatus handover_reach(Handover *handover, XTape *tape, size_t number);

#endif
