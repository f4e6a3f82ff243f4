/* Views. */
#include "xmem/view.h"

#include <inttypes.h>

#include "tensor/tensor.h"

static XStatus check_dense(const XTensor *tensor, const char *action) {
    if (tensor_is_sparse(tensor))
        return fail(XM_ERR_UNSUPPORTED, "%s cannot be %s: use xm_to_dense first", tensor_text(tensor).text,
                    action);
    return XM_OK;
}

static int64_t clamp_index(int64_t index, int64_t dim) {
    if (index < 0)
        return index < -dim ? 0 : index + dim;
    return index < dim ? index : dim;
}

static XStatus slice(const XTensor *tensor, Layout *layout, int axis, int64_t start, int64_t stop,
                     int64_t step) {
    TRY(check_dense(tensor, "sliced"));
    TRY(axis_resolve(tensor->rank, &axis));
    if (step <= 0)
        return fail(XM_ERR_ARGUMENT, "the step is %" PRId64 ", and must be positive", step);
    tensor_layout(tensor, layout);
    start = clamp_index(start, layout->dim[axis]);
    stop = clamp_index(stop, layout->dim[axis]);
    layout->dim[axis] = start < stop ? (stop - start - 1) / step + 1 : 0;
    if (dims_count(layout->rank, layout->dim) > 0)
        layout->offset += start * layout->stride[axis];
    if (layout->dim[axis] > 1)
        layout->stride[axis] *= step;
    return XM_OK;
}

static XStatus permute(const XTensor *tensor, Layout *layout, int rank, const int *axes) {
    if (rank != tensor->rank)
        return fail(XM_ERR_SHAPE, "%d axes are given for %s", rank, tensor_text(tensor).text);
    if (rank > 0 && !axes)
        return fail(XM_ERR_ARGUMENT, "the list of axes is NULL");
    layout->rank = rank;
    layout->offset = tensor->offset;
    bool named[XM_MAX_RANK] = {false};
    for (int i = 0; i < rank; i++) {
        int axis = axes[i];
        TRY(axis_resolve(rank, &axis));
        if (named[axis])
            return fail(XM_ERR_ARGUMENT, "axis %d is named twice", axis);
        named[axis] = true;
        layout->dim[i] = tensor_dims(tensor)[axis];
        layout->stride[i] = tensor_strides(tensor)[axis];
    }
    return XM_OK;
}

static XStatus transpose(const XTensor *tensor, Layout *layout, int axis_a, int axis_b) {
    TRY(axis_resolve(tensor->rank, &axis_a));
    TRY(axis_resolve(tensor->rank, &axis_b));
    tensor_layout(tensor, layout);
    layout_swap_axes(layout, axis_a, axis_b);
    return XM_OK;
}

/* Gives an axis of length -1 the length that the others leave for it. */
static XStatus infer_length(const XTensor *tensor, XShape *shape) {
    int open = -1;
    for (int axis = 0; axis < shape->rank && shape->rank <= XM_MAX_RANK; axis++) {
        if (shape->dim[axis] == -1 && open >= 0)
            return fail(XM_ERR_SHAPE, "only one length of the shape %s can be -1",
                        dims_text(shape->rank, shape->dim).text);
        open = shape->dim[axis] == -1 ? axis : open;
    }
    if (open < 0)
        return XM_OK;
    XShape others = *shape;
    others.dim[open] = 1;
    TRY(dims_check(others.rank, others.dim, 1));
    int64_t count = dims_count(others.rank, others.dim);
    if (count == 0 || tensor_count(tensor) % count != 0)
        return fail(XM_ERR_SHAPE, "the %" PRId64 " elements of %s fix no length for the -1 in the shape %s",
                    tensor_count(tensor), tensor_text(tensor).text, dims_text(shape->rank, shape->dim).text);
    shape->dim[open] = tensor_count(tensor) / count;
    return XM_OK;
}

static XStatus reshape(const XTensor *tensor, Layout *layout, XShape *shape) {
    TRY(infer_length(tensor, shape));
    TRY(dims_check(shape->rank, shape->dim, tensor_is_sparse(tensor) ? 1 : tensor->element_bytes));
    int64_t count = dims_count(shape->rank, shape->dim);
    if (count != tensor_count(tensor))
        return fail(XM_ERR_SHAPE, "%s has %" PRId64 " elements, and the shape %s has %" PRId64,
                    tensor_text(tensor).text, tensor_count(tensor), dims_text(shape->rank, shape->dim).text,
                    count);
    tensor_layout(tensor, layout);
    if (!layout_reshape(layout, shape->rank, shape->dim))
        return fail(XM_ERR_SHAPE, "the strides %s of %s allow no view of shape %s: use xm_contiguous first",
                    dims_text(tensor->rank, tensor_strides(tensor)).text, tensor_text(tensor).text,
                    dims_text(shape->rank, shape->dim).text);
    return XM_OK;
}

static XStatus expand(const XTensor *tensor, Layout *layout, const XShape *shape) {
    TRY(check_dense(tensor, "expanded"));
    TRY(dims_check(shape->rank, shape->dim, tensor->element_bytes));
    tensor_layout(tensor, layout);
    if (!layout_broadcast(layout, shape->rank, shape->dim))
        return fail(XM_ERR_SHAPE, "%s does not broadcast to %s", tensor_text(tensor).text,
                    dims_text(shape->rank, shape->dim).text);
    return XM_OK;
}

static XTensor *view_if_ok(const XTensor *tensor, const Layout *layout, XStatus laid_out) {
    return laid_out == XM_OK ? tensor_view(tensor, layout) : NULL;
}

XTensor *xm_slice(XTensor *tensor, int axis, int64_t start, int64_t stop, int64_t step) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    Layout layout;
    return DELIVER(view_if_ok(tensor, &layout, slice(tensor, &layout, axis, start, stop, step)));
}

XTensor *xm_transpose(XTensor *tensor, int axis_a, int axis_b) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    Layout layout;
    return DELIVER(view_if_ok(tensor, &layout, transpose(tensor, &layout, axis_a, axis_b)));
}

XTensor *xm_permute(XTensor *tensor, int rank, const int *axes) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    Layout layout;
    return DELIVER(view_if_ok(tensor, &layout, permute(tensor, &layout, rank, axes)));
}

XTensor *xm_reshape(XTensor *tensor, XShape shape) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    Layout layout;
    return DELIVER(view_if_ok(tensor, &layout, reshape(tensor, &layout, &shape)));
}

XTensor *xm_expand(XTensor *tensor, XShape shape) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    Layout layout;
    return DELIVER(view_if_ok(tensor, &layout, expand(tensor, &layout, &shape)));
}
