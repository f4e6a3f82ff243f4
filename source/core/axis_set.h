/* The axes that an XAxes names in a tensor. */
#ifndef XMEM_CORE_AXIS_SET_H
#define XMEM_CORE_AXIS_SET_H

#include "tensor/tensor.h"
#include "xmem/reduce.h"

/* A bit for each axis, from the first. */
typedef uint32_t AxisMask;

static inline bool mask_has(AxisMask mask, int axis) {
    return mask >> axis & 1;
}

XStatus axis_set_resolve(const XTensor *x, XAxes axes, AxisMask *mask);

/* What is left of a shape when those axes are reduced. */
XShape reduced_shape(XShape shape, AxisMask mask, bool keep_axes);

/* Moves those axes behind the others. Both kinds keep their order. */
void layout_masked_last(Layout *layout, AxisMask mask);

#endif
