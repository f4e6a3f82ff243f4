/* Simulated annealing of a window, by rotations: (a b) c becomes (a c) b. */
#ifndef XMEM_CORE_PATH_ANNEAL_H
#define XMEM_CORE_PATH_ANNEAL_H

#include "core/path/numbers.h"
#include "core/path/window.h"

enum { TOLERANCES = 128 };

typedef struct {
    /* A rotation may raise the cost of its own two steps by one of these factors, drawn at random. By that
     * measure the cheap parts of a tree keep their order as well as the dear ones. */
    double tolerances[TOLERANCES];
    double traffic_weight;
} Climate;

/* The temperature is in doublings of the cost. */
void climate_set_temperature(Climate *climate, double temperature);

/* A sweep tries one rotation at each step. Gives the work. */
double anneal(Window *window, const Climate *climate, int32_t sweeps, Random *random);

#endif
