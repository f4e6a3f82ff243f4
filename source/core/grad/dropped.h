/* The saved tensors that a tape does without. A function of xm_recompute is recorded as any other code is,
 * but what its operations would save is dropped. When it is called again, they are taken from the same
 * operations in their order. The tape's values and their uses are thus the same as without it, and so are all
 * sums. */
#ifndef XMEM_CORE_GRAD_DROPPED_H
#define XMEM_CORE_GRAD_DROPPED_H

#include "core/grad/value.h"

typedef struct {
    const Device *device;
    uint32_t version;
} KeptInput;

struct Recomputation {
    Recomputation *older;
    XFunction *function;
    const void *settings;
    bool allows_tf32, is_repeating;
    size_t older_values;
    size_t count;
    XTensor **inputs;
    KeptInput *kept;
    Layout result;
    Dropped *dropped, **end; /* a queue, which repeating works through */
    Dropped *next_dropped;
    size_t operations, questions; /* so far in this call */
    bool *answers;
    size_t answer_count, answer_room;
    max_align_t settings_copy[];
};

void recomputations_free(XTape *tape);

/* Sets value->dropped[place] if a recomputation will provide that saved tensor. The second tells which. */
XStatus recomputation_drop(XTape *tape, Value *value, size_t place, const XTensor *saved);
Recomputation *recomputation_of(const Dropped *dropped);

/* ---- while the tape has one running ---- */

/* Passes on whether a tensor is recorded; the second time, it gives the first time's answer. */
bool recomputation_answer(XTape *tape, bool is_recorded);

/* The second call will read this tensor too, whether a gradient goes to it or not. */
void recomputation_reads(XTape *tape, const XTensor *tensor);

/* Follows each operation that succeeds. True the second time, when nothing is to be recorded. */
bool recomputation_takes(XTape *tape, const Operation *operation);

bool recomputation_is_repeating(const XTape *tape);

/* ---- after the second time ---- */

/* Checks that it has gone as the first did, with so many operations, and hands out the views of its result.
 * That is NULL after a failure. */
XStatus recomputation_finish(const XTape *tape, const Recomputation *it, size_t operations,
                             const XTensor *result);

XStatus fail_overwritten(const XTensor *tensor);

#endif
