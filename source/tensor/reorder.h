/* Reordering the axes of a layout. */
#ifndef XMEM_TENSOR_REORDER_H
#define XMEM_TENSOR_REORDER_H

#include "tensor/layout.h"

/* Makes an axis the last one. The others keep their order. */
static inline void layout_move_last(Layout *layout, int axis) {
    int64_t dim = layout->dim[axis];
    int64_t stride = layout->stride[axis];
    for (; axis + 1 < layout->rank; axis++) {
        layout->dim[axis] = layout->dim[axis + 1];
        layout->stride[axis] = layout->stride[axis + 1];
    }
    layout->dim[axis] = dim;
    layout->stride[axis] = stride;
}

#endif
