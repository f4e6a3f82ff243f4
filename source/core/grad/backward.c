/* The backward pass. */
#include "core/check.h"
#include "core/grad/entries.h"
#include "core/grad/handover.h"
#include "core/grad/recompute.h"
#include "core/grad/tape.h"
#include "core/grad/total.h"
#include "core/map/map.h"
#include "device/profile.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/scalar.h"
#include "tensor/scope.h"

/* ---- checks ---- */

static XStatus check_loss(const XTensor *loss) {
    if (!scalar_is_float(loss->dtype))
        return fail(XM_ERR_UNSUPPORTED, "a loss is a real float without lanes, not %s",
                    tensor_text(loss).text);
    if (tensor_count(loss) != 1)
        return fail(XM_ERR_SHAPE, "a loss has one element, and %s does not: take its sum or its mean",
                    tensor_text(loss).text);
    return XM_OK;
}

static XStatus check_start(const XTensor *result, const XTensor *gradient) {
    TRY(check_floats(result));
    TRY(check_alike(result, gradient));
    if (!has_dims(gradient, result->rank, tensor_dims(result)))
        return fail_pair(XM_ERR_SHAPE, "the result and its gradient differ in shape", result, gradient);
    return XM_OK;
}

static XStatus check_value(const Value *value) {
    if (value->refusal)
        return fail(XM_ERR_UNSUPPORTED, "the loss depends on %s, which %s", value->name, value->refusal);
    for (size_t i = 0; i < value->node.input_count; i++) {
        const Input *input = &value->input[i];
        if (input->overwritten)
            return fail(XM_ERR_IN_USE, "%s read a recorded %s%s that had been overwritten", value->name,
                        dtype_text(input->dtype).text, dims_text(input->layout.rank, input->layout.dim).text);
    }
    for (size_t i = 0; i < value->node.saved_count; i++) {
        const XTensor *saved = value->node.saved[i];
        if (saved && storage_version(saved->storage) != value->saved_version[i])
            return fail(XM_ERR_IN_USE, "the gradient of %s needs %s, which has been overwritten since",
                        value->name, tensor_text(saved).text);
    }
    return XM_OK;
}

/* ---- the pass ---- */

/* The pools of the forward pass may be gone, so the results' pool is found from what is still there. */
static XMem *pool_on(const Device *device, const XTape *tape, const XTensor *loss) {
    if (tensor_device(loss) == device)
        return result_pool(loss);
    for (size_t i = 0; i < tape->source_count; i++)
        if (tensor_device(tape->sources[i].tensor) == device)
            return result_pool(tape->sources[i].tensor);
    return pool_for_results(device) ? pool_for_results(device) : pool_default(device);
}

static XStatus run_rule(Value *value) {
    Node *node = &value->node;
    for (size_t i = 0; i < node->saved_count; i++)
        TRY(bring_to_device(&node->saved[i], node->pool));
    node->gradient = value->backward == entries_backward ? gradient_at_entries(node)
                                                         : total_view(value, &value->layout, node->pool);
    if (!node->gradient)
        return noted_cause()->status;
    xm_release(value->total.tensor);
    value->total.tensor = NULL;
    TRY(value->backward(node));
    for (size_t i = 0; i < node->input_count; i++)
        TRY(total_take_detour(value, i));
    return XM_OK;
}

static XStatus pass_back(XTape *tape, Value *value, XMem *pool) {
    if (!(value->node.pool = pool))
        return noted_cause()->status;
    TRY(recompute_saved(tape, value));
    TRY(check_value(value));
    XScope scope = value->node.custom ? xm_scope_begin() : scope_begin_private();
    XStatus status = run_rule(value);
    xm_scope_end(scope);
    return status == XM_OK ? XM_OK
                           : fail(status, "in the gradient of %s, %s", value->name, noted_cause()->text);
}

/* Only uses that the loss depends on count. */
static void count_uses(Value *last) {
    for (const Value *value = last; value; value = value->older)
        for (size_t i = 0; i < value->node.input_count; i++)
            if (value->input[i].value && (value == last || value->node.uses_left > 0))
                value->input[i].value->node.uses_left++;
}

/* Without a gradient, that is 1. */
static XTensor *first_gradient(const XTensor *loss, const XTensor *gradient) {
    if (gradient)
        return tensor_to_dense(gradient);
    XTensor *one = tensor_new(result_pool(loss), loss->dtype, 0, NULL);
    return one ? tensor_if_ok(one,
                              map_into(one, &(Map){FORMULA_CONSTANT, .number = {1}, .dtype = one->dtype}))
               : NULL;
}

static XStatus play(XTape *tape, const XTensor *loss, const XTensor *gradient, Handover *handover) {
    Value *last = tape->newest;
    if (!last->input[0].value)
        return XM_OK;
    if (!(last->total.tensor = first_gradient(loss, gradient)))
        return noted_cause()->status;
    last->count = tensor_count(loss);
    layout_row_major(&last->layout, loss->rank, tensor_dims(loss));
    count_uses(last);
    XMem *pools[MAX_DEVICES] = {0};
    for (Value *value = last; value && !value->sources; value = value->older) {
        if (total_has_terms(&value->total)) {
            XMem **pool = &pools[device_index(value->device)];
            *pool = *pool ? *pool : pool_on(value->device, tape, loss);
            TRY(pass_back(tape, value, *pool));
        }
        value_clear(value);
        TRY(handover_reach(handover, tape, value->number));
    }
    return XM_OK;
}

/* ---- the calls ---- */

static XStatus backward(const XTape *handle, const XTensor *loss, const XTensor *gradient,
                        Handover *handover) {
    TRY(tape_check_handle(handle));
    XTape *tape = own_tape;
    TRY(gradient ? check_start(loss, gradient) : check_loss(loss));
    tape_index_sources(tape);
    TRY(handover_check(handover, tape));
    TRY(recording_close(tape, loss));
    TRY(handover_begin(handover, tape));
    tape->is_busy = true;
    XStatus status = play(tape, loss, gradient, handover);
    if (status == XM_OK)
        status = handover_reach(handover, tape, 0);
    tape->is_busy = false;
    handover_end(handover);
    return status;
}

static XStatus end_with(XTape *tape, XStatus status) {
    tape_end_after(tape, status);
    return status;
}

#define BACKWARD(tape, ...) end_with(tape, REPORT(PROFILED("xmem backward", backward(tape, __VA_ARGS__))))

XStatus xm_backward(XTape *tape, const XTensor *loss, XTensor **gradients) {
    if (!tape || !LIVE(loss))
        return end_with(tape, MISSING());
    return BACKWARD(tape, loss, NULL, &(Handover){gradients});
}

XStatus xm_backward_from(XTape *tape, const XTensor *result, const XTensor *gradient, XTensor **gradients) {
    if (!tape || !LIVE(result) || !LIVE(gradient))
        return end_with(tape, MISSING());
    return BACKWARD(tape, result, gradient, &(Handover){gradients});
}

XStatus xm_backward_each(XTape *tape, const XTensor *loss, XTakeGradient *take, void *context) {
    if (!tape || !LIVE(loss))
        return end_with(tape, MISSING());
    if (!take)
        return end_with(tape, REPORT(fail(XM_ERR_ARGUMENT, "the function is NULL")));
    return BACKWARD(tape, loss, NULL, &(Handover){.take = take, context});
}
