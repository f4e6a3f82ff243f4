/* Paths that come of cutting a network in two, again and again. */
#ifndef XMEM_CORE_PATH_DISSECT_H
#define XMEM_CORE_PATH_DISSECT_H

#include "core/path/numbers.h"
#include "core/path/tree.h"

/* The halves of a part are contracted apart, and then with each other. After `depth` cuts a part is swept
 * instead: one result takes its tensors in one by one, toward the cuts. Lattices and circuits are at their
 * best after one or two. */
typedef struct {
    int32_t depth;
    double least_share; /* of a part's tensors, on each side of its cut */
} Dissection;

/* Keeps the first `settled` steps of a labelled tree, and replaces the others. Adds to `work`. False without
 * memory. */
bool dissect(Tree *tree, int32_t settled, Dissection dissection, Random *random, double *work);

#endif
