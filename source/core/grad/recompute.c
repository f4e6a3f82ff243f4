#include "core/grad/recompute.h"

#include <stdlib.h>
#include <string.h>

#include "core/check.h"
#include "core/grad/record.h"
#include "core/grad/total.h"
#include "core/linalg/product.h"
#include "tensor/list.h"
#include "xmem/ops.h"
#include "xmem/scope.h"

/* A saved tensor that the tape does without. */
struct Dropped {
    Dropped *next;
    Recomputation *by;
    Value *value;
    size_t place;
    size_t operation; /* its number within the function; after the last one, it is a view of the result */
    XDType dtype;
    Layout layout;
    uint64_t serial; /* of its storage, which is met again if the function has not made it */
    uint32_t version;
};

typedef struct {
    const Device *device;
    uint32_t version;
} KeptInput;

struct Recomputation {
    Recomputation *older;
    XFunction *function;
    const void *settings;
    bool allows_tf32, is_repeating;
    size_t older_values;
    size_t count;
    XTensor **inputs;
    KeptInput *kept;
    Layout result;
    Dropped *dropped, **end; /* a queue, which repeating works through */
    Dropped *next_dropped;
    size_t operations, questions; /* so far in this call */
    bool *answers;
    size_t answer_count, answer_room;
    max_align_t settings_copy[];
};

void recomputations_free(XTape *tape) {
    for (Recomputation *it; (it = tape->recomputations); free(it)) {
        tape->recomputations = it->older;
        for (Dropped *dropped; (dropped = it->dropped); free(dropped))
            it->dropped = dropped->next;
        list_release(it->inputs, it->count);
        free(it->kept);
        free(it->answers);
    }
}

bool recomputation_is_repeating(const XTape *tape) {
    return tape->running && tape->running->is_repeating;
}

/* ---- the first call ---- */

static XStatus note_answer(Recomputation *it, bool answer) {
    if (it->answer_count == it->answer_room) {
        size_t room = 2 * it->answer_room + 64;
        bool *answers = realloc(it->answers, room * sizeof *answers);
        if (!answers)
            return fail_records();
        it->answers = answers;
        it->answer_room = room;
    }
    it->answers[it->answer_count++] = answer;
    return XM_OK;
}

bool recomputation_answer(XTape *tape, bool is_recorded) {
    Recomputation *it = tape->running;
    if (it->is_repeating)
        return it->questions < it->answer_count && it->answers[it->questions++];
    tape_note_failure(tape, note_answer(it, is_recorded));
    return is_recorded;
}

static Recomputation *maker_of_result(const XTape *tape, const XTensor *tensor) {
    const Value *value = table_find(&tape->table, tensor->storage);
    bool is_as_made = value && value->result_of && value->dtype == tensor->dtype &&
                      value->version == storage_version(tensor->storage) && !tensor_is_exposed(tensor);
    return is_as_made ? value->result_of : NULL;
}

XStatus recomputation_drop(XTape *tape, Value *value, size_t place, const XTensor *saved) {
    Recomputation *it = tape->running ? tape->running : maker_of_result(tape, saved);
    if (!it || (tape->running && tensor_is_exposed(saved)))
        return XM_OK;
    Dropped *dropped = value->dropped[place] = malloc(sizeof *dropped);
    if (!dropped)
        return fail_records();
    *dropped = (Dropped){NULL,
                         it,
                         value,
                         place,
                         tape->running ? it->operations : SIZE_MAX,
                         saved->dtype,
                         .serial = storage_number(saved->storage),
                         storage_version(saved->storage)};
    tensor_layout(saved, &dropped->layout);
    *it->end = dropped;
    it->end = &dropped->next;
    return XM_OK;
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
        const XTensor *input = it->inputs[it->count] = tape_keep(inputs[it->count]);
        if (!input)
            return noted_cause()->status;
        it->kept[it->count] = (KeptInput){tensor_device(input), storage_version(input->storage)};
    }
    tape->running = it;
    return XM_OK;
}

/* A result that the function has made need not be kept for later operations either. */
static void end(XTape *tape, const XTensor *result) {
    Value *made = result && !tensor_is_sparse(result) ? table_find(&tape->table, result->storage) : NULL;
    if (made && made->number >= tape->running->older_values && made->node.input_count > 0)
        made->result_of = tape->running;
    if (result)
        tensor_layout(result, &tape->running->result);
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
    XTensor *result = call(function, inputs, settings);
    end(tape, result);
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

static XStatus fail_unlike(void) {
    return fail(XM_ERR_ARGUMENT, "it has not made the same operations as the first time");
}

static XStatus fail_overwritten(const XTensor *tensor) {
    return fail(XM_ERR_IN_USE, "it needs %s, which has been overwritten since", tensor_text(tensor).text);
}

/* A value that the pass has left needs nothing. */
static XStatus restore(const Dropped *dropped, const XTensor *tensor, const Layout *layout) {
    Value *value = dropped->value;
    if (value->dropped[dropped->place] != dropped)
        return XM_OK;
    uint32_t version = storage_version(tensor->storage);
    if (tensor->storage->serial == dropped->serial && version != dropped->version)
        return fail_overwritten(tensor);
    value->dropped[dropped->place] = NULL;
    value->saved_version[dropped->place] = version;
    value->node.saved[dropped->place] = layout ? tensor_view(tensor, layout) : tape_keep(tensor);
    return value->node.saved[dropped->place] ? XM_OK : noted_cause()->status;
}

static XStatus take_saved(XTape *tape, Recomputation *it, const Operation *operation) {
    for (size_t i = 0; i < operation_input_count(operation); i++) {
        const XTensor *input = operation_input(operation, i);
        Storage *owner = NULL;
        const Value *value = input && tensor_count(input) > 0 ? value_find(tape, input, &owner) : NULL;
        bool stands_for_write = value && value->refusal && value->number >= it->older_values;
        if (stands_for_write || (value && storage_version(owner) != value->version))
            return fail_overwritten(input);
    }
    for (const Dropped *dropped; (dropped = it->next_dropped) && dropped->operation == it->operations;
         it->next_dropped = dropped->next) {
        const XTensor *saved = operation->saved[dropped->place];
        if (operation->backward != dropped->value->backward || !saved || saved->dtype != dropped->dtype ||
            !has_dims(saved, dropped->layout.rank, dropped->layout.dim))
            return fail_unlike();
        TRY(restore(dropped, saved, NULL));
    }
    return XM_OK;
}

bool recomputation_takes(XTape *tape, const Operation *operation) {
    Recomputation *it = tape->running;
    it->operations++;
    if (it->is_repeating)
        tape_note_failure(tape, take_saved(tape, it, operation));
    return it->is_repeating;
}

static XStatus take_result(const XTape *tape, const Recomputation *it, size_t operations,
                           const XTensor *result) {
    if (!result)
        return noted_cause()->status;
    if (tape->failure.status != XM_OK)
        return adopt_cause(&tape->failure);
    if (it->operations != operations || !has_dims(result, it->result.rank, it->result.dim))
        return fail_unlike();
    for (const Dropped *dropped = it->next_dropped; dropped; dropped = dropped->next) {
        int64_t end = dropped->layout.offset +
                      strides_span(dropped->layout.rank, dropped->layout.dim, dropped->layout.stride);
        if (result->dtype != dropped->dtype || tensor_is_sparse(result) ||
            (size_t)end * result->element_bytes > result->storage->bytes)
            return fail_unlike();
        TRY(restore(dropped, result, &dropped->layout));
    }
    return XM_OK;
}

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
    XStatus status = take_result(tape, it, operations, result);
    xm_release(result);
    return status;
}

XStatus recompute_saved(XTape *tape, Value *value) {
    for (size_t i = 0; i < MAX_SAVED; i++)
        if (value->dropped[i] && repeat(tape, value->dropped[i]->by, value->node.pool) != XM_OK)
            return fail(noted_cause()->status, "in the function of xm_recompute, %s", noted_cause()->text);
    return XM_OK;
}
