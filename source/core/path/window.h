/* A connected part of a tree, with few enough labels to hold each node's as a set of bits. Its steps can be
 * rearranged at will, and the rest of the tree is none the wiser. */
#ifndef XMEM_CORE_PATH_WINDOW_H
#define XMEM_CORE_PATH_WINDOW_H

#include "core/path/tree.h"

enum { WINDOW_MOST_WORDS = 32, WINDOW_MOST_STEPS = 1023 };

typedef struct {
    int32_t number; /* in the tree */
    int32_t parent;
    int32_t factors[2]; /* or LEAF */
    double size, multiply_adds;
} Vertex;

enum { LEAF = -1 };

typedef struct {
    Tree *tree;
    int32_t vertex_count, step_count; /* the first vertex is the top */
    Vertex *vertices;
    int32_t *steps;  /* the vertices that are no leaves, from the top on */
    int32_t words;   /* in a set */
    uint64_t *sets;  /* of each vertex, without sliced labels */
    int32_t *bits;   /* of the tree's labels */
    double *lengths; /* of each bit */
    bool has_equal_lengths;
    double *powers;           /* of that length */
    int32_t *tops, top_count; /* of the windows that are still to come */
} Window;

/* False without memory. */
bool window_begin(Window *window, Tree *tree, Arrays *arrays);

typedef struct {
    int32_t first;      /* no node below this one is opened */
    int32_t most_steps; /* at most WINDOW_MOST_STEPS */
    int32_t words;      /* are enough, unless the nodes are so wide that few would fit */
} Extent;

/* Windows cover a measured tree from the root down, each taking steps level by level. window_next puts the
 * steps of one back and opens the next, or gives false. The tree then needs sorting and labelling. */
void window_rewind(Window *window);
bool window_next(Window *window, Extent extent);

static inline uint64_t *set_of(const Window *window, int32_t vertex) {
    return window->sets + (size_t)vertex * (size_t)window->words;
}

/* The product of the lengths of the labels in one word of a set. */
static inline double word_size(const Window *window, int32_t word, uint64_t bits) {
    const double *lengths = window->lengths + 64 * (size_t)word;
    double size = 1;
    for (; bits != 0; bits &= bits - 1)
        size *= lengths[__builtin_ctzll(bits)];
    return size;
}

#endif
