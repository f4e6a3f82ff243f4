/* Other allocators' rows in the table of footprints. */
#ifndef BENCH_CUDA_MEMORY_PEERS_H
#define BENCH_CUDA_MEMORY_PEERS_H

#include "memory/footprint.h"

/* The peer whose first play of a trace was the quickest so far. It begins zeroed. */
typedef struct {
    char allocator[64];
    double seconds;
} Fastest;

/* Plays the trace on a new CUDA memory pool that keeps what it has taken. */
void print_malloc_async(Table *table, const Workload *workload, Fastest *fastest);

/* Prints what bench/torch_memory.py has written to `path` about the workload, if anything. */
void print_torch(Table *table, const Workload *workload, const char *path, Fastest *fastest);

#endif
