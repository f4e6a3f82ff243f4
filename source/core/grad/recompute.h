/* Calling a function of xm_recompute, and calling it again. */
#ifndef XMEM_CORE_GRAD_RECOMPUTE_H
#define XMEM_CORE_GRAD_RECOMPUTE_H

#include "core/grad/value.h"

/* Gives a value the tensors that have been dropped from it. Its node has its pool. */
XStatus recompute_saved(XTape *tape, Value *value);

#endif
