/* Views that drop an axis, add one or cut along one, and column-major data. */
#include <limits.h>

#include "core/call.h"
#include "core/check.h"
#include "tensor/access.h"
#include "xmem/shape.h"

static XTensor *view_without_axis(const XTensor *tensor, int axis, int64_t index) {
    Layout layout;
    tensor_layout(tensor, &layout);
    if (tensor_count(tensor) > 0)
        layout.offset += index * layout.stride[axis];
    for (layout.rank--; axis < layout.rank; axis++) {
        layout.dim[axis] = layout.dim[axis + 1];
        layout.stride[axis] = layout.stride[axis + 1];
    }
    return tensor_view(tensor, &layout);
}

static XTensor *select_index(const XTensor *tensor, int axis, int64_t index) {
    TRY_OR_NULL(check_dense(tensor));
    TRY_OR_NULL(axis_resolve(tensor->rank, &axis));
    TRY_OR_NULL(index_resolve(tensor, axis, &index));
    return view_without_axis(tensor, axis, index);
}

XTensor *xm_select(XTensor *tensor, int axis, int64_t index) {
    return LIVE(tensor) ? DELIVER(select_index(tensor, axis, index)) : MISSING_RESULT();
}

static XStatus check_unit_axis(const XTensor *tensor, int axis) {
    if (tensor_dims(tensor)[axis] != 1)
        return fail(XM_ERR_SHAPE, "axis %d of %s does not have length 1", axis, tensor_text(tensor).text);
    return XM_OK;
}

static XTensor *squeeze(const XTensor *tensor, int axis) {
    TRY_OR_NULL(axis_resolve(tensor->rank, &axis));
    TRY_OR_NULL(check_unit_axis(tensor, axis));
    return view_without_axis(tensor, axis, 0);
}

XTensor *xm_squeeze(XTensor *tensor, int axis) {
    return LIVE(tensor) ? DELIVER(squeeze(tensor, axis)) : MISSING_RESULT();
}

static XTensor *unsqueeze(const XTensor *tensor, int axis) {
    TRY_OR_NULL(new_axis_resolve(tensor->rank, &axis));
    Layout layout;
    tensor_layout(tensor, &layout);
    layout_insert_axis(&layout, axis);
    return tensor_view(tensor, &layout);
}

XTensor *xm_unsqueeze(XTensor *tensor, int axis) {
    return LIVE(tensor) ? DELIVER(unsqueeze(tensor, axis)) : MISSING_RESULT();
}

/* ---- splitting ---- */

static bool lengths_cover(int64_t length, const int64_t *lengths, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (lengths[i] < 0 || lengths[i] > length)
            return false;
        length -= lengths[i];
    }
    return length == 0;
}

static XStatus check_lengths(const XTensor *tensor, int axis, const int64_t *lengths, size_t count) {
    int64_t length = tensor_dims(tensor)[axis];
    if (!lengths && (size_t)length % count != 0)
        return fail(XM_ERR_SHAPE, "axis %d of %s does not divide into %zu equal parts", axis,
                    tensor_text(tensor).text, count);
    if (lengths && !lengths_cover(length, lengths, count))
        return fail(XM_ERR_SHAPE, "the %zu lengths %s do not cover axis %d of %s", count,
                    dims_text((int)min_size(count, INT_MAX), lengths).text, axis, tensor_text(tensor).text);
    return XM_OK;
}

static XStatus split(const XTensor *tensor, int axis, const int64_t *lengths, size_t count, XTensor **parts) {
    if (count == 0 || !parts)
        return fail(XM_ERR_ARGUMENT, "the list of parts is %s", count == 0 ? "empty" : "NULL");
    TRY(check_dense(tensor));
    TRY(axis_resolve(tensor->rank, &axis));
    TRY(check_lengths(tensor, axis, lengths, count));
    Layout layout;
    tensor_layout(tensor, &layout);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        layout.dim[axis] = lengths ? lengths[i] : tensor_dims(tensor)[axis] / (int64_t)count;
        if (dims_count(layout.rank, layout.dim) > 0)
            layout.offset = tensor->offset + start * layout.stride[axis];
        start += layout.dim[axis];
        parts[i] = tensor_view(tensor, &layout);
        if (!parts[i]) {
            while (i > 0)
                xm_release(parts[--i]);
            return noted_cause()->status;
        }
    }
    return XM_OK;
}

XStatus xm_split(XTensor *tensor, int axis, const int64_t *lengths, size_t count, XTensor **parts) {
    XStatus status = LIVE(tensor) ? REPORT(split(tensor, axis, lengths, count, parts)) : MISSING();
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = status == XM_OK ? DELIVER(parts[i]) : NULL;
    return status;
}

/* ---- column-major data ---- */

static XStatus fill(XTensor *tensor, const void *values) {
    if (!values && tensor_count(tensor) > 0)
        return fail(XM_ERR_ARGUMENT, "the values are NULL");
    return tensor_write(tensor, values);
}

static XTensor *from_column_major(XMem *pool, XDType dtype, const XShape *shape, const void *values) {
    XTensor *stored = tensor_new(pool, dtype, shape->rank, shape->dim);
    if (!stored)
        return NULL;
    Layout layout;
    tensor_layout(stored, &layout);
    int64_t stride = 1;
    for (int axis = 0; axis < layout.rank; axis++) {
        layout.stride[axis] = stride;
        stride *= layout.dim[axis] > 0 ? layout.dim[axis] : 1;
    }
    XTensor *view = fill(stored, values) == XM_OK ? tensor_view(stored, &layout) : NULL;
    xm_release(stored);
    return view;
}

XTensor *xm_from_column_major(XMem *pool, XDType dtype, XShape shape, const void *values) {
    return pool ? DELIVER(from_column_major(pool, dtype, &shape, values)) : MISSING_RESULT();
}
