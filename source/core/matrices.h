/* The factors of a product, dense or sparse, as stacks of matrices. */
#ifndef XMEM_CORE_MATRICES_H
#define XMEM_CORE_MATRICES_H

#include <string.h>

#include "tensor/tensor.h"

typedef enum { LEFT, RIGHT } FactorSide;

/* A tensor's layout as matrices: a vector is a row on the left and a column on the right. */
static inline void matrix_layout(const XTensor *tensor, FactorSide side, Layout *layout) {
    tensor_layout(tensor, layout);
    if (tensor->rank == 1) {
        int64_t length = layout->dim[0];
        layout_reshape(layout, 2, side == LEFT ? (int64_t[]){1, length} : (int64_t[]){length, 1});
    }
}

/* Gives the layout the leading axes of the product's, if its own broadcast to them. */
static inline bool broadcast_batch(Layout *layout, const Layout *product) {
    int64_t dims[XM_MAX_RANK];
    memcpy(dims, product->dim, (size_t)(product->rank - 2) * sizeof *dims);
    memcpy(dims + product->rank - 2, layout->dim + layout->rank - 2, 2 * sizeof *dims);
    return layout_broadcast(layout, product->rank, dims);
}

#endif
