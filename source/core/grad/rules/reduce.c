/* The gradients of reductions and norms. */
#include "core/axis_set.h"
#include "core/grad/rules.h"
#include "xmem.h"

/* ---- the reduced axes, with a bit for each ---- */

static XAxes as_kept_axes(int64_t reduced) {
    return (XAxes)reduced * XM_AXIS(0) | XM_KEEP_AXES;
}

/* A result or its gradient, with the reduced axes at length 1, so that it broadcasts to the input. */
static XTensor *with_axes(const Node *node, XTensor *tensor, int64_t reduced) {
    return xm_reshape(tensor, reduced_shape(input_shape(node, 0), (AxisMask)reduced, true));
}

/* ---- reductions ---- */

/* The input gets a view that repeats the gradient, and takes no memory. */
XStatus sum_backward(Node *node) {
    XTensor *gradient = with_axes(node, node->gradient, node->whole[0]);
    if (node->number[0] != 1)
        gradient = xm_scale(gradient, 1 / node->number[0]);
    return gradient_give(node, 0, xm_expand(gradient, input_shape(node, 0)));
}

XStatus sum_to_backward(Node *node) {
    return gradient_give(node, 0, xm_expand(node->gradient, input_shape(node, 0)));
}

/* Halves of the distances from the mean cannot overflow. */
XStatus variance_backward(Node *node) {
    const XTensor *x = node->saved[0];
    XTensor *factor = xm_scale(with_axes(node, node->gradient, node->whole[0]), 4 / node->number[0]);
    XTensor *distances = xm_add_scaled(xm_scale(xm_mean(x, as_kept_axes(node->whole[0])), -0.5), x, 0.5);
    TRY(xm_multiply_into(distances, distances, factor));
    return gradient_give(node, 0, distances);
}

/* The gradient, shared equally among the elements that are the extreme: NaN is one, if there is any. */
static XTensor *share_among_extremes(const Node *node, const XTensor *x, int64_t reduced) {
    XTensor *is_extreme = xm_logical_or(xm_equal(x, with_axes(node, node->saved[1], reduced)), xm_is_nan(x));
    XTensor *gradient = with_axes(node, node->gradient, reduced);
    /* A narrow float could not hold the count. */
    XTensor *count = xm_cast(xm_sum(is_extreme, as_kept_axes(reduced)), XM_F64);
    return xm_mask(xm_cast(xm_divide(xm_cast(gradient, XM_F64), count), node->gradient->dtype), is_extreme,
                   0);
}

XStatus extreme_backward(Node *node) {
    return gradient_give(node, 0, share_among_extremes(node, node->saved[0], node->whole[0]));
}

/* ---- norms ---- */

/* x / norm, and 0 where the norm is. */
static XTensor *direction(const XTensor *x, const XTensor *norm) {
    return xm_divide(x, xm_mask(norm, xm_not_equal(norm, xm_scalar_like(norm, 0)), 1));
}

XStatus norm_backward(Node *node) {
    const XTensor *x = node->saved[0];
    int64_t reduced = node->whole[0];
    XTensor *gradient = node->whole[1] == XM_NORM_MAX ? share_among_extremes(node, xm_abs(x), reduced)
                                                      : with_axes(node, node->gradient, reduced);
    XTensor *slope =
        node->whole[1] == XM_NORM_2 ? direction(x, with_axes(node, node->saved[1], reduced)) : xm_sign(x);
    TRY(xm_multiply_into(slope, slope, gradient));
    return gradient_give(node, 0, slope);
}
