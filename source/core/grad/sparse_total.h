/* The sparse part of the sum of a value's gradients. It is a vector of all the value's elements, and is kept
 * apart from the dense part until something reads the whole. */
#ifndef XMEM_CORE_GRAD_SPARSE_TOTAL_H
#define XMEM_CORE_GRAD_SPARSE_TOTAL_H

#include "core/grad/value.h"

/* `order` is the gradient's layout with its axes in the order of the value's elements. A sum of narrow floats
 * becomes f32. */
XStatus sparse_total_add(Total *total, const XTensor *gradient, const Layout *order, XMem *pool);

/* The sparse part in the value's dtype, as a row-major result in the pool, for a layout that takes each
 * element once. */
XTensor *sparse_total_result(const Value *value, const Layout *layout, XMem *pool);

#endif
