#include "core/axis_set.h"

/* The axes that XM_AXIS has bits for. */
enum { LEAST_AXIS = -28, MOST_AXIS = XM_MAX_RANK - 1 };

XStatus axis_set_resolve(const XTensor *x, XAxes axes, AxisMask *mask) {
    *mask = axes & XM_ALL_AXES ? (AxisMask)(((uint64_t)1 << x->rank) - 1) : 0;
    for (XAxes left = axes & ~(XM_ALL_AXES | XM_KEEP_AXES); left; left &= left - 1) {
        int axis = LEAST_AXIS + __builtin_ctzll(left);
        if (axis > MOST_AXIS)
            return fail(XM_ERR_ARGUMENT, "XM_AXIS takes an axis from %d to %d", LEAST_AXIS, MOST_AXIS);
        if (axis_resolve(x->rank, &axis) != XM_OK)
            return fail(XM_ERR_ARGUMENT, "there is no axis %d in %s; a set of axes is made with XM_AXIS",
                        axis, tensor_text(x).text);
        *mask |= (AxisMask)1 << axis;
    }
    return XM_OK;
}

XShape reduced_shape(XShape shape, AxisMask mask, bool keep_axes) {
    XShape left = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (keep_axes || !mask_has(mask, axis))
            left.dim[left.rank++] = mask_has(mask, axis) ? 1 : shape.dim[axis];
    return left;
}

void layout_masked_last(Layout *layout, AxisMask mask) {
    for (int axis = 0, left = layout->rank; left > 0; left--, mask >>= 1) {
        if (mask & 1)
            layout_move_last(layout, axis);
        else
            axis++;
    }
}
