/* A network along a path, as one slice sees it: which labels each tensor has, and what the steps cost. */
#ifndef XMEM_CORE_NETWORK_TREE_H
#define XMEM_CORE_NETWORK_TREE_H

#include "core/network/network.h"
#include "core/network/tables.h"
#include "xmem/network.h"

/* Of a step's result. So it has at most XM_MAX_RANK labels, and its offsets have 32 bits. */
#define MOST_ELEMENTS 0x1p32

enum { NO_TENSOR = -1 };

/* An operand or a step's result, with the labels that are longer than 1 in a slice and not yet summed. */
typedef struct {
    int rank;
    int32_t label[XM_MAX_RANK];
    double elements;
    double multiply_adds;    /* of the step that makes it */
    int32_t parent, sibling; /* the result of the step that takes it, and that step's other factor */
    bool varies;             /* from slice to slice */
} Vertex;

/* Where a label's parts are uneven, the first few are longer by 1. A variant of the network has a bit for
 * each such label in turn, which is set for the shorter parts. A tree is for one variant. */
enum { MOST_UNEVEN = 4, MOST_VARIANTS = 1 << MOST_UNEVEN };

typedef struct {
    int64_t parts, place;   /* in a slice's number */
    int64_t longer;         /* of the parts; 0 if they are even */
    int64_t length, offset; /* part i of this variant begins at i * length + offset */
    int32_t end; /* the step's result that no longer has it; the output's labels end last, in order */
} TreeLabel;

static inline int64_t label_part(const TreeLabel *label, int64_t slice) {
    return slice / label->place % label->parts;
}

typedef struct {
    const Network *network;
    const XEinsumStep *steps;
    size_t count; /* of vertices, of which the last is the root */
    Vertex *vertex;
    TreeLabel *label;
    int64_t slices, summed_slices; /* so many neighbours add up to one part of the result */
    int64_t slices_of_variant;
    double shared_multiply_adds, multiply_adds_in_a_slice;
    double largest; /* above MOST_ELEMENTS, the tree is unfinished */
} Tree;

/* The steps are a whole path, and each label has from 1 part to one for each index. Variant 0 has the largest
 * tensors. tree_free follows, even a failure. */
XStatus tree_build(Tree *tree, const Network *network, const XEinsumStep *steps, const int64_t *parts,
                   unsigned variant);
void tree_free(Tree *tree);

static inline bool tree_is_leaf(const Tree *tree, int32_t tensor) {
    return (size_t)tensor < tree->network->operand_count;
}

static inline int32_t tree_root(const Tree *tree) {
    return (int32_t)tree->count - 1;
}

/* The step that makes a tensor. */
static inline XEinsumStep tree_step(const Tree *tree, int32_t tensor) {
    return tree->steps[(size_t)tensor - tree->network->operand_count];
}

/* Of that step's two; of equals, the left. */
static inline int32_t tree_larger_factor(const Tree *tree, int32_t tensor) {
    XEinsumStep step = tree_step(tree, tensor);
    return tree->vertex[step.left].elements >= tree->vertex[step.right].elements ? step.left : step.right;
}

static inline bool vertex_has(const Vertex *vertex, int32_t label) {
    for (int i = 0; i < vertex->rank; i++)
        if (vertex->label[i] == label)
            return true;
    return false;
}

#endif
