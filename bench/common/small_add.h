/* A small addition with a new result, released. */
#ifndef BENCH_SMALL_ADD_H
#define BENCH_SMALL_ADD_H

enum { SMALL_ADD_ELEMENTS = 64, SMALL_ADD_CALLS = 2000 };

/* The seconds of one among SMALL_ADD_CALLS in a row, with the wait for the last. The context is the pool. */
double time_small_add(void *pool);

#endif
