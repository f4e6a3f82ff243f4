/* The host's processor: its name, and loops on all of its cores. */
#ifndef BENCH_HOST_H
#define BENCH_HOST_H

#include <stddef.h>

/* The cores that this process may use. */
size_t host_cores(void);

/* The model and the number of cores, as words. */
const char *host_description(void);

typedef void LoopBody(void *context, size_t begin, size_t end);

/* Calls `body` over [0, count) in parts of `grain`, and returns the seconds from when all threads stood ready
 * until the last part was done. The threads end with the call, so none spins beside what is timed next. */
double host_parallel_for(size_t count, size_t grain, LoopBody *body, void *context);

#endif
