/* Paths that always take the step that looks best. */
#ifndef XMEM_CORE_PATH_GREEDY_H
#define XMEM_CORE_PATH_GREEDY_H

#include "core/path/graph.h"
#include "core/path/numbers.h"

/* A step looks better the less its result has, less `shrinking` times its factors. Noise scales that by up to
 * 2 to the power of `noise`, either way. */
typedef struct {
    double shrinking, noise;
} Greed;

/* Finds the steps that follow the first `given`, and adds to `work`. False without memory. */
bool greedy_steps(const Graph *graph, Greed greed, Random *random, XEinsumStep *steps, int32_t given,
                  double *work);

#endif
