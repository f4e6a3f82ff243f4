/* Softmax and layer norm. */
#include <math.h>

#include "core/check.h"
#include "core/layers/normalize_backward.h"
#include "core/reduce/rows.h"
#include "xmem/reduce.h"

static XStatus check_rows(const XTensor *x, int *axis) {
    TRY(check_dense(x));
    TRY(check_floats(x));
    return axis_resolve(x->rank, axis);
}

static XTensor *softmax(const XTensor *x, int *axis, bool logarithm) {
    TRY_OR_NULL(check_rows(x, axis));
    return run_rows(result_pool(x),
                    (RowJob){KERNEL_SOFTMAX, logarithm, .axis = *axis, .operand = {{NULL}, {x}}});
}

XTensor *xm_softmax(const XTensor *x, int axis) {
    if (!LIVE(x))
        return MISSING_RESULT();
    XTensor *result = softmax(x, &axis, false);
    return DELIVER(RECORD(result, softmax_backward, .input = {x}, .saved = {result}, .whole = {axis, false}));
}

XTensor *xm_log_softmax(const XTensor *x, int axis) {
    if (!LIVE(x))
        return MISSING_RESULT();
    XTensor *result = softmax(x, &axis, true);
    return DELIVER(RECORD(result, softmax_backward, .input = {x}, .saved = {result}, .whole = {axis, true}));
}

static XStatus check_epsilon(double epsilon) {
    if (!isfinite(epsilon) || epsilon < 0)
        return fail(XM_ERR_ARGUMENT, "epsilon is %g, and must be finite and at least 0", epsilon);
    return XM_OK;
}

static XStatus check_per_column(const XTensor *x, const XTensor *vector, const char *problem) {
    TRY(check_alike(x, vector));
    TRY(check_dense(vector));
    if (!has_dims(vector, 1, &tensor_dims(x)[x->rank - 1]))
        return fail_pair(XM_ERR_SHAPE, problem, x, vector);
    return XM_OK;
}

/* The weight and the bias may both be NULL. */
static XTensor *layer_norm(const XTensor *x, const XTensor *weight, const XTensor *bias, double epsilon) {
    int axis = -1;
    TRY_OR_NULL(check_rows(x, &axis));
    TRY_OR_NULL(check_epsilon(epsilon));
    if (weight) {
        TRY_OR_NULL(check_per_column(x, weight, "the weight is not a vector as long as the last axis"));
        TRY_OR_NULL(check_per_column(x, bias, "the bias is not a vector as long as the last axis"));
    }
    return run_rows(result_pool(x),
                    (RowJob){KERNEL_LAYER_NORM, epsilon, .axis = axis,
                             .operand = {{NULL}, {x}, {weight, PER_COLUMN}, {bias, PER_COLUMN}}});
}

XTensor *xm_standardize(const XTensor *x, double epsilon) {
    if (!LIVE(x))
        return MISSING_RESULT();
    XTensor *result = layer_norm(x, NULL, NULL, epsilon);
    return DELIVER(RECORD(result, layer_norm_backward, .input = {x}, .saved = {x}, .number = {epsilon}));
}

XTensor *xm_layer_norm(const XTensor *x, const XTensor *weight, const XTensor *bias, double epsilon) {
    if (!LIVE(x) || !LIVE(weight) || !LIVE(bias))
        return MISSING_RESULT();
    XTensor *result = layer_norm(x, weight, bias, epsilon);
    bool needs_x = tape_is_open() && (is_recorded(x) || is_recorded(weight));
    return DELIVER(RECORD(result, layer_norm_backward, .input = {x, weight, bias},
                          .saved = {needs_x ? x : NULL, is_recorded(x) ? weight : NULL},
                          .number = {epsilon}));
}
