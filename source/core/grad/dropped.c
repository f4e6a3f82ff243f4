#include "core/grad/dropped.h"

#include <stdlib.h>
#include <string.h>

#include "core/check.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/list.h"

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

Recomputation *recomputation_of(const Dropped *dropped) {
    return dropped->by;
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

void recomputation_reads(XTape *tape, const XTensor *tensor) {
    if (!tape->running->is_repeating)
        tape_need_until(tape, tensor, tape->running->older_values);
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

/* ---- the second call ---- */

static XStatus fail_unlike(void) {
    return fail(XM_ERR_ARGUMENT, "it has not made the same operations as the first time");
}

XStatus fail_overwritten(const XTensor *tensor) {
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
        const XTensor *saved = operation_saved(operation, dropped->place);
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
    for (size_t i = 0; i < operation_input_count(operation); i++)
        recomputation_reads(tape, operation_input(operation, i));
    for (size_t i = 0; i < operation_saved_count(operation); i++)
        recomputation_reads(tape, operation_saved(operation, i));
    if (it->is_repeating)
        tape_note_failure(tape, take_saved(tape, it, operation));
    return it->is_repeating;
}

static bool has_layout(const XTensor *tensor, const Layout *layout) {
    return tensor->offset == layout->offset &&
           memcmp(tensor_strides(tensor), layout->stride, (size_t)layout->rank * sizeof *layout->stride) == 0;
}

/* The result may lie otherwise than it did, as a clone does of data that was locked or the caller's own. */
static XTensor *copy_with_layout(const XTensor *result, const Layout *layout) {
    int64_t count = layout->offset + strides_span(layout->rank, layout->dim, layout->stride);
    XTensor *room = tensor_new(result_pool(result), result->dtype, 1, &count);
    XTensor *copy = room ? tensor_view(room, layout) : NULL;
    xm_release(room);
    return copy ? tensor_if_ok(copy, tensor_repeats(copy) ? fail_unlike() : tensor_copy_within(copy, result))
                : NULL;
}

static XStatus restore_views(const Recomputation *it, const XTensor *result) {
    for (const Dropped *dropped = it->next_dropped; dropped; dropped = dropped->next) {
        int64_t end = dropped->layout.offset +
                      strides_span(dropped->layout.rank, dropped->layout.dim, dropped->layout.stride);
        if (result->dtype != dropped->dtype || (size_t)end * result->element_bytes > result->storage->bytes)
            return fail_unlike();
        TRY(restore(dropped, result, &dropped->layout));
    }
    return XM_OK;
}

XStatus recomputation_finish(const XTape *tape, const Recomputation *it, size_t operations,
                             const XTensor *result) {
    if (!result)
        return noted_cause()->status;
    if (tape->failure.status != XM_OK)
        return adopt_cause(&tape->failure);
    if (it->operations != operations || !has_dims(result, it->result.rank, it->result.dim))
        return fail_unlike();
    if (!it->next_dropped)
        return XM_OK;
    if (tensor_is_sparse(result))
        return fail_unlike();
    if (has_layout(result, &it->result))
        return restore_views(it, result);
    XTensor *copy = copy_with_layout(result, &it->result);
    XStatus status = copy ? restore_views(it, copy) : noted_cause()->status;
    xm_release(copy);
    return status;
}
