/* The process's unfinished saves. Those to one file take their turns in order, and a thread writes those that
 * are in the background. It lasts while it has work, and the exit waits for it. */
#ifndef XMEM_IO_SAVE_QUEUE_H
#define XMEM_IO_SAVE_QUEUE_H

#include "io/save_draft.h"

typedef enum {
    SAVE_BLOCKING, /* its caller writes it */
    SAVE_STAGING,  /* it counts for the bound on memory, and has no turn yet */
    SAVE_QUEUED,
    SAVE_WRITING,
    SAVE_DONE
} SaveState;

/* The queue's lock guards all from `link` to `is_detached`. */
struct XSave {
    Ring link;
    SaveState state;
    bool is_detached;
    pthread_t caller;
    Target target;
    Draft draft;
    const XMem **pools; /* where each of the draft's sources lies */
    atomic_size_t written;
    atomic_bool must_stop;
    Cause outcome; /* once it is done */
};

/* ---- a save that blocks. It needs only its target ---- */

/* Waits for the earlier saves to its file. The second is due after a failure too. */
XStatus turn_await(XSave *save, Meter *meter);
void turn_pass(XSave *save);

/* ---- a save in the background. It comes from malloc, and has a target and a draft ---- */

/* Waits until the unfinished ones leave room for its values. */
XStatus queue_admit(XSave *save, Meter *meter);

/* Hands over one whose sources have been staged. `needs_gpus` if those had to be started for that. */
void queue_submit(XSave *save, bool needs_gpus);

/* Ends one that is not handed over, admitted or not, with this status and the noted cause. */
void queue_finish(XSave *save, XStatus status);

bool queue_has_done(const XSave *save);

/* Returns its outcome. If the meter says so, it is stopped. */
XStatus queue_await(XSave *save, Meter *meter);

/* Each frees it once it is done. The first is for one that is, and the second prints a failure. */
void queue_forget(XSave *save);
void queue_detach(XSave *save);

#endif
