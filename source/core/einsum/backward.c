#include "core/einsum/backward.h"

#include "core/einsum/contract.h"
#include "xmem.h"

/* Matches the node's spec with its inputs. One that was not saved has a stand-in of its shape. */
static XStatus match_spec(const Node *node, SpecKind kind, XTensor *const operands[2], Spec *spec) {
    const XTensor *matched[2];
    for (size_t i = 0; i < 2; i++) {
        XShape shape = input_shape(node, i);
        Layout layout = {.offset = node->gradient->offset};
        layout_broadcast(&layout, shape.rank, shape.dim);
        if (!(matched[i] = operands[i] ? operands[i] : DELIVER(tensor_view(node->gradient, &layout))))
            return XM_ERR_NO_MEMORY;
    }
    return spec_parse(spec, kind, node->text, matched[0], matched[1]);
}

/* Gives an input a gradient whose axes have some of its labels. It repeats along the others. An input that
 * has a label twice gets it on that diagonal. */
static XStatus give_by_labels(Node *node, size_t input, SpecKind kind, const Spec *spec,
                              const XTensor *gradient, const Labels *axes) {
    if (!gradient)
        return noted_cause()->status;
    const Labels *own = &spec->term[input].labels;
    Term term;
    term_set(&term, gradient, axes);
    XTensor *spread = DELIVER(term_view(spec, &term, own));
    XShape shape = input_shape(node, input);
    if (xm_element_count(spread) == dims_count(shape.rank, shape.dim))
        return gradient_give(node, input, xm_reshape(spread, shape));

    XTensor *whole[2] = {NULL};
    if (!spread || !(whole[input] = xm_zeros(node->pool, gradient->dtype, shape)))
        return noted_cause()->status;
    Spec over_whole;
    TRY(match_spec(node, kind, whole, &over_whole));
    TRY(xm_assign(DELIVER(term_view(spec, &over_whole.term[input], own)), spread));
    return gradient_give(node, input, whole[input]);
}

/* A factor's gradient is the product of the result's and the other factor. */
XStatus einsum_backward(Node *node) {
    Spec spec;
    TRY(match_spec(node, SUMS_LABELS, node->saved, &spec));
    for (size_t input = 0; input < 2; input++) {
        if (!wants_gradient(node, input))
            continue;
        Spec back = spec;
        term_set(&back.term[input], node->gradient, &spec.output);
        back.output.count = 0;
        const Labels *own = &spec.term[input].labels;
        for (const AxisLabel *label = own->at; label < own->at + own->count; label++)
            if (labels_contain(&spec.output, *label) || labels_contain(&spec.term[!input].labels, *label))
                labels_add(&back.output, *label);
        TRY(give_by_labels(node, input, SUMS_LABELS, &spec, DELIVER(spec_contract(&back, node->pool)),
                           &back.output));
    }
    return XM_OK;
}

XStatus add_by_labels_backward(Node *node) {
    Spec spec;
    TRY(match_spec(node, KEEPS_LABELS, node->saved, &spec));
    for (size_t input = 0; input < 2; input++) {
        if (!wants_gradient(node, input))
            continue;
        XShape kept = xm_shape(node->gradient);
        for (int axis = 0; axis < kept.rank; axis++)
            if (!labels_contain(&spec.term[input].labels, spec.output.at[axis]))
                kept.dim[axis] = 1;
        bool sums = dims_count(kept.rank, kept.dim) < tensor_count(node->gradient);
        const XTensor *gradient = sums ? xm_sum_to(node->gradient, kept) : node->gradient;
        TRY(give_by_labels(node, input, KEEPS_LABELS, &spec, gradient, &spec.output));
    }
    return XM_OK;
}
