/* Clocks, and medians of repeated runs. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include <stddef.h>

double now(void);         /* seconds on the wall */
double cpu_seconds(void); /* used so far by all threads of the process */

/* Prepares one run, makes it, and returns the seconds that the run alone took. */
typedef double Sample(void *context);

/* The median of at least three samples, and of as many more as fit into `budget` seconds. The first sample
 * meets cold pools and pages: it is not charged to the budget, and the median is not moved by it. */
double median_seconds(Sample *sample, void *context, double budget);

/* The same with another least number of samples, for runs whose preparation would use up the budget. */
double median_of_at_least(size_t fewest, Sample *sample, void *context, double budget);

/* It sorts them. */
double median_of(double *seconds, size_t count);

#endif
