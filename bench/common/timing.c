#include "timing.h"

#include <stdlib.h>
#include <time.h>

enum { FEWEST_SAMPLES = 3, MOST_SAMPLES = 501 };

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

double now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double cpu_seconds(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

static int compare_seconds(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double median_of(double *seconds, size_t count) {
    qsort(seconds, count, sizeof *seconds, compare_seconds);
    return seconds[(count - 1) / 2];
}

double median_of_at_least(size_t fewest, Sample *sample, void *context, double budget) {
    double seconds[MOST_SAMPLES];
    size_t count = 0;
    seconds[count++] = sample(context);
    double deadline = now() + budget;
    while (count < MOST_SAMPLES && (count < fewest || now() < deadline))
        seconds[count++] = sample(context);
    return median_of(seconds, count);
}

double median_seconds(Sample *sample, void *context, double budget) {
    return median_of_at_least(FEWEST_SAMPLES, sample, context, budget);
}
