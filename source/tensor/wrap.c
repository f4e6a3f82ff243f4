/* Tensors over the caller's own memory. */
#include "tensor/wrap.h"

#include <inttypes.h>

#include "tensor/element.h"

static XStatus take_strides(Layout *layout, const int64_t *strides, size_t element_bytes) {
    int64_t span = 1;
    for (int axis = 0; axis < layout->rank; axis++) {
        if (layout->dim[axis] <= 1) /* its stride leads nowhere */
            continue;
        if (strides[axis] < 0)
            return fail(XM_ERR_UNSUPPORTED, "the stride of axis %d is %" PRId64 ", and none may be negative",
                        axis, strides[axis]);
        int64_t reach = 0;
        if (!checked_multiply(strides[axis], layout->dim[axis] - 1, &reach) ||
            __builtin_add_overflow(span, reach, &span) ||
            !checked_multiply(span, 2 * (int64_t)element_bytes, &reach))
            return fail(XM_ERR_SHAPE, "the span of strides %s overflows 64 bits",
                        dims_text(layout->rank, strides).text);
        layout->stride[axis] = strides[axis];
    }
    return XM_OK;
}

XStatus wrap_layout(Layout *layout, XDType dtype, int rank, const int64_t *dims, const int64_t *strides,
                    const void *data) {
    TRY(dtype_check(dtype));
    TRY(dims_check(rank, dims, xm_dtype_size(dtype)));
    layout_row_major(layout, rank, dims);
    if (dims_count(rank, dims) == 0)
        return XM_OK;
    if (!data)
        return fail(XM_ERR_ARGUMENT, "the address of the data is NULL");
    return strides ? take_strides(layout, strides, xm_dtype_size(dtype)) : XM_OK;
}

bool wrap_is_aligned(XDType dtype, const Layout *layout, const void *data) {
    return ((uintptr_t)data & (xm_dtype_size(dtype_scalar(dtype)) - 1)) == 0 ||
           dims_count(layout->rank, layout->dim) == 0;
}

static XStatus check_wrap(XDType dtype, const XShape *shape, const int64_t *strides, const void *data,
                          Layout *layout) {
    TRY(wrap_layout(layout, dtype, shape->rank, shape->dim, strides, data));
    if (!wrap_is_aligned(dtype, layout, data))
        return fail(XM_ERR_ARGUMENT, "the data at %p is not aligned to the %zu bytes of %s", data,
                    xm_dtype_size(dtype_scalar(dtype)), xm_dtype_name(dtype));
    return XM_OK;
}

XTensor *xm_wrap(int dev_id, XDType dtype, XShape shape, const int64_t *strides, void *data,
                 void (*deleter)(void *payload), void *payload) {
    const Device *device = device_find(dev_id);
    Layout layout;
    bool valid = device && check_wrap(dtype, &shape, strides, data, &layout) == XM_OK;
    return DELIVER(valid ? tensor_borrow(device, dtype, &layout, data, (Loan){deleter, payload}) : NULL);
}
