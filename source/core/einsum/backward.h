/* The gradients of operations by labels. Their text is the spec. */
#ifndef XMEM_CORE_EINSUM_BACKWARD_H
#define XMEM_CORE_EINSUM_BACKWARD_H

#include "core/grad/rule.h"

Backward einsum_backward; /* it has FACTORS */
Backward add_by_labels_backward;

#endif
