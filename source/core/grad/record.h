/* The two ends of a recording on the thread's tape. */
#ifndef XMEM_CORE_GRAD_RECORD_H
#define XMEM_CORE_GRAD_RECORD_H

#include "core/grad/value.h"

/* The calling thread's, or NULL. It stays through the backward pass, when nothing is recorded any more. */
extern _Thread_local XTape *own_tape;

/* From now on the thread's operations are recorded on its tape. */
void recording_begin(void);

/* Ends that with a value that passes its gradient on to the loss. */
XStatus recording_close(XTape *tape, const XTensor *loss);

#endif
