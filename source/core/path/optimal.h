/* The cheapest arrangement of a small window, by dynamic programming over the subsets of its leaves. */
#ifndef XMEM_CORE_PATH_OPTIMAL_H
#define XMEM_CORE_PATH_OPTIMAL_H

#include "core/path/window.h"

enum { OPTIMAL_MOST_LEAVES = 14 };

/* Only the vertices' factors are valid afterwards, which is enough to close the window. False without memory.
 */
bool arrange_optimally(Window *window, double traffic_weight);

/* About what that takes. */
double optimal_work(int32_t leaves);

#endif
