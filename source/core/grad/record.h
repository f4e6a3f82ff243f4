/* Recording on the thread's tape, as the rest of this folder sees it. */
#ifndef XMEM_CORE_GRAD_RECORD_H
#define XMEM_CORE_GRAD_RECORD_H

#include "core/grad/value.h"

/* The calling thread's, or NULL. It stays through the backward pass, when nothing is recorded any more. */
extern _Thread_local XTape *own_tape;

/* From now on the thread's operations are recorded on its tape. */
void recording_begin(void);

/* Between the two, nothing is recorded, and the tape cannot be ended. */
typedef struct {
    const TapeHook *hook;
    XTape *busied;
} Pause;
Pause recording_pause(void);
void recording_resume(Pause pause);

/* Ends the recording with a value that passes its gradient on to the loss. */
XStatus recording_close(XTape *tape, const XTensor *loss);

#endif
