/* The cheapest arrangement of a few tensors, by dynamic programming over their subsets. */
#ifndef XMEM_CORE_PATH_OPTIMAL_H
#define XMEM_CORE_PATH_OPTIMAL_H

#include "core/path/tree.h"

enum { OPTIMAL_MOST_LEAVES = 14 };

/* Covers a measured tree with windows of up to so many leaves, arranges each, and leaves it measured. If one
 * takes in all but the first `given` steps, the whole is optimal. False without memory. */
bool arrange_optimally(Tree *tree, int32_t given, int32_t leaves, double traffic_weight);

/* About the work of one such window. */
double optimal_work(int32_t leaves);

#endif
