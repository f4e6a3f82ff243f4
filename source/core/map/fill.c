#include "xmem/fill.h"

#include <inttypes.h>

#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/map/map.h"
#include "core/map/random.h"
#include "core/map/rules.h"
#include "tensor/element.h"

/* ---- constants ---- */

static XStatus fill(XTensor *tensor, double value) {
    return map_into(tensor, &(Map){FORMULA_CONSTANT, .number = {value}, .dtype = tensor->dtype});
}

static XTensor *full(XMem *pool, XDType dtype, const XShape *shape, double value) {
    XTensor *tensor = tensor_new(pool, dtype, shape->rank, shape->dim);
    return tensor ? tensor_if_ok(tensor, fill(tensor, value)) : NULL;
}

XStatus xm_fill(XTensor *tensor, double value) {
    return LIVE(tensor) ? REPORT(fill(tensor, value)) : MISSING();
}

XTensor *xm_full(XMem *pool, XDType dtype, XShape shape, double value) {
    return pool ? DELIVER(full(pool, dtype, &shape, value)) : MISSING_RESULT();
}

XTensor *xm_scalar_like(const XTensor *like, double value) {
    return LIVE(like) ? DELIVER(full(result_pool(like), like->dtype, &XM_SCALAR, value)) : MISSING_RESULT();
}

/* ---- ranges ---- */

static XStatus check_not_vector(XDType dtype) {
    TRY(dtype_check(dtype));
    if (dtype_components(dtype) > 1)
        return fail(XM_ERR_UNSUPPORTED, "it takes a dtype without lanes, not %s", dtype_text(dtype).text);
    return XM_OK;
}

static XStatus range_length(XDType dtype, double start, double stop, double step, int64_t *length) {
    const double exact = 0x1p53;
    TRY(check_not_vector(dtype));
    if (!isfinite(start) || !isfinite(stop) || !isfinite(step) || step == 0)
        return fail(XM_ERR_ARGUMENT, "there is no range from %g to %g in steps of %g", start, stop, step);
    double count = fmax(ceil((stop - start) / step), 0);
    if (count > exact)
        return fail(XM_ERR_SHAPE, "the range from %g to %g has too many steps of %g", start, stop, step);
    *length = (int64_t)count;

    const double telling[] = {start, start + step, start + (count - 1) * step};
    for (int64_t i = 0; i < lesser(*length, COUNT_OF(telling)) && dtype <= XM_U64; i++)
        if (!dtype_holds(dtype, telling[i]) || fabs(telling[i]) > exact || fabs(telling[i] - start) > exact)
            return fail(XM_ERR_ARGUMENT, "the range comes to %.17g, which it cannot give as %s", telling[i],
                        dtype_text(dtype).text);
    return XM_OK;
}

static XTensor *range(XMem *pool, XDType dtype, double start, double stop, double step) {
    int64_t length = 0;
    TRY_OR_NULL(range_length(dtype, start, stop, step, &length));
    XTensor *result = tensor_new(pool, dtype, 1, &length);
    if (!result || length == 0)
        return result;
    Call call;
    call_begin(&call, KERNEL_RANGE);
    call.kernel.parameter[RANDOM_ORIGIN] = start;
    call.kernel.parameter[RANDOM_SCALE] = step;
    call_operand(&call, result, XM_WRITE);
    return tensor_if_ok(result, call_run(&call));
}

XTensor *xm_range(XMem *pool, XDType dtype, double start, double stop, double step) {
    return pool ? DELIVER(range(pool, dtype, start, stop, step)) : MISSING_RESULT();
}

/* ---- one-hot rows ---- */

static const Rule ONE_HOT_RULE = {"xm_one_hot", "label at place", "classes"};

static XStatus one_hot_shape(const XTensor *labels, int64_t classes, XDType dtype, XShape *shape) {
    TRY(check_integers(labels, "labels"));
    TRY(check_not_vector(dtype));
    if (classes < 1)
        return fail(XM_ERR_ARGUMENT, "there are %" PRId64 " classes; it needs at least 1", classes);
    TRY(new_axis_resolve(labels->rank, &(int){-1}));
    *shape = xm_shape(labels);
    shape->dim[shape->rank++] = classes;
    return XM_OK;
}

static XTensor *one_hot(const XTensor *labels, int64_t classes, XDType dtype) {
    XShape shape;
    TRY_OR_NULL(one_hot_shape(labels, classes, dtype, &shape));
    XTensor *result = tensor_zeros(result_pool(labels), dtype, shape.rank, shape.dim);
    if (!result || tensor_count(result) == 0)
        return result;
    Call call;
    call_begin(&call, KERNEL_ONE_HOT);
    layout_row_major(call_operand(&call, result, XM_READ_WRITE), 2,
                     (int64_t[]){tensor_count(labels), classes});
    call_operand(&call, labels, XM_READ);
    return tensor_if_ok(result, call_run_checking(&call, &ONE_HOT_RULE));
}

XTensor *xm_one_hot(const XTensor *labels, int64_t classes, XDType dtype) {
    MAKE_DENSE(labels);
    return LIVE(labels) ? DELIVER(one_hot(labels, classes, dtype)) : MISSING_RESULT();
}
