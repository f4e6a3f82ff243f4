/* AdamW (Loshchilov and Hutter, 2019) over lists of tensors. */
#include <inttypes.h>

#include "core/call.h"
#include "core/check.h"
#include "core/optimize/adamw.h"
#include "tensor/element.h"
#include "xmem/optimize.h"

typedef struct {
    XTensor *const *list[ROLES];
    size_t count;
} Lists;

static XStatus check_settings(int64_t step, const XAdamW *settings) {
    if (step < 1)
        return fail(XM_ERR_ARGUMENT, "the step is %" PRId64 ", but steps count from 1", step);
    if (!isfinite(settings->rate) || settings->rate < 0)
        return fail(XM_ERR_ARGUMENT, "the rate is %g; it must be finite and at least 0", settings->rate);
    if (!(settings->beta1 >= 0 && settings->beta1 < 1 && settings->beta2 >= 0 && settings->beta2 < 1))
        return fail(XM_ERR_ARGUMENT, "the betas are %g and %g; both must lie in [0, 1)", settings->beta1,
                    settings->beta2);
    if (!isfinite(settings->epsilon) || settings->epsilon <= 0)
        return fail(XM_ERR_ARGUMENT, "epsilon is %g; it must be finite and above 0", settings->epsilon);
    if (!isfinite(settings->weight_decay) || settings->weight_decay < 0)
        return fail(XM_ERR_ARGUMENT, "the weight decay is %g; it must be finite and at least 0",
                    settings->weight_decay);
    return XM_OK;
}

static XStatus fail_roles(XStatus status, const char *problem, const Lists *lists, size_t index, int a,
                          int b) {
    static const char *const names[ROLES] = {"weights", "means", "squares", "gradients"};
    return fail(status, "%s: %s[%zu] is %s and %s[%zu] is %s", problem, names[a], index,
                tensor_text(lists->list[a][index]).text, names[b], index,
                tensor_text(lists->list[b][index]).text);
}

static XStatus check_role(const Lists *lists, size_t index, int role) {
    const XTensor *weight = lists->list[WEIGHT][index];
    const XTensor *tensor = lists->list[role][index];
    XDType average = XM_VEC(lane_wide(dtype_lane(weight->dtype)), dtype_lane_count(weight->dtype));
    TRY(check_dense(tensor));
    if (tensor_device(tensor) != tensor_device(weight))
        return fail_roles(XM_ERR_ARGUMENT, "the devices differ", lists, index, WEIGHT, role);
    if (role == GRADIENT && tensor->dtype != weight->dtype)
        return fail_roles(XM_ERR_ARGUMENT, "the dtypes differ", lists, index, WEIGHT, role);
    if ((role == MEAN || role == SQUARE) && tensor->dtype != average)
        return fail_roles(XM_ERR_ARGUMENT, "averages are f64 for f64 weights and f32 for others", lists,
                          index, WEIGHT, role);
    if (!has_dims(tensor, weight->rank, tensor_dims(weight)))
        return fail_roles(XM_ERR_SHAPE, "the shapes differ", lists, index, WEIGHT, role);
    for (int earlier = 0; earlier < role; earlier++)
        if (may_overlap(lists->list[earlier][index], tensor))
            return fail_roles(XM_ERR_ARGUMENT, "two tensors overlap", lists, index, earlier, role);
    return role == GRADIENT ? XM_OK : tensor_check_writable(tensor);
}

static XStatus check_lists(const Lists *lists) {
    for (size_t i = 0; i < lists->count; i++) {
        TRY(check_floats(lists->list[WEIGHT][i]));
        for (int role = 0; role < ROLES; role++)
            TRY(check_role(lists, i, role));
    }
    return XM_OK;
}

/* Splitting a lazy clone can fail for lack of memory, so all are split before the first weight changes. */
static XStatus unshare(const Lists *lists, size_t index) {
    for (int role = 0; role < GRADIENT; role++)
        TRY(storage_unshare(storage_root(lists->list[role][index]->storage)));
    return XM_OK;
}

static XStatus update(const Lists *lists, size_t index, const double *parameters) {
    if (tensor_count(lists->list[WEIGHT][index]) == 0)
        return XM_OK;
    Call call;
    call_begin(&call, KERNEL_ADAMW);
    memcpy(call.kernel.parameter, parameters, sizeof call.kernel.parameter);
    for (int role = 0; role < ROLES; role++)
        call_operand(&call, lists->list[role][index], role == GRADIENT ? XM_READ : XM_READ_WRITE);
    TRY(call_flatten(&call));
    return call_run(&call);
}

static XStatus adamw(const Lists *lists, int64_t step, const XAdamW *settings) {
    TRY(check_settings(step, settings));
    TRY(check_lists(lists));
    const double parameters[MAX_PARAMETERS] = {
        [ADAMW_SHRINK] = 1 - settings->rate * settings->weight_decay,
        [ADAMW_MEAN_KEPT] = settings->beta1,
        [ADAMW_MEAN_TAKEN] = 1 - settings->beta1,
        [ADAMW_SQUARE_KEPT] = settings->beta2,
        [ADAMW_SQUARE_TAKEN] = 1 - settings->beta2,
        [ADAMW_STEP_SIZE] = settings->rate / (1 - pow(settings->beta1, (double)step)),
        [ADAMW_ROOT_SCALE] = 1 / sqrt(1 - pow(settings->beta2, (double)step)),
        [ADAMW_EPSILON] = settings->epsilon,
    };
    for (size_t i = 0; i < lists->count; i++)
        TRY(unshare(lists, i));
    for (size_t i = 0; i < lists->count; i++)
        TRY(update(lists, i, parameters));
    return XM_OK;
}

XStatus xm_adamw(XTensor *const *weights, XTensor *const *gradients, XTensor *const *means,
                 XTensor *const *squares, size_t count, int64_t step, XAdamW settings) {
    if (count > 0 && !(weights && gradients && means && squares))
        return REPORT(fail(XM_ERR_ARGUMENT, "a list of %zu tensors is NULL", count));
    for (size_t i = 0; i < count; i++)
        if (!weights[i] || !gradients[i] || !means[i] || !squares[i])
            return MISSING();
    Lists lists = {{[WEIGHT] = weights, [MEAN] = means, [SQUARE] = squares, [GRADIENT] = gradients}, count};
    return REPORT(adamw(&lists, step, &settings));
}
