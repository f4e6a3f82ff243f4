/* The sum of a value's gradients. */
#ifndef XMEM_CORE_GRAD_TOTAL_H
#define XMEM_CORE_GRAD_TOTAL_H

#include "core/grad/value.h"

/* The part of a value's gradient that lies under a layout, as a view on the pool's device. */
XTensor *total_view(Value *value, const Layout *layout, XMem *pool);

/* Whether the layout takes each of the value's elements once. */
bool covers_value(const Layout *layout, const Value *value);

/* Adds what a rule has left in a temporary place. */
XStatus total_take_detour(Value *value, size_t input);

/* Replaces a tensor that lies on another device than the pool with a copy in the pool. */
XStatus bring_to_device(XTensor **tensor, XMem *pool);

/* Whether it is row-major, and the only handle on its data. */
bool is_spare(const XTensor *tensor);

#endif
