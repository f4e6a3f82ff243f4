#include "core/linalg/norm_backward.h"

#include "core/axis_set.h"
#include "core/check.h"
#include "core/math/reduce.h"
#include "xmem.h"

XStatus dot_backward(Node *node) {
    XShape left = input_shape(node, 0);
    XShape right = input_shape(node, 1);
    XShape both;
    (void)broadcast_dims(left.rank, left.dim, right.rank, right.dim, &both);
    XTensor *gradient = xm_reshape(node->gradient, reduced_shape(both, (AxisMask)node->whole[0], true));
    gradient = xm_expand(gradient, both);
    for (size_t side = 0; side < 2; side++)
        if (wants_gradient(node, side))
            TRY(gradient_give(node, side, xm_multiply(gradient, node->saved[!side])));
    return XM_OK;
}

/* x / norm, and 0 where the norm is. */
static XTensor *direction(const XTensor *x, const XTensor *norm) {
    return xm_divide(x, xm_mask(norm, xm_not_equal(norm, xm_scalar_like(norm, 0)), 1));
}

XStatus norm_backward(Node *node) {
    const XTensor *x = node->saved[0];
    int64_t reduced = node->whole[0];
    XTensor *gradient = node->whole[1] == XM_NORM_MAX ? share_among_extremes(node, xm_abs(x), reduced)
                                                      : with_reduced_axes(node, node->gradient, reduced);
    XTensor *slope = node->whole[1] == XM_NORM_2
                         ? direction(x, with_reduced_axes(node, node->saved[1], reduced))
                         : xm_sign(x);
    TRY(xm_multiply_into(slope, slope, gradient));
    return gradient_give(node, 0, slope);
}
