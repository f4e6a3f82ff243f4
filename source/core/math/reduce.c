/* Reductions over sets of axes: their checks, the shapes and dtypes of their results, and their gradients. */
#include "core/math/reduce.h"

#include "core/check.h"
#include "core/reduce/axes.h"
#include "core/reduce/stages.h"
#include "core/reduce/sum.h"
#include "tensor/element.h"
#include "xmem.h"

/* ---- the rules: the whole number is the AxisMask, and the number what the sum was divided by ---- */

static XAxes as_kept_axes(int64_t reduced) {
    return (XAxes)reduced * XM_AXIS(0) | XM_KEEP_AXES;
}

XTensor *with_reduced_axes(const Node *node, XTensor *tensor, int64_t reduced) {
    return xm_reshape(tensor, reduced_shape(input_shape(node, 0), (AxisMask)reduced, true));
}

/* The input gets a view that repeats the gradient, and takes no memory. */
static XStatus sum_backward(Node *node) {
    XTensor *gradient = with_reduced_axes(node, node->gradient, node->whole[0]);
    if (node->number[0] != 1)
        gradient = xm_scale(gradient, 1 / node->number[0]);
    return gradient_give(node, 0, xm_expand(gradient, input_shape(node, 0)));
}

static XStatus sum_to_backward(Node *node) {
    return gradient_give(node, 0, xm_expand(node->gradient, input_shape(node, 0)));
}

/* Halves of the distances from the mean cannot overflow. */
static XStatus variance_backward(Node *node) {
    const XTensor *x = node->saved[0];
    XTensor *factor = xm_scale(with_reduced_axes(node, node->gradient, node->whole[0]), 4 / node->number[0]);
    XTensor *distances = xm_add_scaled(xm_scale(xm_mean(x, as_kept_axes(node->whole[0])), -0.5), x, 0.5);
    TRY(xm_multiply_into(distances, distances, factor));
    return gradient_give(node, 0, distances);
}

XTensor *share_among_extremes(const Node *node, const XTensor *x, int64_t reduced) {
    XTensor *is_extreme =
        xm_logical_or(xm_equal(x, with_reduced_axes(node, node->saved[1], reduced)), xm_is_nan(x));
    XTensor *gradient = with_reduced_axes(node, node->gradient, reduced);
    /* A narrow float could not hold the count. */
    XTensor *count = xm_cast(xm_sum(is_extreme, as_kept_axes(reduced)), XM_F64);
    return xm_mask(xm_cast(xm_divide(xm_cast(gradient, XM_F64), count), node->gradient->dtype), is_extreme,
                   0);
}

static XStatus extreme_backward(Node *node) {
    return gradient_give(node, 0, share_among_extremes(node, node->saved[0], node->whole[0]));
}

/* ---- the calls ---- */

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

XTensor *xm_sum_to(const XTensor *x, XShape shape) {
    return LIVE(x) ? DELIVER(RECORD(sum_to(x, &shape), sum_to_backward, {x})) : MISSING_RESULT();
}
