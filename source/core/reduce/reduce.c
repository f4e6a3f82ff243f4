/* Reductions over sets of axes: their checks, and the shapes and dtypes of their results. */
#include "xmem/reduce.h"

#include "core/check.h"
#include "core/compose.h"
#include "core/grad/rules.h"
#include "core/reduce/axes.h"
#include "core/reduce/stages.h"
#include "tensor/element.h"

static int64_t count_terms(const XTensor *x, AxisMask mask) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++)
        count *= mask_has(mask, axis) ? tensor_dims(x)[axis] : 1;
    return count;
}

typedef struct {
    ReductionKind kind;
    bool least;
    bool averages; /* over the number of terms less the correction */
    double correction;
} Goal;

static XStatus check_goal(const XTensor *x, Goal goal, int64_t terms) {
    TRY(check_dense(x));
    if (goal.kind != REDUCE_SUM && scalar_is_complex(dtype_scalar(x->dtype)))
        return fail(XM_ERR_UNSUPPORTED, "it takes real numbers, not %s", tensor_text(x).text);
    if (!isfinite(goal.correction))
        return fail(XM_ERR_ARGUMENT, "the correction is %g, and must be finite", goal.correction);
    if (terms == 0 && (goal.kind == REDUCE_EXTREME || goal.kind == REDUCE_PLACE))
        return fail(XM_ERR_SHAPE, "an empty axis of %s has no %s element", tensor_text(x).text,
                    goal.least ? "least" : "greatest");
    return XM_OK;
}

static Reduction plan_reduction(const XTensor *x, Goal goal, int64_t terms) {
    return (Reduction){.kind = goal.kind,
                       .scalar = part_dtype(x),
                       .least = goal.least,
                       .is_whole = !scalar_is_float(part_dtype(x)) && !goal.averages,
                       .divisor = goal.averages ? fmax((double)terms - goal.correction, 0) : 1};
}

static XTensor *record_reduction(const char *call, XTensor *result, const XTensor *x, AxisMask mask,
                                 const Reduction *how) {
    Operation operation = {call, sum_backward, {x}, .number = {how->divisor}, .whole = {mask}};
    if (how->kind != REDUCE_SUM) {
        operation.backward = how->kind == REDUCE_VARIANCE ? variance_backward : extreme_backward;
        operation.saved[0] = x;
        operation.saved[1] = how->kind == REDUCE_VARIANCE ? NULL : result;
    }
    return tape_record(result, &operation);
}

static XTensor *reduce(const char *call, const XTensor *x, XAxes axes, Goal goal) {
    AxisMask mask;
    TRY_OR_NULL(axis_set_resolve(x, axes, &mask));
    int64_t terms = count_terms(x, mask);
    TRY_OR_NULL(check_goal(x, goal, terms));
    Reduction how = plan_reduction(x, goal, terms);
    XDType scalar = reduced_scalar(&how);
    XDType dtype = scalar == how.scalar ? x->dtype : XM_VEC(scalar, dtype_components(x->dtype));
    XShape shape = reduced_shape(xm_shape(x), mask, axes & XM_KEEP_AXES);
    XTensor *result = tensor_new(result_pool(x), dtype, shape.rank, shape.dim);
    if (!result || tensor_count(result) == 0)
        return result;
    result = tensor_if_ok(result, reduce_into(result, x, mask, how));
    return tape_is_open() ? record_reduction(call, result, x, mask, &how) : result;
}

#define REDUCE(x, axes, ...) \
    (LIVE(x) ? DELIVER(reduce(__func__, x, axes, (Goal){__VA_ARGS__})) : MISSING_RESULT())

XTensor *xm_sum(const XTensor *x, XAxes axes) {
    return REDUCE(x, axes, REDUCE_SUM);
}

XTensor *xm_mean(const XTensor *x, XAxes axes) {
    return REDUCE(x, axes, REDUCE_SUM, .averages = true);
}

XTensor *xm_variance(const XTensor *x, XAxes axes, double correction) {
    return REDUCE(x, axes, REDUCE_VARIANCE, .averages = true, .correction = correction);
}

XTensor *xm_max(const XTensor *x, XAxes axes) {
    return REDUCE(x, axes, REDUCE_EXTREME);
}

XTensor *xm_min(const XTensor *x, XAxes axes) {
    return REDUCE(x, axes, REDUCE_EXTREME, .least = true);
}

XTensor *xm_argmax(const XTensor *x, XAxes axes) {
    return REDUCE(x, axes, REDUCE_PLACE);
}

XTensor *xm_argmin(const XTensor *x, XAxes axes) {
    return REDUCE(x, axes, REDUCE_PLACE, .least = true);
}

/* ---- the sum that undoes a broadcast ---- */

static XStatus check_sum_to(const XTensor *x, const XShape *shape) {
    TRY(check_dense(x));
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
    return reduce_into(result, x, mask, plan_reduction(x, (Goal){REDUCE_SUM}, count_terms(x, mask)));
}

static XTensor *sum_to(const XTensor *x, const XShape *shape) {
    TRY_OR_NULL(check_sum_to(x, shape));
    XTensor *result = tensor_new(result_pool(x), x->dtype, shape->rank, shape->dim);
    if (!result || tensor_count(result) == 0)
        return result;
    return tensor_if_ok(result, sum_into(result, x));
}

XTensor *xm_sum_to(const XTensor *x, XShape shape) {
    return LIVE(x) ? DELIVER(RECORD(sum_to(x, &shape), sum_to_backward, {x})) : MISSING_RESULT();
}
