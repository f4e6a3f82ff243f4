/* The sum that undoes a broadcast. */
#include "core/call.h"
#include "core/check.h"
#include "core/compose.h"
#include "tensor/element.h"
#include "xmem/ops.h"

static XStatus check_sum(const XTensor *x, const XShape *shape) {
    TRY(check_dense(x));
    if (!lane_is_float(lane_part(dtype_lane(x->dtype))))
        return fail(XM_ERR_UNSUPPORTED, "it takes floats or complex numbers, not %s", tensor_text(x).text);
    TRY(dims_check(shape->rank, shape->dim, xm_dtype_size(x->dtype)));
    XShape both;
    if (!broadcast_dims(shape->rank, shape->dim, x->rank, tensor_dims(x), &both) ||
        !has_dims(x, both.rank, both.dim))
        return fail(XM_ERR_SHAPE, "the shape %s does not broadcast to %s",
                    dims_text(shape->rank, shape->dim).text, tensor_text(x).text);
    return XM_OK;
}

static void append_axis(Layout *layout, int64_t dim, int64_t stride) {
    layout->dim[layout->rank] = dim;
    layout->stride[layout->rank++] = stride;
}

/* Moves the axes along which the sums stand still out of both layouts, and into `across`. */
static void separate_summed_axes(Layout *sums, Layout *terms, Layout *across) {
    int rank = sums->rank;
    sums->rank = terms->rank = across->rank = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (sums->stride[axis] == 0) {
            append_axis(across, terms->dim[axis], terms->stride[axis]);
        } else {
            append_axis(sums, sums->dim[axis], sums->stride[axis]);
            append_axis(terms, terms->dim[axis], terms->stride[axis]);
        }
    }
    if (sums->rank == 0) {
        append_axis(sums, 1, 0);
        append_axis(terms, 1, 0);
    }
}

XStatus sum_into(XTensor *result, const XTensor *x) {
    Call call;
    call_begin(&call, KERNEL_SUM);
    Layout *sums = call_operand(&call, result, XM_WRITE);
    Layout *terms = call_operand(&call, x, XM_READ);
    Layout *across = call_operand(&call, x, XM_READ);
    layout_broadcast(sums, x->rank, tensor_dims(x));
    TRY(call_flatten(&call));
    separate_summed_axes(sums, terms, across);
    return call_run(&call);
}

static XTensor *sum_to(const XTensor *x, const XShape *shape) {
    TRY_OR_NULL(check_sum(x, shape));
    if (tensor_count(x) == 0)
        return tensor_zeros(result_pool(x), x->dtype, shape->rank, shape->dim);
    XTensor *result = tensor_new(result_pool(x), x->dtype, shape->rank, shape->dim);
    return result ? tensor_if_ok(result, sum_into(result, x)) : NULL;
}

XTensor *xm_sum_to(const XTensor *x, XShape shape) {
    return x ? DELIVER(sum_to(x, &shape)) : MISSING_RESULT();
}
