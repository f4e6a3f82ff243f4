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

/* The first failure stands, and fails the backward pass. */
void tape_note_failure(XTape *tape, XStatus status);

static inline size_t operation_input_count(const Operation *operation) {
    return operation->list ? operation->count : MAX_NODE_INPUTS;
}

static inline const XTensor *operation_input(const Operation *operation, size_t index) {
    return operation->list ? operation->list[index] : operation->input[index];
}

/* Whether the user may write its data unseen. */
bool tensor_is_exposed(const XTensor *tensor);

/* A handle of the tape's own on the tensor's present values: a view, or a copy of what is exposed. */
XTensor *tape_keep(const XTensor *tensor);

/* Ends the recording with a value that passes its gradient on to the loss. */
XStatus recording_close(XTape *tape, const XTensor *loss);

#endif
