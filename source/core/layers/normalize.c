/* Softmax, layer norm and RMS norm. */
#include <math.h>

#include "core/check.h"
#include "core/dense.h"
#include "core/layers/normalize_backward.h"
#include "core/reduce/rows.h"
#include "xmem/reduce.h"

static XStatus check_rows(const XTensor *x, int *axis) {
    TRY(check_floats(x));
    return axis_resolve(x->rank, axis);
}

static XTensor *softmax(const XTensor *x, int *axis, bool logarithm) {
    TRY_OR_NULL(check_rows(x, axis));
    return run_rows(result_pool(x),
                    (RowJob){KERNEL_SOFTMAX, {logarithm}, .axis = *axis, .operand = {{NULL}, {x}}});
}

XTensor *xm_softmax(const XTensor *x, int axis) {
    MAKE_DENSE(x);
    if (!LIVE(x))
        return MISSING_RESULT();
    XTensor *result = softmax(x, &axis, false);
    return DELIVER(RECORD(result, softmax_backward, .input = {x}, .saved = {result}, .whole = {axis, false}));
}

XTensor *xm_log_softmax(const XTensor *x, int axis) {
    MAKE_DENSE(x);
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
    TRY(check_alike_or_f32(x, vector));
    if (!has_dims(vector, 1, &tensor_dims(x)[x->rank - 1]))
        return fail_pair(XM_ERR_SHAPE, problem, x, vector);
    return XM_OK;
}

/* The weight may be NULL if the bias is. */
typedef struct {
    const XTensor *x, *weight, *bias;
    double epsilon;
    bool centres;
} Norm;

static XStatus check_norm(const Norm *norm, int *axis) {
    TRY(check_rows(norm->x, axis));
    TRY(check_epsilon(norm->epsilon));
    if (norm->weight)
        TRY(check_per_column(norm->x, norm->weight, "the weight is not a vector as long as the last axis"));
    if (!norm->bias)
        return XM_OK;
    TRY(check_per_column(norm->x, norm->bias, "the bias is not a vector as long as the last axis"));
    return check_alike(norm->weight, norm->bias);
}

static XTensor *normalize(const char *call, Norm norm) {
    const XTensor *x = norm.x;
    int axis = -1;
    TRY_OR_NULL(check_norm(&norm, &axis));
    RowJob job = {KERNEL_LAYER_NORM,
                  {norm.epsilon, norm.centres},
                  .axis = axis,
                  .operand = {{NULL}, {x}, {norm.weight, PER_COLUMN}, {norm.bias, PER_COLUMN}}};
    XTensor *result = run_rows(result_pool(x), job);
    if (!tape_is_open())
        return result;
    bool needs_x = is_recorded(x) || is_recorded(norm.weight);
    return tape_record(result,
                       &(Operation){call, normalize_backward, .input = {x, norm.weight, norm.bias},
                                    .saved = {needs_x ? x : NULL, is_recorded(x) ? norm.weight : NULL},
                                    .number = {norm.epsilon, norm.centres}});
}

XTensor *xm_standardize(const XTensor *x, double epsilon) {
    MAKE_DENSE(x);
    if (!LIVE(x))
        return MISSING_RESULT();
    return DELIVER(normalize(__func__, (Norm){x, .epsilon = epsilon, .centres = true}));
}

XTensor *xm_layer_norm(const XTensor *x, const XTensor *weight, const XTensor *bias, double epsilon) {
    MAKE_DENSE(x);
    MAKE_DENSE(weight);
    MAKE_DENSE(bias);
    if (!LIVE(x) || !LIVE(weight) || !LIVE_OR_NONE(bias))
        return MISSING_RESULT();
    return DELIVER(normalize(__func__, (Norm){x, weight, unless_none(bias), epsilon, .centres = true}));
}

XTensor *xm_rms_norm(const XTensor *x, const XTensor *weight, double epsilon) {
    MAKE_DENSE(x);
    MAKE_DENSE(weight);
    if (!LIVE(x) || !LIVE_OR_NONE(weight))
        return MISSING_RESULT();
    return DELIVER(normalize(__func__, (Norm){x, unless_none(weight), .epsilon = epsilon}));
}
