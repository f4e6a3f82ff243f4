/* Recomputing. A function is recorded as any other code is, but the tensors that its operations would save
 * are dropped. The backward pass calls it again, and takes them from the same operations in their order. The
 * tape's values and their uses are thus the same as without it, and so are all sums. */
#ifndef XMEM_CORE_GRAD_RECOMPUTE_H
#define XMEM_CORE_GRAD_RECOMPUTE_H

#include "core/grad/value.h"

/* ---- for the recording, while the tape has one running ---- */

/* Passes on whether a tensor is recorded; the second time, it gives the first time's answer. */
bool recomputation_answer(XTape *tape, bool is_recorded);

/* Follows each operation that succeeds. True the second time, when nothing is to be recorded. */
bool recomputation_takes(XTape *tape, const Operation *operation);

bool recomputation_is_repeating(const XTape *tape);

/* ---- at any time ---- */

/* Sets value->dropped[place] if a recomputation will provide that saved tensor. */
XStatus recomputation_drop(XTape *tape, Value *value, size_t place, const XTensor *saved);

/* Gives a value the tensors that have been dropped from it. Its node has its pool. */
XStatus recompute_saved(XTape *tape, Value *value);

void recomputations_free(XTape *tape);

#endif
