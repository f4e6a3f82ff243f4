/* Synthetic passes of a loop, as the spill schedule takes them. */
#ifndef BENCH_PASS_H
#define BENCH_PASS_H

#include "schedule/schedule.h"

typedef struct {
    Visit *visits;
    size_t count;
    size_t moments;
} Pass;

/* Each layer reads its weights and the last layer's result. */
Pass pass_of_inference(size_t layers);

/* Forward, keeping each result for the way back; backward; and a step of an optimizer with two moments. */
Pass pass_of_training(size_t layers);

/* Operations that read two tensors and write a third, a few of them often and most of them seldom. */
Pass pass_at_random(size_t tensors);

void pass_free(Pass *pass);

/* The moment of the visit that follows one, counted on into the next pass; or else the first without it. */
size_t pass_next_moment(const Pass *pass, size_t visit);

/* The bytes in the pool at each moment, for free(). Without a schedule nothing leaves. */
int64_t *pass_load(const Pass *pass, const Schedule *schedule);

size_t pass_peak(const Pass *pass, const Schedule *schedule);

#endif
