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
    double work;                /* so far */
} Slicer;

/* False without memory. */
bool slicer_begin(Slicer *slicer, Tree *tree, double traffic_weight, Random *random, Arrays *arrays);

/* Each of these takes a measured tree and leaves one. */

/* Slices labels until the tree fits or none can help. Each is the one that frees the most for what it costs,
 * give or take `noise` doublings. */
void slice_enough(Slicer *slicer, double noise);

/* If the tree fits, gives up the labels that it can do without. */
void slice_no_more_than_needed(Slicer *slicer);

/* Trades some of the sliced labels, of which there must be one, for others. It keeps that unless it is worse.
 */
void slice_differently(Slicer *slicer);

#endif
