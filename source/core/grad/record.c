/* Recording operations on the thread's tape. */
#include <stdalign.h>
#include <string.h>

#include "core/grad/dropped.h"
#include "core/grad/record.h"
#include "tensor/element.h"
#include "tensor/scalar.h"
#include "xmem/view.h"

_Thread_local XTape *own_tape;

static bool is_complex(const XTensor *tensor) {
    return scalar_is_complex(dtype_scalar(tensor->dtype));
}

static bool has_value(const XTensor *tensor) {
    if (!tensor || tensor_count(tensor) == 0)
        return false;
    Storage *owner = NULL;
    return value_find(own_tape, tensor, &owner) ||
           (tensor->storage->has_members && tape_meets_source(own_tape, tensor));
}

bool is_recorded(const XTensor *tensor) {
    if (!tape_is_open())
        return false;
    return own_tape->running ? recomputation_answer(own_tape, has_value(tensor)) : has_value(tensor);
}

bool is_made_by(const XTensor *tensor, Backward *rule) {
    if (!tape_is_open())
        return false;
    const Value *value = table_find(&own_tape->table, tensor->storage);
    bool is_so = value && value->backward == rule;
    return own_tape->running ? recomputation_answer(own_tape, is_so) : is_so;
}

/* ---- a pack that is used whole, while its members are the sources ---- */

static XStatus pack_backward(Node *node) {
    const Input *members = ((Value *)node)->input;
    for (size_t i = 0; i < node->input_count; i++) {
        int64_t start = members[i].start;
        TRY(gradient_give(node, i, xm_slice(node->gradient, 0, start, start + members[i].value->count, 1)));
    }
    return XM_OK;
}

typedef struct {
    XTape *tape;
    const Storage *storage;
    Value *value; /* NULL while its sources are only counted */
    size_t count;
} Pack;

/* Sources that share a value make one input. */
static VisitResult add_member(const Extent *found, void *context) {
    Pack *pack = context;
    const Source *source = &pack->tape->sources[found->id];
    Value *member = source->value;
    if (!is_within(source->owner, pack->storage))
        return VISIT_NEXT;
    if (!pack->value) {
        pack->count++;
    } else if (member->pack != pack->value) {
        member->pack = pack->value;
        Input *input = &pack->value->input[pack->value->node.input_count++];
        *input = (Input){member, .dtype = member->dtype,
                         .overwritten = storage_version(source->owner) != member->version,
                         .start = offset_within(source->owner, pack->storage, source->tensor->element_bytes)};
        layout_row_major(&input->layout, 1, &member->count);
    }
    return VISIT_NEXT;
}

static XStatus record_pack(XTape *tape, const XTensor *view) {
    Layout all;
    layout_row_major(&all, 1, &(int64_t){(int64_t)(view->storage->bytes / view->element_bytes)});
    XTensor *whole = tensor_view(view, &all);
    if (!whole)
        return XM_ERR_NO_MEMORY;
    Pack pack = {tape, view->storage};
    tape_visit_sources(tape, whole, add_member, &pack);
    if ((pack.value = value_new(tape, "xm_pack", whole, view->storage, pack.count, 0))) {
        pack.value->backward = pack_backward;
        pack.value->node.input_count = 0;
        tape_visit_sources(tape, whole, add_member, &pack);
    }
    xm_release(whole);
    return pack.value ? table_set(&tape->table, view->storage, pack.value) : XM_ERR_NO_MEMORY;
}

/* ---- recording ---- */

static XStatus save_tensors(XTape *tape, Value *value, const Operation *operation) {
    for (size_t i = 0; i < value->node.saved_count; i++) {
        const XTensor *tensor = operation_saved(operation, i);
        if (tensor && tape->recomputations)
            TRY(recomputation_drop(tape, value, i, tensor));
        if (!tensor || value->dropped[i])
            continue;
        XTensor *saved = value->node.saved[i] = tape_keep(tensor);
        if (!saved)
            return noted_cause()->status;
        value->saved_version[i] = storage_version(saved->storage);
    }
    return XM_OK;
}

/* An input's value must be older than the one that reads it. */
static XStatus record_packs(XTape *tape, const Operation *operation) {
    Storage *owner = NULL;
    for (size_t i = 0; i < operation_input_count(operation); i++) {
        const XTensor *input = operation_input(operation, i);
        if (input && input->storage->has_members && has_value(input) && !value_find(tape, input, &owner))
            TRY(record_pack(tape, input));
    }
    return XM_OK;
}

static void set_input(Input *input, const XTensor *tensor, Value *value, const Storage *owner) {
    input->value = value;
    input->dtype = tensor->dtype;
    tensor_layout(tensor, &input->layout);
    if (value) {
        input->layout.offset += offset_within(tensor->storage, owner, tensor->element_bytes);
        input->overwritten = !value->refusal && storage_version(owner) != value->version;
    }
}

/* What is saved, the text and the settings follow the inputs. */
static Value *value_of(XTape *tape, const XTensor *result, const Operation *operation) {
    const size_t alignment = alignof(max_align_t);
    size_t count = operation_input_count(operation);
    size_t saved = operation_saved_count(operation);
    size_t saved_bytes = saved * (sizeof(XTensor *) + sizeof(Dropped *) + sizeof(uint32_t));
    size_t text_bytes = operation->text ? strlen(operation->text) + 1 : 0;
    size_t settings_bytes = min_size(operation->settings_bytes, PTRDIFF_MAX);
    Value *value = value_new(tape, operation->name, result, result->storage, count,
                             saved_bytes + text_bytes + alignment + settings_bytes);
    if (!value)
        return NULL;
    Node *node = &value->node;
    node->saved_count = saved;
    node->saved = (XTensor **)(value->input + count);
    value->dropped = (Dropped **)(node->saved + saved);
    value->saved_version = (uint32_t *)(value->dropped + saved);
    char *text = (char *)(value->saved_version + saved);
    char *settings = text + text_bytes + -(uintptr_t)(text + text_bytes) % alignment;
    memcpy(node->number, operation->number, sizeof operation->number);
    memcpy(node->whole, operation->whole, sizeof operation->whole);
    node->text = operation->text ? memcpy(text, operation->text, text_bytes) : NULL;
    node->custom = operation->custom;
    node->settings =
        settings_bytes > 0 ? memcpy(settings, operation->settings, settings_bytes) : operation->settings;
    value->name = operation->name ? operation->name : node->text;
    return value;
}

static XStatus add_value(XTape *tape, const XTensor *result, const Operation *operation) {
    TRY(record_packs(tape, operation));
    size_t count = operation_input_count(operation);
    Value *value = value_of(tape, result, operation);
    if (!value)
        return XM_ERR_NO_MEMORY;
    bool has_complex = is_complex(result);
    for (size_t i = 0; i < count; i++) {
        const XTensor *input = operation_input(operation, i);
        if (!input)
            continue;
        Storage *owner = NULL;
        Value *read = tensor_count(input) > 0 ? value_find(tape, input, &owner) : NULL;
        set_input(&value->input[i], input, read, owner);
        has_complex |= is_complex(input);
    }
    value->backward = operation->backward;
    if (has_complex || !value->backward)
        value->refusal = has_complex ? "has no gradient for complex numbers" : "has no gradient";
    return value->refusal ? XM_OK : save_tensors(tape, value, operation);
}

static bool reads_recorded(const Operation *operation) {
    for (size_t i = 0; i < operation_input_count(operation); i++)
        if (has_value(operation_input(operation, i)))
            return true;
    return false;
}

XTensor *tape_record(XTensor *result, const Operation *operation) {
    XTape *tape = own_tape;
    if (!result || (tape->running && recomputation_takes(tape, operation)))
        return result;
    if (!scalar_is_float(scalar_part(dtype_scalar(result->dtype))) || tensor_count(result) == 0 ||
        !reads_recorded(operation))
        return result;
    XStatus status = add_value(tape, result, operation);
    tape_note_failure(tape,
                      status == XM_OK ? table_set(&tape->table, result->storage, tape->newest) : status);
    return result;
}

/* The write also shows in the packs that hold dst, and in dst's own members. */
static XStatus refuse_written(XTape *tape, const char *name, const XTensor *dst) {
    for (Storage *storage = dst->storage; storage; storage = storage->parent) {
        const Value *earlier = table_find(&tape->table, storage);
        Value *value = value_new(tape, name, dst, storage, 0, 0);
        if (!value)
            return XM_ERR_NO_MEMORY;
        value->refusal = "works in place and has no gradient";
        value->covers_members =
            (storage == dst->storage && storage->has_members) || (earlier && earlier->covers_members);
        TRY(table_set(&tape->table, storage, value));
    }
    return XM_OK;
}

XStatus tape_record_write(XStatus status, const char *name, const XTensor *dst,
                          const XTensor *const input[MAX_NODE_INPUTS]) {
    if (status == XM_OK && !recomputation_is_repeating(own_tape) &&
        scalar_is_float(scalar_part(dtype_scalar(dst->dtype))) && tensor_count(dst) > 0 &&
        (has_value(dst) || reads_recorded(&(Operation){.input = {input[0], input[1], input[2]}})))
        tape_note_failure(own_tape, refuse_written(own_tape, name, dst));
    return status;
}

/* ---- the calls below core/ ---- */

static XStatus copy_backward(Node *node) {
    return gradient_add(node, 0, node->gradient);
}

static void see_copy(const char *call, XTensor *copy, const XTensor *source) {
    if (copy->storage != source->storage)
        tape_record(copy, &(Operation){call, copy_backward, {source}});
}

static void see_write(const char *call, const XTensor *dst, const XTensor *source) {
    (void)tape_record_write(XM_OK, call, dst, (const XTensor *[MAX_NODE_INPUTS]){source});
}

/* ---- the two ends of a recording ---- */

void recording_begin(void) {
    static const TapeHook looking = {see_copy, see_write};
    tape_hook = &looking;
}

Pause recording_pause(void) {
    Pause pause = {tape_hook, own_tape && !own_tape->is_busy ? own_tape : NULL};
    tape_hook = NULL;
    if (pause.busied)
        pause.busied->is_busy = true;
    return pause;
}

/* A tape that has been begun meanwhile goes on. */
void recording_resume(Pause pause) {
    if (pause.hook)
        tape_hook = pause.hook;
    if (pause.busied)
        pause.busied->is_busy = false;
}

XStatus recording_close(XTape *tape, const XTensor *loss) {
    tape_note_failure(tape, add_value(tape, loss, &(Operation){"xm_backward", copy_backward, {loss}}));
    tape_hook = NULL;
    return tape->failure.status == XM_OK ? XM_OK : adopt_cause(&tape->failure);
}
