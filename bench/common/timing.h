/* Clocks, and medians of repeated runs. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

double now(void);         /* seconds on the wall */
double cpu_seconds(void); /* used so far by all threads of the process */

/* Prepares one run, makes it, and returns the seconds that the run alone took. */
typedef double Sample(void *context);

/* The median of at least three samples, and of as many more as fit into `budget` seconds. The first sample
 * meets cold pools and pages: it is not charged to the budget, and the median is not moved by it. */
double median_seconds(Sample *sample, void *context, double budget);

#endif
