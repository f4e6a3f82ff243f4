/* Taking elements along an axis, with indices of its own for each row. */
#include "core/index/take_along.h"
#include "core/dense.h"

#include "core/call.h"
#include "core/check.h"
#include "xmem.h"

static const Rule TAKE_RULE = {"xm_take_along_axis", "index for element", "elements of the axis"};

/* ---- the gradient ---- */

/* The row-major numbers of the elements that the indices name along an axis of the shape. */
static XTensor *element_numbers(XMem *pool, const XTensor *indices, XShape shape, int axis) {
    int64_t length = shape.dim[axis];
    int64_t outer = dims_count(axis, shape.dim);
    int64_t inner = dims_count(shape.rank - axis - 1, shape.dim + axis + 1);
    XTensor *blocks = xm_reshape(xm_range(pool, XM_I64, 0, (double)outer, 1), XM_SHAPE(outer, 1));
    XTensor *starts =
        xm_add_scaled(xm_range(pool, XM_I64, 0, (double)inner, 1), blocks, (double)(length * inner));
    XTensor *places = xm_cast(indices, XM_I64);
    TRY_OR_NULL(xm_remainder_into(places, places, xm_scalar_like(places, (double)length)));
    shape.dim[axis] = 1;
    return xm_add_scaled(xm_reshape(starts, shape), places, (double)inner);
}

XStatus take_along_backward(Node *node) {
    XShape shape = input_shape(node, 0);
    XTensor *numbers = element_numbers(node->pool, node->saved[0], shape, (int)node->whole[0]);
    XTensor *flat = xm_zeros(node->pool, node->gradient->dtype, XM_SHAPE(dims_count(shape.rank, shape.dim)));
    TRY(xm_scatter_add(flat, 0, numbers, node->gradient));
    return gradient_give(node, 0, xm_reshape(flat, shape));
}

/* ---- the call ---- */

static XStatus find_shape(const XTensor *x, int *axis, const XTensor *indices, XShape *shape) {
    TRY(axis_resolve(x->rank, axis));
    TRY(check_same_device(x, indices));
    TRY(check_integers(indices, "indices"));
    XShape starts = xm_shape(x);
    starts.dim[*axis] = 1;
    if (indices->rank != x->rank ||
        !broadcast_dims(starts.rank, starts.dim, indices->rank, tensor_dims(indices), shape))
        return fail_pair(XM_ERR_SHAPE, "the indices need as many axes as x, and all others must broadcast", x,
                         indices);
    return XM_OK;
}

static XStatus take_into(XTensor *result, const XTensor *x, int axis, const XTensor *indices) {
    Call call;
    call_begin(&call, KERNEL_TAKE_ALONG);
    const Layout *to = call_operand(&call, result, XM_WRITE);
    Layout *from = call_operand(&call, x, XM_READ);
    from->dim[axis] = 1;
    layout_broadcast(from, to->rank, to->dim);
    layout_broadcast(call_operand(&call, indices, XM_READ), to->rank, to->dim);
    call_merge_axes(&call, to->rank);
    if (to->rank == XM_MAX_RANK)
        return fail(XM_ERR_UNSUPPORTED, "%d axes that cannot be merged leave none to take along",
                    XM_MAX_RANK);
    for (size_t i = 0; i < call.kernel.operand_count && tensor_count(result) == 1; i++)
        layout_insert_axis(&call.kernel.operand[i].layout, 0);
    from->dim[from->rank] = tensor_dims(x)[axis];
    from->stride[from->rank++] = tensor_strides(x)[axis];
    return call_run_checking(&call, &TAKE_RULE);
}

static XTensor *take_along(const XTensor *x, int *axis, const XTensor *indices) {
    XShape shape;
    TRY_OR_NULL(find_shape(x, axis, indices, &shape));
    XTensor *result = tensor_new(result_pool(x), x->dtype, shape.rank, shape.dim);
    if (!result || tensor_count(result) == 0)
        return result;
    return tensor_if_ok(result, take_into(result, x, *axis, indices));
}

XTensor *xm_take_along_axis(const XTensor *x, int axis, const XTensor *indices) {
    MAKE_DENSE(x);
    MAKE_DENSE(indices);
    if (!LIVE(x) || !LIVE(indices))
        return MISSING_RESULT();
    XTensor *result = take_along(x, &axis, indices);
    return DELIVER(RECORD(result, take_along_backward, {x}, {indices}, .whole = {axis}));
}
