/* SGD, and AdamW (Loshchilov and Hutter, 2019). */
#include "core/optimize/steps.h"

#include <inttypes.h>

#include "core/check.h"
#include "core/grad/rule.h"
#include "core/map/entries.h"
#include "core/optimize/lists.h"
#include "tensor/element.h"
#include "xmem/optimize.h"

/* ---- checks ---- */

static XStatus check_setting(const char *name, double value) {
    if (!isfinite(value) || value < 0)
        return fail(XM_ERR_ARGUMENT, "the %s is %g; it must be finite and at least 0", name, value);
    return XM_OK;
}

static const char *role_name(const Lists *lists, int role) {
    static const char *const names[MOST_ROLES] = {"weights", "gradients", "means", "squares"};
    return role == VELOCITY && lists->id == KERNEL_MOMENTUM ? "velocities" : names[role];
}

static XStatus fail_roles(XStatus status, const char *problem, const Lists *lists, size_t index, int a,
                          int b) {
    return fail(status, "%s: %s[%zu] is %s and %s[%zu] is %s", problem, role_name(lists, a), index,
                tensor_text(lists->list[a][index]).text, role_name(lists, b), index,
                tensor_text(lists->list[b][index]).text);
}

static XStatus check_role(const Lists *lists, size_t index, int role) {
    const XTensor *weight = lists->list[VALUE][index];
    const XTensor *tensor = lists->list[role][index];
    if (role != GRADIENT)
        TRY(check_dense(tensor));
    if (tensor_device(tensor) != tensor_device(weight))
        return fail_roles(XM_ERR_ARGUMENT, "the devices differ", lists, index, VALUE, role);
    if (tensor->dtype !=
        XM_VEC(role_dtype(dtype_scalar(weight->dtype), role), dtype_components(weight->dtype)))
        return fail_roles(XM_ERR_ARGUMENT,
                          role == GRADIENT ? "the dtypes differ"
                                           : "averages are f64 for f64 weights and f32 for others",
                          lists, index, VALUE, role);
    if (!has_dims(tensor, weight->rank, tensor_dims(weight)))
        return fail_roles(XM_ERR_SHAPE, "the shapes differ", lists, index, VALUE, role);
    for (int earlier = 0; earlier < role && !tensor_is_sparse(tensor); earlier++) {
        const XTensor *other = lists->list[earlier][index];
        if (!tensor_is_sparse(other) && may_overlap(other, tensor))
            return fail_roles(XM_ERR_ARGUMENT, "two tensors overlap", lists, index, earlier, role);
    }
    return role == GRADIENT ? XM_OK : tensor_check_writable(tensor);
}

static XStatus check_lists(const Lists *lists) {
    for (int role = 0; role < lists->roles; role++)
        if (lists->count > 0 && !lists->list[role])
            return fail(XM_ERR_ARGUMENT, "the list of %zu %s is NULL", lists->count, role_name(lists, role));
    for (size_t i = 0; i < lists->count; i++) {
        TRY(check_floats(lists->list[VALUE][i]));
        for (int role = 0; role < lists->roles; role++)
            TRY(check_role(lists, i, role));
    }
    return XM_OK;
}

static XStatus run_all(const Lists *lists) {
    return lists_run(lists, 0, lists->count);
}

/* For a step without a number. Each weight has a count of its own, which no other run can disturb. */
static uint64_t count_step(const Lists *lists) {
    uint64_t seed = 0;
    for (size_t i = 0; i < lists->count; i++) {
        const XTensor *weight = lists->list[VALUE][i];
        if (scalar_is_narrow(dtype_scalar(weight->dtype)))
            seed = next_seed(seed, storage_count_step(weight->storage));
    }
    return seed;
}

static XStatus take_step(Lists *lists, int64_t step, XStatus (*run)(const Lists *lists)) {
    TRY(check_lists(lists));
    Reservation reservation;
    TRY(lists_reserve(lists, &reservation));
    lists->seed = step > 0 ? next_seed(0, (uint64_t)step) : count_step(lists);
    XStatus status = run(lists);
    reservation_end(&reservation);
    return status;
}

static bool lacks_tensor(const char *call, const Lists *lists) {
    for (int role = 0; role < lists->roles; role++)
        for (size_t i = 0; lists->list[role] && i < lists->count; i++)
            if (!tensor_is_live(call, lists->list[role][i]))
                return true;
    return false;
}

/* Passes on a step's status. It has no gradient, and a tape must know what it has written. */
static XStatus record_step(XStatus status, const char *call, const Lists *lists) {
    for (size_t i = 0; status == XM_OK && tape_is_open() && i < lists->count; i++) {
        const XTensor *cause = NULL;
        for (int role = 0; role < lists->roles; role++)
            cause = is_recorded(lists->list[role][i]) ? lists->list[role][i] : cause;
        for (int role = 0; role < lists->roles; role++)
            if (role != GRADIENT)
                tape_record_write(XM_OK, call, lists->list[role][i],
                                  (const XTensor *[MAX_NODE_INPUTS]){cause});
    }
    return status;
}

/* ---- SGD ---- */

/* Without momentum and decay, a weight moves only where its gradient has an entry. Places are counted from
 * the start of each stretch of the list, so each has a seed of its own. */
static XStatus run_plain_sgd(const Lists *lists) {
    Lists stretch = *lists;
    size_t done = 0;
    for (size_t i = 0; i < lists->count; i++) {
        if (tensor_is_sparse(lists->list[GRADIENT][i])) {
            TRY(lists_run(&stretch, done, i));
            TRY(sparse_step_into(lists->list[VALUE][i], lists->list[GRADIENT][i], -lists->parameter[SGD_RATE],
                                 next_seed(stretch.seed, 0)));
            stretch.seed = next_seed(stretch.seed, 1);
            done = i + 1;
        }
    }
    return lists_run(&stretch, done, lists->count);
}

static XStatus sgd(Lists *lists, const XSgd *settings) {
    if (settings->step < 0)
        return fail(XM_ERR_ARGUMENT,
                    "the step is %" PRId64 ", but steps count from 1, and 0 leaves that to the library",
                    settings->step);
    TRY(check_setting("rate", settings->rate));
    TRY(check_setting("momentum", settings->momentum));
    TRY(check_setting("weight decay", settings->weight_decay));
    lists->parameter[SGD_RATE] = settings->rate;
    lists->parameter[SGD_DECAY] = settings->weight_decay;
    lists->parameter[SGD_MOMENTUM] = settings->momentum;
    lists->parameter[SGD_NESTEROV] = settings->nesterov;
    bool is_plain = settings->momentum == 0 && settings->weight_decay == 0;
    return take_step(lists, settings->step, is_plain ? run_plain_sgd : run_all);
}

XStatus xm_sgd(XTensor *const *weights, XTensor *const *gradients, XTensor *const *velocities, size_t count,
               XSgd settings) {
    Lists lists = {KERNEL_SGD, GRADIENT + 1, count, {weights, gradients, velocities}};
    if (settings.momentum != 0) {
        lists.id = KERNEL_MOMENTUM;
        lists.roles = VELOCITY + 1;
    }
    return lacks_tensor(__func__, &lists) ? MISSING()
                                          : REPORT(record_step(sgd(&lists, &settings), __func__, &lists));
}

/* ---- AdamW ---- */

static XStatus check_adamw(int64_t step, const XAdamW *settings) {
    if (step < 1)
        return fail(XM_ERR_ARGUMENT, "the step is %" PRId64 ", but steps count from 1", step);
    TRY(check_setting("rate", settings->rate));
    if (!(settings->beta1 >= 0 && settings->beta1 < 1 && settings->beta2 >= 0 && settings->beta2 < 1))
        return fail(XM_ERR_ARGUMENT, "the betas are %g and %g; both must lie in [0, 1)", settings->beta1,
                    settings->beta2);
    if (!isfinite(settings->epsilon) || settings->epsilon <= 0)
        return fail(XM_ERR_ARGUMENT, "epsilon is %g; it must be finite and above 0", settings->epsilon);
    return check_setting("weight decay", settings->weight_decay);
}

static XStatus adamw(Lists *lists, int64_t step, const XAdamW *settings) {
    TRY(check_adamw(step, settings));
    double *p = lists->parameter;
    p[ADAMW_SHRINK] = 1 - settings->rate * settings->weight_decay;
    p[ADAMW_MEAN_KEPT] = settings->beta1;
    p[ADAMW_MEAN_TAKEN] = 1 - settings->beta1;
    p[ADAMW_SQUARE_KEPT] = settings->beta2;
    p[ADAMW_SQUARE_TAKEN] = 1 - settings->beta2;
    p[ADAMW_STEP_SIZE] = settings->rate / (1 - pow(settings->beta1, (double)step));
    p[ADAMW_ROOT_SCALE] = 1 / sqrt(1 - pow(settings->beta2, (double)step));
    p[ADAMW_EPSILON] = settings->epsilon;
    return take_step(lists, step, run_all);
}

XStatus xm_adamw(XTensor *const *weights, XTensor *const *gradients, XTensor *const *means,
                 XTensor *const *squares, size_t count, int64_t step, XAdamW settings) {
    Lists lists = {KERNEL_ADAMW, MOST_ROLES, count, {weights, gradients, means, squares}};
    return lacks_tensor(__func__, &lists)
               ? MISSING()
               : REPORT(record_step(adamw(&lists, step, &settings), __func__, &lists));
}
