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

typedef struct {
    int32_t simple_steps; /* so many come first, make nothing larger, and are the same whatever the greed */
    double work;          /* the legs that were looked at */
} GreedyReport;

/* False without memory. */
bool greedy_steps(const Graph *graph, Greed greed, Random *random, PathStep *steps, GreedyReport *report);

#endif
