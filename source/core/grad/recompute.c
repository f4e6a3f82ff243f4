#include "core/grad/recompute.h"

#include <stdlib.h>
#include <string.h>

#include "core/grad/dropped.h"
#include "core/grad/record.h"
#include "core/grad/total.h"
#include "core/tf32.h"
#include "tensor/access.h"
#include "tensor/acquire.h"
#include "tensor/list.h"
#include "xmem/scope.h"

/* ---- the first call ---- */

/* A copy has the input's strides, so that the function takes the same course on it. */
static XTensor *keep_input(const XTensor *input) {
    if (!tensor_is_exposed(input) || tensor_is_sparse(input) || tensor_count(input) == 0)
        return tape_keep(input);
    Layout layout;
    Layout span;
    tensor_layout(input, &layout);
    layout_row_major(&span, 1, &(int64_t){strides_span(layout.rank, layout.dim, layout.stride)});
    span.offset = layout.offset;
    layout.offset = 0;
    XTensor *stretch = tensor_view(input, &span);
    XTensor *copy = stretch ? tensor_copy(stretch, tensor_pool(input), tensor_new) : NULL;
    XTensor *kept = copy ? tensor_view(copy, &layout) : NULL;
    xm_release(copy);
    xm_release(stretch);
    return kept;
}

static XStatus begin(XTape *tape, XFunction *function, XTensor *const *inputs, size_t count,
                     const void *settings, size_t settings_bytes) {
    Recomputation *it = settings_bytes < PTRDIFF_MAX ? calloc(1, sizeof *it + settings_bytes) : NULL;
    if (!it)
        return fail_records();
    it->older = tape->recomputations;
    tape->recomputations = it;
    it->function = function;
    it->settings = settings_bytes > 0 ? memcpy(it->settings_copy, settings, settings_bytes) : settings;
    it->allows_tf32 = tf32_is_allowed();
    it->older_values = value_count(tape);
    it->end = &it->dropped;
    if (!(it->inputs = list_new(count)) || !(it->kept = calloc(count + 1, sizeof *it->kept)))
        return fail_records();
    for (; it->count < count; it->count++) {
        const XTensor *input = it->inputs[it->count] = keep_input(inputs[it->count]);
        if (!input)
            return noted_cause()->status;
        it->kept[it->count] = (KeptInput){tensor_device(input), storage_version(input->storage)};
        tape_need_until(tape, input, it->older_values);
    }
    tape->running = it;
    return XM_OK;
}

/* The second call may come at any of its values, and reads what all of them did. A result that the function
 * has made need not be kept for later operations either. */
static void end(XTape *tape, Recomputation *it, const XTensor *result) {
    size_t first = it->older_values;
    for (Value *value = tape->newest; value && value->number >= first; value = value->older)
        value->needed_until = first;
    Value *made = result && !tensor_is_sparse(result) ? table_find(&tape->table, result->storage) : NULL;
    if (made && made->number >= first && made->node.input_count > 0)
        made->result_of = it;
    if (result)
        tensor_layout(result, &it->result);
    tape->running = NULL;
}

/* The result is a handle that belongs to no scope. */
static XTensor *call(XFunction *function, XTensor *const *inputs, const void *settings) {
    uint64_t failures = published_count();
    const XTensor *result = function(inputs, settings);
    if (!result)
        (void)fail_in_users_code(failures, XM_ERR_ARGUMENT, "the function has returned NULL");
    else if (result->released)
        (void)fail_released(result);
    return result && !result->released ? same_view(result) : NULL;
}

/* That covers what no tape records, such as a search for indices or the user's own code. */
static void note_read(const XTensor *tensor) {
    recomputation_reads(own_tape, tensor);
}

static XTensor *recompute(XFunction *function, XTensor *const *inputs, size_t count, const void *settings,
                          size_t settings_bytes) {
    if (!function || (!settings && settings_bytes > 0)) {
        (void)fail(XM_ERR_ARGUMENT, "the function or its settings are NULL");
        return NULL;
    }
    XTape *tape = tape_is_open() && !own_tape->running ? own_tape : NULL;
    if (!tape)
        return call(function, inputs, settings);
    TRY_OR_NULL(begin(tape, function, inputs, count, settings, settings_bytes));
    acquire_watcher = note_read;
    XTensor *result = call(function, inputs, settings);
    acquire_watcher = NULL;
    end(tape, tape->recomputations, result);
    return result;
}

XTensor *xm_recompute(XFunction *function, XTensor *const *inputs, size_t count, const void *settings,
                      size_t settings_bytes) {
    TRY_OR_NULL(CHECK_LIST(inputs, count));
    XScope scope = xm_scope_begin();
    XTensor *result = recompute(function, inputs, count, settings, settings_bytes);
    xm_scope_end(scope);
    return DELIVER(result);
}

/* ---- the second call ---- */

static XStatus ready_inputs(Recomputation *it, XMem *pool) {
    for (size_t i = 0; i < it->count; i++) {
        const Device *device = it->kept[i].device;
        if (storage_version(it->inputs[i]->storage) != it->kept[i].version)
            return fail_overwritten(it->inputs[i]);
        XMem *home = pool_device(pool) == device ? pool : pool_default(device);
        TRY(home ? bring_to_device(&it->inputs[i], home) : noted_cause()->status);
    }
    return XM_OK;
}

/* The inputs go to the function's scope, and so end with it. */
static XStatus repeat(XTape *tape, Recomputation *it, XMem *pool) {
    TRY(ready_inputs(it, pool));
    size_t operations = it->operations;
    XScope scope = xm_scope_begin();
    for (; it->count > 0; it->count--)
        (void)DELIVER(it->inputs[it->count - 1]);
    it->is_repeating = true;
    it->operations = 0;
    it->next_dropped = it->dropped;
    tape->running = it;
    bool allowed = xm_allow_tf32(it->allows_tf32);
    recording_begin();
    XTensor *result = call(it->function, it->inputs, it->settings);
    tape_hook = NULL;
    xm_allow_tf32(allowed);
    tape->running = NULL;
    xm_scope_end(scope);
    XStatus status = recomputation_finish(tape, it, operations, result);
    xm_release(result);
    return status;
}

XStatus recompute_saved(XTape *tape, Value *value) {
    for (size_t i = 0; i < value->node.saved_count; i++)
        if (value->dropped[i] && repeat(tape, recomputation_of(value->dropped[i]), value->node.pool) != XM_OK)
            return fail(noted_cause()->status, "in the function of xm_recompute, %s", noted_cause()->text);
    return XM_OK;
}
