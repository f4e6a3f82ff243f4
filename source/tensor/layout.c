#include "tensor/layout.h"

#include <inttypes.h>

XStatus dims_check(int rank, const int64_t *dims, size_t element_bytes) {
    if (rank < 0 || rank > XM_MAX_RANK)
        return fail(XM_ERR_SHAPE, "the rank is %d, and must be from 0 to %d", rank, XM_MAX_RANK);
    for (int axis = 0; axis < rank; axis++)
        if (dims[axis] < 0)
            return fail(XM_ERR_SHAPE, "the shape %s has the negative dimension %" PRId64,
                        dims_text(rank, dims).text, dims[axis]);
    int64_t bytes = (int64_t)element_bytes; /* zeros are passed over, so that the strides fit too */
    for (int axis = 0; axis < rank; axis++)
        if (dims[axis] > 0 && !checked_multiply(bytes, dims[axis], &bytes))
            return fail(XM_ERR_SHAPE, "the size of shape %s overflows 64 bits", dims_text(rank, dims).text);
    return XM_OK;
}

XStatus axis_resolve(int rank, int *axis) {
    if (*axis < -rank || *axis >= rank)
        return fail(XM_ERR_ARGUMENT, "there is no axis %d in a tensor of rank %d", *axis, rank);
    if (*axis < 0)
        *axis += rank;
    return XM_OK;
}

XStatus new_axis_resolve(int rank, int *axis) {
    if (rank == XM_MAX_RANK)
        return fail(XM_ERR_SHAPE, "a tensor of rank %d can have no more axes", rank);
    return axis_resolve(rank + 1, axis);
}

void layout_insert_axis(Layout *layout, int axis) {
    for (int later = layout->rank++; later > axis; later--) {
        layout->dim[later] = layout->dim[later - 1];
        layout->stride[later] = layout->stride[later - 1];
    }
    layout->dim[axis] = 1;
    layout->stride[axis] = 1;
}

void layout_swap_axes(Layout *layout, int a, int b) {
    int64_t dim = layout->dim[a];
    int64_t stride = layout->stride[a];
    layout->dim[a] = layout->dim[b];
    layout->stride[a] = layout->stride[b];
    layout->dim[b] = dim;
    layout->stride[b] = stride;
}

void layout_row_major(Layout *layout, int rank, const int64_t *dims) {
    layout->rank = rank;
    layout->offset = 0;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        layout->dim[axis] = dims[axis];
        layout->stride[axis] = stride;
        stride *= dims[axis] > 0 ? dims[axis] : 1;
    }
}

bool strides_are_row_major(int rank, const int64_t *dims, const int64_t *strides) {
    bool in_order = true;
    int64_t count = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        in_order &= dims[axis] == 1 || strides[axis] == count;
        count *= dims[axis];
    }
    return in_order || count == 0;
}

int64_t strides_span(int rank, const int64_t *dims, const int64_t *strides) {
    int64_t last = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] == 0)
            return 0;
        last += (dims[axis] - 1) * strides[axis];
    }
    return last + 1;
}

bool layout_broadcast(Layout *layout, int rank, const int64_t *dims) {
    int added = rank - layout->rank;
    if (added < 0)
        return false;
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->dim[axis] != 1 && layout->dim[axis] != dims[axis + added])
            return false;
    for (int axis = rank - 1; axis >= 0; axis--) {
        bool kept = axis >= added && layout->dim[axis - added] == dims[axis];
        layout->stride[axis] = kept ? layout->stride[axis - added] : 0;
        layout->dim[axis] = dims[axis];
    }
    layout->rank = rank;
    return true;
}

/* From the last axis on, each new dimension takes its elements from a run of old axes with one even stride.
 */
static bool restride(const Layout *old, Layout *reshaped) {
    int old_axis = old->rank - 1;
    int64_t run = 1; /* the elements left in it */
    int64_t stride = 1;
    for (int axis = reshaped->rank - 1; axis >= 0; axis--) {
        for (; run % reshaped->dim[axis] != 0; old_axis--) {
            if (run == 1)
                stride = old->stride[old_axis];
            else if (old->dim[old_axis] != 1 && old->stride[old_axis] != stride * run)
                return false;
            run *= old->dim[old_axis];
        }
        reshaped->stride[axis] = stride;
        stride *= reshaped->dim[axis];
        run /= reshaped->dim[axis];
    }
    return true;
}

bool layout_reshape(Layout *layout, int rank, const int64_t *dims) {
    int64_t count = dims_count(rank, dims);
    if (count != dims_count(layout->rank, layout->dim))
        return false;
    Layout reshaped;
    layout_row_major(&reshaped, rank, dims);
    reshaped.offset = layout->offset;
    if (count > 0 && !restride(layout, &reshaped))
        return false;
    *layout = reshaped;
    return true;
}

DimsText dims_text(int rank, const int64_t *dims) {
    DimsText dims_text = {"["};
    char *text = dims_text.text;
    size_t longest_addition = sizeof ", -9223372036854775808, ...]";
    size_t length = 1;
    int axis = 0;
    for (; axis < rank && length + longest_addition <= sizeof dims_text.text; axis++)
        length +=
            (size_t)snprintf(text + length, longest_addition, "%s%" PRId64, axis ? ", " : "", dims[axis]);
    (void)snprintf(text + length, sizeof dims_text.text - length, "%s]", axis < rank ? ", ..." : "");
    return dims_text;
}
