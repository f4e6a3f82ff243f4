/* A tape's values, and the way from a tensor to its own. */
#include <stdlib.h>

#include "core/grad/value.h"

void tape_note_failure(XTape *tape, XStatus status) {
    if (status != XM_OK && tape->failure.status == XM_OK)
        tape->failure = *noted_cause();
}

bool tensor_is_exposed(const XTensor *tensor) {
    return tensor_is_borrowed(tensor) || storage_state(storage_root(tensor->storage)).write_locked;
}

XTensor *tape_keep(const XTensor *tensor) {
    return tensor_is_exposed(tensor) ? tensor_clone(tensor) : same_view(tensor);
}

Value *value_new(XTape *tape, const char *name, const XTensor *model, const Storage *storage,
                 size_t input_count, size_t more_bytes) {
    Value *value =
        more_bytes < PTRDIFF_MAX ? calloc(1, sizeof *value + input_count * sizeof(Input) + more_bytes) : NULL;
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
    value->number = value->needed_until = value_count(tape);
    return tape->newest = value;
}

void value_clear(Value *value) {
    Node *node = &value->node;
    xm_release(node->gradient);
    xm_release(value->total.tensor);
    xm_release(value->total.sparse);
    node->gradient = value->total.tensor = value->total.sparse = NULL;
    for (size_t i = 0; i < node->saved_count; i++) {
        xm_release(node->saved[i]);
        node->saved[i] = NULL;
        value->dropped[i] = NULL;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        xm_release(value->input[i].place);
        value->input[i].place = NULL;
    }
}

/* ---- finding the sources that a tensor meets ---- */

void tape_index_sources(XTape *tape) {
    bool is_stale = false;
    for (Source *source = tape->sources; source < tape->sources + tape->source_count; source++) {
        const Storage *root = storage_root(source->tensor->storage);
        is_stale |= source->root != root;
        source->root = root;
    }
    if (!is_stale)
        return;
    view_index_clear(&tape->source_index);
    for (size_t i = 0; i < tape->source_count; i++)
        view_index_add(&tape->source_index, extent_within(tape->sources[i].root, tape->sources[i].tensor, i));
    view_index_build(&tape->source_index);
}

/* A source's root may have been packed since it was indexed, so each storage round the tensor is tried. */
void tape_visit_sources(const XTape *tape, const XTensor *tensor, ExtentVisitor *visit, void *context) {
    for (const Storage *storage = tensor->storage; storage; storage = storage->parent) {
        Extent extent = extent_within(storage, tensor, SIZE_MAX);
        view_index_search(&tape->source_index, &extent, visit, context);
    }
}

static VisitResult note_meeting(const Extent *found, void *meets) {
    (void)found;
    *(bool *)meets = true;
    return VISIT_STOP;
}

bool tape_meets_source(const XTape *tape, const XTensor *tensor) {
    bool meets = false;
    tape_visit_sources(tape, tensor, note_meeting, &meets);
    return meets;
}

void tape_need_until(XTape *tape, const XTensor *tensor, size_t number) {
    if (!tensor)
        return;
    for (size_t i = 0; tensor->storage->has_members && i < tape->source_count; i++)
        if (is_within(tape->sources[i].owner, tensor->storage))
            value_need_until(tape->sources[i].value, number);
    for (const Storage *storage = tensor->storage; storage; storage = storage->parent) {
        Value *value = table_find(&tape->table, storage);
        if (value && value->sources)
            value_need_until(value, number);
    }
}

/* ---- finding a tensor's value ---- */

Value *value_find(const XTape *tape, const XTensor *tensor, Storage **owner) {
    for (*owner = tensor->storage; *owner; *owner = (*owner)->parent) {
        Value *value = table_find(&tape->table, *owner);
        if (value && (*owner == tensor->storage || value->covers_members) &&
            (!value->sources || tape_meets_source(tape, tensor)))
            return value;
    }
    return NULL;
}

bool is_within(const Storage *storage, const Storage *pack) {
    while (storage && storage != pack)
        storage = storage->parent;
    return storage != NULL;
}

int64_t offset_within(const Storage *member, const Storage *pack, size_t element_bytes) {
    return (int64_t)((storage_offset(member) - storage_offset(pack)) / element_bytes);
}

void source_layout(const Source *source, Layout *layout) {
    const XTensor *tensor = source->tensor;
    tensor_layout(tensor, layout);
    layout->offset += offset_within(tensor->storage, source->owner, tensor->element_bytes);
}
