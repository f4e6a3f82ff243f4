/* The backward pass. The caller's tensors change only after the last rule has run. */
#include <stdlib.h>

#include "core/call.h"
#include "core/check.h"
#include "core/grad/recompute.h"
#include "core/grad/tape.h"
#include "core/grad/total.h"
#include "core/map/map.h"
#include "device/profile.h"
#include "flush/flush.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/reserve.h"
#include "tensor/scope.h"
#include "xmem/fill.h"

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
    TRY(check_dense(gradient));
    if (!has_dims(gradient, result->rank, tensor_dims(result)))
        return fail_pair(XM_ERR_SHAPE, "the result and its gradient differ in shape", result, gradient);
    return XM_OK;
}

static XStatus check_gradient(const XTape *tape, const XTensor *gradient, const XTensor *source) {
    if (gradient->released)
        return fail_released(gradient);
    TRY(check_alike(gradient, source));
    TRY(check_dense(gradient));
    if (!has_dims(gradient, source->rank, tensor_dims(source)))
        return fail_pair(XM_ERR_SHAPE, "the shapes differ", gradient, source);
    if (tape_meets_source(tape, gradient))
        return fail(XM_ERR_ARGUMENT, "%s overlaps a source", tensor_text(gradient).text);
    return tensor_check_writable(gradient);
}

static XStatus check_gradients(const XTape *tape, XTensor *const *gradients) {
    if (!gradients && tape->source_count > 0)
        return fail(XM_ERR_ARGUMENT, "the list of gradients is NULL");
    for (size_t i = 0; i < tape->source_count; i++)
        if (gradients[i] && check_gradient(tape, gradients[i], tape->sources[i].tensor) != XM_OK)
            return fail(noted_cause()->status, "in gradient %zu, %s", i, noted_cause()->text);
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
    for (size_t i = 0; i < MAX_SAVED; i++) {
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
    if (!(node->gradient = total_view(value, &value->layout, node->pool)))
        return noted_cause()->status;
    xm_release(value->total.tensor);
    value->total.tensor = NULL;
    for (size_t i = 0; i < MAX_SAVED; i++)
        TRY(bring_to_device(&node->saved[i], node->pool));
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
        return tensor_clone(gradient);
    XTensor *one = tensor_new(result_pool(loss), loss->dtype, 0, NULL);
    return one ? tensor_if_ok(one,
                              map_into(one, &(Map){FORMULA_CONSTANT, .number = {1}, .dtype = one->dtype}))
               : NULL;
}

static XStatus play(XTape *tape, const XTensor *loss, const XTensor *gradient) {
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
        if (value->total.tensor) {
            XMem **pool = &pools[device_index(value->device)];
            *pool = *pool ? *pool : pool_on(value->device, tape, loss);
            TRY(pass_back(tape, value, *pool));
        }
        value_clear(value);
    }
    return XM_OK;
}

/* ---- handing the gradients over ---- */

static XStatus view_gradients(XTape *tape) {
    for (Source *source = tape->sources; source < tape->sources + tape->source_count; source++) {
        if (!source->value->total.tensor || tensor_count(source->tensor) == 0)
            continue;
        Layout layout;
        source_layout(source, &layout);
        if (!(source->gradient = total_view(source->value, &layout, result_pool(source->tensor))))
            return noted_cause()->status;
    }
    for (size_t i = 0; i < tape->source_count; i++)
        value_clear(tape->sources[i].value);
    return XM_OK;
}

/* Makes the source's gradient a result like any other, which it mostly is already. */
static XStatus make_result(Source *source) {
    const XTensor *tensor = source->tensor;
    XTensor *view = source->gradient;
    XMem *pool = result_pool(tensor);
    if (view && is_spare(view) && tensor_bytes(view) == view->storage->bytes && tensor_pool(view) == pool)
        return XM_OK;
    source->gradient = view ? tensor_copy(view, pool, tensor_new)
                            : tensor_zeros(pool, tensor->dtype, tensor->rank, tensor_dims(tensor));
    xm_release(view);
    return source->gradient ? XM_OK : noted_cause()->status;
}

static XStatus add_term(const void *unused, XTensor *const *sum_and_term, int64_t first) {
    (void)unused;
    (void)first;
    return map_into(sum_and_term[0], &(Map){FORMULA_ADD, {sum_and_term[0], sum_and_term[1]}});
}

/* `sums` has the caller's tensors that a term is added to, and NULL elsewhere. */
static XStatus add_terms(XTensor *const *sums, XTensor *const *terms, size_t count) {
    Reservation reservation = {count, {sums, terms}, .written = 1, .may_excerpt = true};
    TRY(reservation_begin(&reservation));
    XStatus status = XM_OK;
    for (size_t i = 0; i < count && status == XM_OK; i++) {
        if (!sums[i])
            continue;
        Use row[] = {{sums[i], XM_READ_WRITE}, {terms[i], XM_READ}};
        const Stage *stage = reservation_stage(&reservation, row, 2);
        status = stage ? excerpts_run(row, 2, stage, add_term, NULL)
                       : add_term(NULL, (XTensor *[]){sums[i], terms[i]}, 0);
    }
    reservation_end(&reservation);
    return status;
}

/* All memory is taken before the first of the caller's tensors is written. */
static XStatus finish_gradients(XTape *tape, XTensor *const *gradients) {
    size_t count = tape->source_count;
    for (size_t i = 0; i < count; i++)
        if (!gradients[i])
            TRY(make_result(&tape->sources[i]));
    XTensor **sums = list_new(2 * count);
    if (!sums)
        return XM_ERR_NO_MEMORY;
    XTensor **terms = sums + count;
    for (size_t i = 0; i < count; i++)
        if (gradients[i] && (terms[i] = tape->sources[i].gradient))
            sums[i] = gradients[i];
    XStatus status = add_terms(sums, terms, count);
    free(sums);
    return status;
}

static XStatus hand_over(XTape *tape, XTensor **gradients) {
    TRY(view_gradients(tape));
    TRY(finish_gradients(tape, gradients));
    Source *sources = tape->sources;
    for (size_t i = 0; i < tape->source_count; i++) {
        if (gradients[i])
            xm_release(sources[i].gradient);
        else
            gradients[i] = tensor_deliver("xm_backward", sources[i].gradient);
        sources[i].gradient = NULL;
    }
    return XM_OK;
}

static XStatus backward(const XTape *handle, const XTensor *loss, const XTensor *gradient,
                        XTensor **gradients) {
    TRY(tape_check_handle(handle));
    XTape *tape = own_tape;
    TRY(gradient ? check_start(loss, gradient) : check_loss(loss));
    tape_index_sources(tape);
    TRY(check_gradients(tape, gradients));
    TRY(recording_close(tape, loss));
    tape->is_busy = true;
    XStatus status = play(tape, loss, gradient);
    tape->is_busy = false;
    return status == XM_OK ? hand_over(tape, gradients) : status;
}

XStatus xm_backward(XTape *tape, const XTensor *loss, XTensor **gradients) {
    XStatus status = tape && LIVE(loss)
                         ? REPORT(PROFILED("xmem backward", backward(tape, loss, NULL, gradients)))
                         : MISSING();
    tape_end_after(tape, status);
    return status;
}

XStatus xm_backward_from(XTape *tape, const XTensor *result, const XTensor *gradient, XTensor **gradients) {
    XStatus status = tape && LIVE(result) && LIVE(gradient)
                         ? REPORT(PROFILED("xmem backward", backward(tape, result, gradient, gradients)))
                         : MISSING();
    tape_end_after(tape, status);
    return status;
}
