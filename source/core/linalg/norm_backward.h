/* The gradients of dot products and norms. Their first whole number is the AxisMask. */
#ifndef XMEM_CORE_LINALG_NORM_BACKWARD_H
#define XMEM_CORE_LINALG_NORM_BACKWARD_H

#include "core/grad/rule.h"

Backward dot_backward;  /* it has FACTORS */
Backward norm_backward; /* it has saved x and the result, and its second whole number is the XNorm */

#endif
