/* One thread's attempt at a better order: from a fresh start or an earlier outcome, it anneals the tree and
 * changes the slicing by turns. */
#ifndef XMEM_CORE_PATH_TRIAL_H
#define XMEM_CORE_PATH_TRIAL_H

#include "core/path/tree.h"

/* What the trials of one generation have in common. */
typedef struct {
    const Graph *graph;
    const XEinsumStep *first_steps; /* of any order */
    int32_t given;                  /* so many of them never change */
    size_t most_legs;               /* a tree with more is abandoned */
    double traffic_weight;
    double work; /* for each, after its start */
} Terms;

typedef struct {
    const Terms *terms;
    const Order *parent; /* or NULL */
    uint64_t seed;
    uint32_t number; /* without a parent, it picks the kind of start */

    Order best;          /* the caller gives room for its steps; infinitely crowded if there is none */
    double greedy_start; /* the multiply-adds that it began with if it began greedily, or infinity */
    double work;
    bool lacks_memory;
} Trial;

void trial_carry_out(Trial *trial);

#endif
