#include "core/reduce/sum.h"

#include "core/check.h"
#include "core/reduce/axes.h"
#include "core/reduce/stages.h"
#include "tensor/element.h"

static XStatus check_sum_to(const XTensor *x, const XShape *shape) {
    if (!scalar_is_float(part_dtype(x)))
        return fail(XM_ERR_UNSUPPORTED, "it takes floats or complex numbers, not %s", tensor_text(x).text);
    TRY(dims_check(shape->rank, shape->dim, xm_dtype_size(x->dtype)));
    XShape both;
    if (!broadcast_dims(shape->rank, shape->dim, x->rank, tensor_dims(x), &both) ||
        !has_dims(x, both.rank, both.dim))
        return fail(XM_ERR_SHAPE, "the shape %s does not broadcast to %s",
                    dims_text(shape->rank, shape->dim).text, tensor_text(x).text);
    return XM_OK;
}

XStatus sum_into(XTensor *result, const XTensor *x) {
    AxisMask mask = 0;
    for (int axis = 0, own = result->rank - x->rank; axis < x->rank; axis++, own++)
        if (own < 0 || tensor_dims(result)[own] == 1)
            mask |= (AxisMask)1 << axis;
    return reduce_into(result, x, mask,
                       (Reduction){.kind = REDUCE_SUM,
                                   .scalar = part_dtype(x),
                                   .stays_wide = result->dtype != x->dtype,
                                   .divisor = 1});
}

XTensor *sum_to(const XTensor *x, const XShape *shape) {
    TRY_OR_NULL(check_sum_to(x, shape));
    XTensor *result = tensor_new(result_pool(x), x->dtype, shape->rank, shape->dim);
    if (!result || tensor_count(result) == 0)
        return result;
    return tensor_if_ok(result, sum_into(result, x));
}
