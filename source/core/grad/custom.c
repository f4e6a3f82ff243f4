/* The user's own operations. What crosses between the tape and the user's code is a lazy clone, so neither
 * side can spoil the other's. */
#include "xmem/custom.h"

#include <stdlib.h>

#include "core/check.h"
#include "core/grad/record.h"
#include "tensor/element.h"
#include "tensor/list.h"
#include "xmem/scope.h"

static XTensor *row_major_clone(const XTensor *tensor) {
    XTensor *ordered = tensor_contiguous(tensor);
    XTensor *clone = ordered ? tensor_clone(ordered) : NULL;
    xm_release(ordered);
    return clone;
}

/* ---- backward ---- */

/* The clone takes the tensor's place, in the rule's scope, so that a write to it seldom needs a copy. */
static XStatus lend(XTensor **own, XTensor *(*clone)(const XTensor *), XTensor **lent) {
    if (*own && !(*lent = clone(*own)))
        return noted_cause()->status;
    xm_release(*own);
    *own = NULL;
    *lent = *lent ? DELIVER(*lent) : NULL;
    return XM_OK;
}

static XStatus take_gradient(Node *node, size_t input, const XTensor *gradient) {
    if (gradient->released)
        return fail_released(gradient);
    XShape shape = input_shape(node, input);
    bool fits = has_dims(gradient, shape.rank, shape.dim);
    if (!fits || gradient->dtype != input_dtype(node, input) ||
        tensor_device(gradient) != pool_device(node->pool))
        return fail(fits ? XM_ERR_ARGUMENT : XM_ERR_SHAPE, "input %zu is %s%s on %s, but has been given %s",
                    input, dtype_text(input_dtype(node, input)).text, dims_text(shape.rank, shape.dim).text,
                    device_name(pool_device(node->pool)).text, tensor_text(gradient).text);
    return gradient_give(node, input, tensor_clone(gradient));
}

static XStatus call_rule(Node *node, XTensor **gradients) {
    XTensor *gradient = NULL;
    XTensor *saved[MAX_SAVED] = {NULL};
    TRY(lend(&node->gradient, row_major_clone, &gradient));
    for (size_t i = 0; i < MAX_SAVED; i++)
        TRY(lend(&node->saved[i], tensor_clone, &saved[i]));
    for (size_t i = 0; i < node->input_count; i++)
        gradients[i] = wants_gradient(node, i) ? NULL : XM_NONE;

    uint64_t failures = published_count();
    XStatus status = node->custom(gradient, saved, node->settings, gradients);
    if (status != XM_OK)
        return fail_in_users_code(failures, status, "it has failed");
    for (size_t i = 0; i < node->input_count; i++)
        if (wants_gradient(node, i))
            TRY(gradients[i] ? take_gradient(node, i, gradients[i])
                             : fail_in_users_code(failures, XM_ERR_ARGUMENT, "an input has been given none"));
    return XM_OK;
}

static XStatus custom_backward(Node *node) {
    XTensor **gradients = list_new(node->input_count);
    XStatus status = gradients ? call_rule(node, gradients) : XM_ERR_NO_MEMORY;
    free(gradients);
    return status;
}

/* ---- forward ---- */

static XStatus check_forward(const Operation *operation, const XTensor *result) {
    if (result->released)
        return fail_released(result);
    for (size_t i = 0; i < operation->count; i++)
        TRY(operation->list[i]->released ? fail_released(operation->list[i])
                                         : check_same_device(result, operation->list[i]));
    for (size_t i = 0; i < MAX_SAVED; i++)
        if (operation->saved[i] && operation->saved[i]->released)
            return fail_released(operation->saved[i]);
    return XM_OK;
}

static XTensor *apply(XForward *forward, Operation *operation) {
    XTensor *saved[MAX_SAVED] = {NULL};
    uint64_t failures = published_count();
    Pause pause = recording_pause();
    const XTensor *made = forward(operation->list, operation->settings, saved);
    recording_resume(pause);
    for (size_t i = 0; i < MAX_SAVED; i++)
        operation->saved[i] = saved[i];
    TRY_OR_NULL(made ? check_forward(operation, made)
                     : fail_in_users_code(failures, XM_ERR_ARGUMENT, "the result is NULL"));
    XTensor *result = row_major_clone(made);
    return tape_is_open() ? tape_record(result, operation) : result;
}

XTensor *xm_apply(XOperation operation, XTensor *const *inputs, size_t count, const void *settings,
                  size_t settings_bytes) {
    TRY_OR_NULL(CHECK_LIST(inputs, count));
    if (!operation.name || !operation.forward || !operation.backward || (!settings && settings_bytes > 0)) {
        (void)fail(XM_ERR_ARGUMENT, "the operation's name, one of its functions, or its settings are NULL");
        return DELIVER(NULL);
    }
    XScope scope = xm_scope_begin();
    XTensor *result =
        apply(operation.forward, &(Operation){NULL, custom_backward, .text = operation.name, .list = inputs,
                                              count, operation.backward, settings, settings_bytes});
    if (!result)
        (void)fail(noted_cause()->status, "in %s, %s", operation.name, noted_cause()->text);
    xm_scope_end(scope);
    return DELIVER(result);
}
