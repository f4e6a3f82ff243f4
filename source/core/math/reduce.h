/* What the rules of reductions share. `reduced` is the AxisMask. */
#ifndef XMEM_CORE_MATH_REDUCE_H
#define XMEM_CORE_MATH_REDUCE_H

#include "core/grad/rule.h"

/* A result or its gradient, with the reduced axes at length 1, so that it broadcasts to the input. */
XTensor *with_reduced_axes(const Node *node, XTensor *tensor, int64_t reduced);

/* The gradient, shared equally among the elements that are the extreme: NaN is one, if there is any. The node
 * has saved the extremes second. */
XTensor *share_among_extremes(const Node *node, const XTensor *x, int64_t reduced);

#endif
