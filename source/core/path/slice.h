/* Choosing the labels to slice, for a tree whose steps stay as they are. */
#ifndef XMEM_CORE_PATH_SLICE_H
#define XMEM_CORE_PATH_SLICE_H

#include "core/path/numbers.h"
#include "core/path/tree.h"

typedef struct {
    Tree *tree;
    double traffic_weight;
    Random *random;
    struct Prospect *prospects; /* of each label */
    double *shared_above;       /* each node: the cost of the shared steps that depend on it */
    double passes;              /* over the tree so far */
} Slicer;

/* False without memory. */
bool slicer_begin(Slicer *slicer, Tree *tree, Random *random, Arrays *arrays);

/* Each of these takes a measured tree and leaves one. */

/* Slices one more label: the one that frees the most for what it costs, give or take `noise` doublings.
 * False if none can help. */
bool slice_one_more(Slicer *slicer, double noise);

/* Slices labels until the tree fits or none can help, and then gives up those that it can do without. */
void slice_to_fit(Slicer *slicer, double noise);

/* Gives up some labels at random and fits the tree again. It keeps the outcome only if that is better. */
void slice_differently(Slicer *slicer);

static inline double weighted_cost(const Figures *figures, double traffic_weight) {
    return figures->multiply_adds + traffic_weight * figures->traffic;
}

/* What fits is better than what does not, and of those the nearer is better. */
static inline bool is_better(const Figures *a, const Figures *b, const Graph *graph, double traffic_weight) {
    if (a->peak > graph->budget || b->peak > graph->budget)
        return a->peak < b->peak;
    return weighted_cost(a, traffic_weight) < weighted_cost(b, traffic_weight);
}

#endif
