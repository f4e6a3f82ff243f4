/* A tape's values, and the way from a tensor to its own. */
#include <stdlib.h>

#include "core/grad/tape.h"

Value *value_new(XTape *tape, const char *name, const XTensor *model, const Storage *storage,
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

/* ---- finding a tensor's value ---- */

static bool meet(const XTensor *a, const XTensor *b) {
    return tensor_is_sparse(a) || tensor_is_sparse(b) ? a->storage == b->storage : tensors_overlap(a, b);
}

static bool meets_any(const Source *source, const XTensor *tensor) {
    while (source && !meet(source->tensor, tensor))
        source = source->next;
    return source != NULL;
}

Value *value_find(const XTape *tape, const XTensor *tensor, Storage **owner) {
    for (*owner = tensor->storage; *owner; *owner = (*owner)->parent) {
        Value *value = table_find(&tape->table, *owner);
        if (value && (*owner == tensor->storage || value->covers_members) &&
            (!value->sources || meets_any(value->sources, tensor)))
            return value;
    }
    return NULL;
}

int64_t offset_within(const Storage *member, const Storage *pack, size_t element_bytes) {
    return (int64_t)((storage_offset(member) - storage_offset(pack)) / element_bytes);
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
