#include "core/grad/entries.h"

#include "core/grad/total.h"
#include "core/map/map.h"
#include "core/sparse/values.h"
#include "core/temporaries.h"

XStatus entries_backward(Node *node) {
    return gradient_add(node, 0, node->gradient);
}

XTensor *record_entries(XTensor *sparse, const Operation *operation) {
    XTensor *values = tape_record(sparse_values(sparse, result_pool(sparse)), operation);
    if (values)
        tape_record(sparse, &(Operation){operation->name, entries_backward, {values}, {sparse}});
    xm_release(values);
    return tensor_if_ok(sparse, values ? XM_OK : noted_cause()->status);
}

static XTensor *sample_sparse_part(Value *value, Temporaries *made) {
    Node *node = &value->node;
    XTensor *part = NULL;
    if (bring_to_device(&value->total.sparse, node->pool) == XM_OK) {
        part = temporaries_keep(made, tensor_view(value->total.sparse, &value->layout));
        xm_release(value->total.sparse);
        value->total.sparse = NULL;
    }
    XTensor *sample =
        part ? temporaries_keep(made, sample_at_entries(part, node->saved[0], node->pool)) : NULL;
    return sample ? map_new(&(Map){FORMULA_COPY, {sample}, .dtype = value->dtype}) : NULL;
}

/* The two parts of the total are sampled apart, since the dense one may be a view that takes no memory. */
static XTensor *sample_parts(Value *value, Temporaries *made) {
    Node *node = &value->node;
    XTensor *sparse = NULL;
    if (value->total.sparse && !(sparse = sample_sparse_part(value, made)))
        return NULL;
    if (!value->total.tensor)
        return sparse;
    temporaries_keep(made, sparse);
    const XTensor *part = temporaries_keep(made, total_view(value, &value->layout, node->pool));
    XTensor *dense = part ? sample_at_entries(part, node->saved[0], node->pool) : NULL;
    return dense && sparse ? tensor_if_ok(dense, map_into(dense, &(Map){FORMULA_ADD, {dense, sparse}}))
                           : dense;
}

XTensor *gradient_at_entries(Node *node) {
    Temporaries made = {0};
    XTensor *gradient = sample_parts((Value *)node, &made);
    temporaries_release(&made);
    return gradient;
}

/* It has saved the pattern. */
static XStatus sample_backward(Node *node) {
    return gradient_give(node, 0, sparse_with_values(node->saved[0], node->gradient, node->pool));
}

XTensor *recorded_sample(const char *call, const XTensor *source, const XTensor *pattern) {
    return tape_record(sample_at_entries(source, pattern, result_pool(pattern)),
                       &(Operation){call, sample_backward, {source}, {pattern}});
}
