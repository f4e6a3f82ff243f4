/* The gradients of operations that only pick elements and move them. */
#include "core/grad/rules.h"
#include "tensor/access.h"
#include "xmem.h"

/* ---- joining: each part gets a view ---- */

XStatus concatenate_backward(Node *node) {
    int axis = (int)node->whole[0];
    TRY(axis_resolve(node->gradient->rank, &axis));
    int64_t start = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        int64_t stop = start + input_shape(node, i).dim[axis];
        TRY(gradient_give(node, i, xm_slice(node->gradient, axis, start, stop, 1)));
        start = stop;
    }
    return XM_OK;
}

XStatus stack_backward(Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        TRY(gradient_give(node, i, xm_select(node->gradient, (int)node->whole[0], (int64_t)i)));
    return XM_OK;
}

/* ---- picking ---- */

XStatus gather_backward(Node *node) {
    bool fresh = false;
    XTensor *sum = gradient_accumulator(node, 0, &fresh);
    if (!sum)
        return noted_cause()->status;
    if (fresh)
        TRY(xm_fill(sum, 0));
    const XTensor *terms =
        sum->dtype == node->gradient->dtype ? node->gradient : xm_cast(node->gradient, sum->dtype);
    return xm_scatter_add(sum, (int)node->whole[0], node->saved[0], terms);
}

/* The row-major numbers of the elements that the places name along an axis of the shape. */
static XTensor *element_numbers(XMem *pool, XTensor *places, const XShape *shape, int axis) {
    int64_t outer = dims_count(axis, shape->dim);
    int64_t inner = dims_count(shape->rank - axis - 1, shape->dim + axis + 1);
    XTensor *rows = xm_reshape(xm_range(pool, XM_I64, 0, (double)outer, 1), XM_SHAPE(outer, 1, 1));
    XTensor *numbers = xm_reshape(places, XM_SHAPE(outer, tensor_dims(places)[axis], inner));
    numbers = xm_add_scaled(numbers, rows, (double)shape->dim[axis]);
    return xm_add_scaled(xm_range(pool, XM_I64, 0, (double)inner, 1), numbers, (double)inner);
}

XStatus sort_backward(Node *node) {
    XShape shape = input_shape(node, 0);
    XTensor *numbers = element_numbers(node->pool, node->saved[0], &shape, (int)node->whole[0]);
    XTensor *flat = xm_zeros(node->pool, node->gradient->dtype, XM_SHAPE(dims_count(shape.rank, shape.dim)));
    TRY(xm_scatter_add(flat, 0, xm_reshape(numbers, xm_shape(node->gradient)), node->gradient));
    return gradient_give(node, 0, xm_reshape(flat, shape));
}

/* ---- compressed rows ---- */

XStatus to_csr_backward(Node *node) {
    XTensor *matrix =
        xm_from_csr((XCsr){node->saved[0], node->saved[1], node->gradient}, input_shape(node, 0).dim[1]);
    return gradient_give(node, 0, xm_to_dense(matrix));
}

XTensor *keys_of(const XTensor *sparse, XMem *pool) {
    XTensor *keys = xm_empty(pool, XM_I64, XM_SHAPE(xm_stored_count(sparse)));
    return keys ? tensor_if_ok(keys,
                               tensor_copy_ranges(keys, sparse, &(ByteRange){0, 0, tensor_bytes(keys)}, 1))
                : NULL;
}

XStatus from_csr_backward(Node *node) {
    XTensor *flat = xm_reshape(xm_contiguous(node->gradient), XM_SHAPE(tensor_count(node->gradient)));
    return gradient_give(node, 0, xm_gather(flat, 0, keys_of(node->saved[0], node->pool)));
}
