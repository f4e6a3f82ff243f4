#include "core/network/tree.h"

#include <stdlib.h>

static void cut_labels(Tree *tree, const int64_t *parts, unsigned variant) {
    tree->slices_of_variant = 1;
    for (size_t i = 0; i < tree->network->label_count; i++) {
        int64_t length = tree->network->lengths[i];
        int64_t longer = length % parts[i];
        bool is_longer = longer > 0 && !(variant & 1);
        variant >>= longer > 0;
        tree->label[i] =
            (TreeLabel){parts[i], 1, longer, length / parts[i] + is_longer, is_longer ? 0 : longer};
        tree->slices_of_variant *= is_longer ? longer : parts[i] - longer;
    }
}

static void number_slices(Tree *tree) {
    const Network *network = tree->network;
    int64_t place = 1;
    for (size_t i = network->label_count; i-- > 0;) {
        tree->label[i].place = place;
        if (tree->label[i].parts > 1 && network_output_axis(network, (int32_t)i) < 0)
            place *= tree->label[i].parts;
    }
    tree->summed_slices = place;
    for (int axis = network->output_rank - 1; axis >= 0; axis--) {
        TreeLabel *label = &tree->label[network->output[axis]];
        label->place = place;
        label->end = (int32_t)tree->count + axis;
        place *= label->parts;
    }
    tree->slices = place;
}

static void add_label(const Tree *tree, Vertex *vertex, int32_t label) {
    vertex->label[vertex->rank++] = label;
    vertex->elements *= (double)tree->label[label].length;
}

/* `holders` counts the tensors that have each label and have not been contracted yet, and the output. */
static void grow_leaves(Tree *tree, int32_t *holders) {
    const Network *network = tree->network;
    for (int axis = 0; axis < network->output_rank; axis++)
        holders[network->output[axis]]++;
    for (size_t i = 0; i < network->operand_count; i++) {
        Vertex *leaf = &tree->vertex[i];
        *leaf = (Vertex){.elements = 1, .parent = NO_TENSOR, .sibling = NO_TENSOR};
        for (size_t axis = network->starts[i]; axis < network->starts[i + 1]; axis++) {
            int32_t label = network->labels[axis];
            if (network->dims[axis] == 1 || vertex_has(leaf, label))
                continue;
            leaf->varies |= tree->label[label].parts > 1;
            if (tree->label[label].length > 1) {
                add_label(tree, leaf, label);
                holders[label]++;
            }
        }
    }
}

/* A label that only one operand has is summed before any step. */
static void drop_lone_labels(const Tree *tree, Vertex *leaf, const int32_t *holders) {
    int rank = leaf->rank;
    leaf->rank = 0;
    leaf->elements = 1;
    for (int i = 0; i < rank; i++)
        if (holders[leaf->label[i]] > 1)
            add_label(tree, leaf, leaf->label[i]);
}

/* False if the result is too large. */
static bool join(Tree *tree, int32_t tensor, int32_t *holders) {
    XEinsumStep step = tree_step(tree, tensor);
    Vertex *factors[] = {&tree->vertex[step.left], &tree->vertex[step.right]};
    Vertex *result = &tree->vertex[tensor];
    *result = (Vertex){.elements = 1, .multiply_adds = 1, .parent = NO_TENSOR, .sibling = NO_TENSOR};
    for (int side = 0; side < 2; side++) {
        factors[side]->parent = tensor;
        factors[side]->sibling = side == 0 ? step.right : step.left;
        result->varies |= factors[side]->varies;
        for (int i = 0; i < factors[side]->rank; i++) {
            int32_t label = factors[side]->label[i];
            bool is_shared = vertex_has(factors[!side], label);
            if (is_shared && side == 1)
                continue;
            double length = (double)tree->label[label].length;
            result->multiply_adds *= length;
            holders[label] -= is_shared;
            if (holders[label] == 1) {
                tree->label[label].end = tensor;
                continue;
            }
            tree->largest = fmax(tree->largest, result->elements * length);
            if (tree->largest > MOST_ELEMENTS)
                return false;
            add_label(tree, result, label);
        }
    }
    *(result->varies ? &tree->multiply_adds_in_a_slice : &tree->shared_multiply_adds) +=
        result->multiply_adds;
    return true;
}

XStatus tree_build(Tree *tree, const Network *network, const XEinsumStep *steps, const int64_t *parts,
                   unsigned variant) {
    size_t count = 2 * network->operand_count - 1;
    *tree = (Tree){network,
                   steps,
                   count,
                   malloc(count * sizeof(Vertex)),
                   calloc(network->label_count + 1, sizeof(TreeLabel)),
                   .largest = 1};
    int32_t *holders = calloc(network->label_count + 1, sizeof *holders);
    bool has_room = tree->vertex && tree->label && holders;
    if (has_room) {
        cut_labels(tree, parts, variant);
        number_slices(tree);
        grow_leaves(tree, holders);
        for (size_t i = 0; i < network->operand_count; i++)
            drop_lone_labels(tree, &tree->vertex[i], holders);
        for (size_t i = network->operand_count; i < count && join(tree, (int32_t)i, holders);)
            i++;
    }
    free(holders);
    return has_room ? XM_OK : fail_records();
}

void tree_free(Tree *tree) {
    free(tree->vertex);
    free(tree->label);
}
