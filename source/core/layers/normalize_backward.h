/* The tape's rules for softmax and the norms. */
#ifndef XMEM_CORE_LAYERS_NORMALIZE_BACKWARD_H
#define XMEM_CORE_LAYERS_NORMALIZE_BACKWARD_H

#include "core/grad/rule.h"

/* It has saved the result. Its whole numbers are the axis, and 1 for the logarithm. */
Backward softmax_backward;

/* Its inputs are x, and the weight and the bias if there are any. It has saved the first two where they are
 * needed, and its numbers are the parameters of its kernel. The moments of a row cost less to find again than
 * to keep. */
Backward normalize_backward;

#endif
