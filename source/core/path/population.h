/* The best orders so far, and generations of trials that improve on them. Some trials start afresh and the
 * others from those orders. Nothing depends on which thread runs a trial, or when. */
#ifndef XMEM_CORE_PATH_POPULATION_H
#define XMEM_CORE_PATH_POPULATION_H

#include "core/path/trial.h"

enum { POPULATION_ELITE = 8, POPULATION_MOST_TRIALS = 16 };

typedef struct {
    Terms terms;
    Random random;
    Order elite[POPULATION_ELITE]; /* the best first */
    int32_t elite_count;
    Trial trials[POPULATION_MOST_TRIALS];
    uint32_t fresh_starts;
    double work;        /* so far */
    double best_greedy; /* the fewest multiply-adds of a greedy start */
} Population;

/* It begins with one greedy order. False without memory. */
bool population_begin(Population *population, Terms terms, const Order *greedy, uint64_t seed,
                      Arrays *arrays);

/* After the terms or the elite's figures have changed. */
void population_sort(Population *population);

/* Runs so many trials under the terms. False without memory. */
bool population_breed(Population *population, int32_t trial_count);

#endif
