/* How much more than the live bytes a pool holds for a trace, and how tight a limit it can meet. */
#ifndef BENCH_MEMORY_FOOTPRINT_H
#define BENCH_MEMORY_FOOTPRINT_H

#include "common/table.h"
#include "workload.h"

/* Explains the columns and prints their titles. */
Table footprint_begin(void);

/* Measures xmem, and prints its row. Returns the seconds of the first play, in which the pool grows. */
double footprint_print(Table *table, const Workload *workload, int dev_id);

/* A peer's figures, as text; "-" for what was not measured. */
typedef struct {
    const char *allocator, *held, *repeat_calls, *milliseconds, *tight_milliseconds;
} PeerFootprint;

void footprint_print_peer(Table *table, const Workload *workload, const PeerFootprint *peer);

#endif
