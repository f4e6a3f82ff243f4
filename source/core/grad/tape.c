/* Beginning a tape, recording on it and ending it. */
#include "core/grad/tape.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "core/call.h"
#include "core/check.h"
#include "flush/flush.h"
#include "tensor/element.h"
#include "tensor/lane.h"
#include "xmem/view.h"

static _Thread_local XTape *own_tape;

static bool is_complex(const XTensor *tensor) {
    return lane_is_complex(dtype_lane(tensor->dtype));
}

static XTensor *same_view(const XTensor *tensor) {
    Layout layout;
    tensor_layout(tensor, &layout);
    return tensor_view(tensor, &layout);
}

/* ---- values ---- */

/* A value for a storage that holds elements like the model's. Its text is to follow its inputs. */
static Value *new_value(XTape *tape, const char *name, const XTensor *model, const Storage *storage,
                        size_t input_count, size_t text_bytes) {
    Value *value = calloc(1, sizeof *value + input_count * sizeof(Input) + text_bytes);
    if (!value) {
        (void)fail_records();
        return NULL;
    }
    value->node.input_count = input_count;
    value->name = name;
    value->device = tensor_device(model);
    value->dtype = model->dtype;
    value->count =
        tensor_is_sparse(model) ? tensor_count(model) : (int64_t)(storage->bytes / model->element_bytes);
    tensor_layout(model, &value->layout);
    value->version = storage_version(storage);
    value->older = tape->newest;
    return tape->newest = value;
}

void value_clear(Value *value) {
    Node *node = &value->node;
    xm_release(node->gradient);
    xm_release(value->total.tensor);
    node->gradient = value->total.tensor = NULL;
    for (size_t i = 0; i < MAX_SAVED; i++) {
        xm_release(node->saved[i]);
        node->saved[i] = NULL;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        xm_release(value->input[i].place);
        value->input[i].place = NULL;
    }
}

static void note_failure(XTape *tape, XStatus status) {
    if (status != XM_OK && tape->failure.status == XM_OK)
        tape->failure = *noted_cause();
}

/* ---- finding a tensor's value ---- */

static bool meet(const XTensor *a, const XTensor *b) {
    return tensor_is_sparse(a) || tensor_is_sparse(b) ? a->storage == b->storage : tensors_overlap(a, b);
}

static bool meets_any(const Source *source, const XTensor *tensor) {
    while (source && !meet(source->tensor, tensor))
        source = source->next;
    return source != NULL;
}

/* The value of the tensor's storage, or of a pack that holds it; *owner becomes the one of these. */
static Value *find_value(const XTape *tape, const XTensor *tensor, Storage **owner) {
    for (*owner = tensor->storage; *owner; *owner = (*owner)->parent) {
        Value *value = table_find(&tape->table, *owner);
        if (value && (*owner == tensor->storage || value->covers_members) &&
            (!value->sources || meets_any(value->sources, tensor)))
            return value;
    }
    return NULL;
}

static bool is_within(const Storage *storage, const Storage *pack) {
    while (storage && storage != pack)
        storage = storage->parent;
    return storage != NULL;
}

/* How many elements lie in the pack before a member's storage. */
static int64_t offset_within(const Storage *member, const Storage *pack, size_t element_bytes) {
    return (int64_t)((storage_offset(member) - storage_offset(pack)) / element_bytes);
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

void source_layout(const Source *source, Layout *layout) {
    const XTensor *tensor = source->tensor;
    tensor_layout(tensor, layout);
    layout->offset += offset_within(tensor->storage, source->owner, tensor->element_bytes);
}

bool tape_meets_source(const XTape *tape, const XTensor *tensor) {
    if (storage_root(tensor->storage)->serial == 0)
        return false;
    for (size_t i = 0; i < tape->source_count; i++)
        if (meet(tape->sources[i].tensor, tensor))
            return true;
    return false;
}

bool is_recorded(const XTensor *tensor) {
    if (!tape_is_open() || !tensor || tensor_count(tensor) == 0)
        return false;
    Storage *owner = NULL;
    return find_value(own_tape, tensor, &owner) ||
           (tensor->storage->has_members && tape_meets_source(own_tape, tensor));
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

/* Of the sources that share a value, only the first counts. */
static bool is_member(const Source *source, const Storage *pack) {
    return source->value->sources == source && source->value->count > 0 && is_within(source->owner, pack);
}

static XStatus record_pack(XTape *tape, const XTensor *view) {
    Storage *pack = view->storage;
    const Source *end = tape->sources + tape->source_count;
    size_t count = 0;
    for (const Source *source = tape->sources; source < end; source++)
        count += is_member(source, pack);
    Value *value = new_value(tape, "xm_pack", view, pack, count, 0);
    if (!value)
        return XM_ERR_NO_MEMORY;
    value->backward = pack_backward;
    layout_row_major(&value->layout, 1, &value->count);
    Input *input = value->input;
    for (const Source *source = tape->sources; source < end; source++) {
        if (!is_member(source, pack))
            continue;
        *input = (Input){source->value, .dtype = view->dtype,
                         .overwritten = storage_version(source->owner) != source->value->version,
                         .start = offset_within(source->owner, pack, view->element_bytes)};
        layout_row_major(&input++->layout, 1, &source->value->count);
    }
    return table_set(&tape->table, pack, value);
}

/* ---- recording ---- */

static size_t count_inputs(const Operation *operation) {
    return operation->list ? operation->count : MAX_NODE_INPUTS;
}

static const XTensor *input_at(const Operation *operation, size_t index) {
    return operation->list ? operation->list[index] : operation->input[index];
}

/* The user may write such data unseen, so the tape keeps a copy of it. */
static bool is_exposed(const XTensor *tensor) {
    ledger_lock();
    bool exposed = storage_root(tensor->storage)->write_locked || tensor_is_borrowed(tensor);
    ledger_unlock();
    return exposed;
}

static XStatus save_tensors(Value *value, const Operation *operation) {
    for (size_t i = 0; i < MAX_SAVED; i++) {
        const XTensor *tensor = operation->saved[i];
        if (!tensor)
            continue;
        XTensor *saved = value->node.saved[i] = is_exposed(tensor) ? tensor_clone(tensor) : same_view(tensor);
        if (!saved)
            return noted_cause()->status;
        value->saved_version[i] = storage_version(saved->storage);
    }
    return XM_OK;
}

/* An input's value must be older than the one that reads it. */
static XStatus record_packs(XTape *tape, const Operation *operation) {
    Storage *owner = NULL;
    for (size_t i = 0; i < count_inputs(operation); i++) {
        const XTensor *input = input_at(operation, i);
        if (input && input->storage->has_members && is_recorded(input) && !find_value(tape, input, &owner))
            TRY(record_pack(tape, input));
    }
    return XM_OK;
}

static XStatus add_value(XTape *tape, const XTensor *result, const Operation *operation) {
    TRY(record_packs(tape, operation));
    size_t count = count_inputs(operation);
    size_t text_bytes = operation->text ? strlen(operation->text) + 1 : 0;
    Value *value = new_value(tape, operation->name, result, result->storage, count, text_bytes);
    if (!value)
        return XM_ERR_NO_MEMORY;
    memcpy(value->node.number, operation->number, sizeof operation->number);
    memcpy(value->node.whole, operation->whole, sizeof operation->whole);
    if (operation->text)
        value->node.text = memcpy(value->input + count, operation->text, text_bytes);
    bool has_complex = is_complex(result);
    for (size_t i = 0; i < count; i++) {
        const XTensor *input = input_at(operation, i);
        if (!input)
            continue;
        Storage *owner = NULL;
        Value *read = tensor_count(input) > 0 ? find_value(tape, input, &owner) : NULL;
        set_input(&value->input[i], input, read, owner);
        has_complex |= is_complex(input);
    }
    value->backward = operation->backward;
    if (has_complex || !value->backward)
        value->refusal = has_complex ? "has no gradient for complex numbers" : "has no gradient";
    return value->refusal ? XM_OK : save_tensors(value, operation);
}

static bool reads_recorded(const Operation *operation) {
    for (size_t i = 0; i < count_inputs(operation); i++)
        if (is_recorded(input_at(operation, i)))
            return true;
    return false;
}

XTensor *tape_record(XTensor *result, const Operation *operation) {
    XTape *tape = own_tape;
    if (!result || !lane_is_float(lane_part(dtype_lane(result->dtype))) || tensor_count(result) == 0 ||
        !reads_recorded(operation))
        return result;
    XStatus status = add_value(tape, result, operation);
    note_failure(tape, status == XM_OK ? table_set(&tape->table, result->storage, tape->newest) : status);
    return result;
}

/* The write also shows in the packs that hold dst, and in dst's own members. */
static XStatus refuse_written(XTape *tape, const char *name, const XTensor *dst) {
    for (Storage *storage = dst->storage; storage; storage = storage->parent) {
        const Value *earlier = table_find(&tape->table, storage);
        Value *value = new_value(tape, name, dst, storage, 0, 0);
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
    if (status == XM_OK && lane_is_float(lane_part(dtype_lane(dst->dtype))) && tensor_count(dst) > 0 &&
        (is_recorded(dst) || reads_recorded(&(Operation){.input = {input[0], input[1], input[2]}})))
        note_failure(own_tape, refuse_written(own_tape, name, dst));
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

XTensor *xm_stop_gradient(const XTensor *tensor) {
    return tensor ? DELIVER(tensor_clone(tensor)) : MISSING_RESULT();
}

/* ---- beginning and ending ---- */

static XStatus check_source(const XTensor *source, size_t place) {
    if (!lane_is_float(dtype_lane(source->dtype)))
        return fail(XM_ERR_UNSUPPORTED, "source %zu, %s, does not hold real floats", place,
                    tensor_text(source).text);
    if (tensor_count(source) > 0 && tensor_repeats(source))
        return fail(XM_ERR_ARGUMENT, "source %zu, %s, repeats elements: list the tensor that was expanded",
                    place, tensor_text(source).text);
    return XM_OK;
}

/* A source that lies in a pack which is a source too belongs to the pack's value. */
static XStatus add_source(XTape *tape, Source *source, const ValueTable *listed) {
    const XTensor *tensor = source->tensor;
    source->owner = tensor->storage;
    for (Storage *storage = tensor->storage->parent; storage; storage = storage->parent)
        if (table_find(listed, storage))
            source->owner = storage;
    Value *value = table_find(&tape->table, source->owner);
    if (!value && !(value = new_value(tape, "xm_tape_begin", tensor, source->owner, 0, 0)))
        return XM_ERR_NO_MEMORY;
    value->covers_members = true;
    source->value = value;
    source->next = value->sources;
    value->sources = source;
    storage_number(storage_root(tensor->storage));
    return table_set(&tape->table, source->owner, value);
}

static XStatus add_sources(XTape *tape, XTensor *const *sources, ValueTable *listed) {
    static Value any;
    size_t count = tape->source_count;
    for (size_t i = 0; i < count; i++)
        TRY(table_set(listed, sources[i]->storage, &any));
    for (size_t i = 0; i < count; i++) {
        if (!(tape->sources[i].tensor = same_view(sources[i])))
            return XM_ERR_NO_MEMORY;
        TRY(add_source(tape, &tape->sources[i], listed));
    }
    return XM_OK;
}

static void free_tape(XTape *tape) {
    while (tape->newest) {
        Value *value = tape->newest;
        tape->newest = value->older;
        value_clear(value);
        free(value);
    }
    for (size_t i = 0; i < tape->source_count; i++) {
        xm_release(tape->sources[i].tensor);
        xm_release(tape->sources[i].gradient);
    }
    free(tape->table.slots);
    free(tape);
}

static void end_own_tape(void *unused) {
    (void)unused;
    xm_tape_end(own_tape);
}

static XStatus begin(XTensor *const *sources, size_t count) {
    static Farewell farewell = {end_own_tape, PTHREAD_ONCE_INIT};
    static const Onlooker looking = {see_copy, see_write};
    if (own_tape)
        return fail(XM_ERR_IN_USE, "this thread has a tape open: end it with xm_backward or xm_tape_end");
    for (size_t i = 0; i < count; i++)
        TRY(check_source(sources[i], i));
    XTape *tape = at_thread_exit(&farewell) ? calloc(1, sizeof *tape + count * sizeof(Source)) : NULL;
    if (!tape)
        return fail_records();
    tape->source_count = count;
    ValueTable listed = {0};
    XStatus status = add_sources(tape, sources, &listed);
    free(listed.slots);
    if (status != XM_OK) {
        free_tape(tape);
        return status;
    }
    own_tape = tape;
    onlooker = &looking;
    return XM_OK;
}

XTape *xm_tape_begin(XTensor *const *sources, size_t count) {
    return CHECK_LIST(sources, count) == XM_OK && REPORT(begin(sources, count)) == XM_OK ? own_tape : NULL;
}

bool tape_is_mine(const XTape *tape) {
    return tape && tape == own_tape;
}

XStatus tape_close(XTape *tape, const XTensor *loss) {
    note_failure(tape, add_value(tape, loss, &(Operation){"xm_backward", copy_backward, {loss}}));
    onlooker = NULL;
    return tape->failure.status == XM_OK ? XM_OK : adopt_cause(&tape->failure);
}

void xm_tape_end(XTape *tape) {
    if (!tape_is_mine(tape))
        return;
    own_tape = NULL;
    onlooker = NULL;
    free_tape(tape);
}
