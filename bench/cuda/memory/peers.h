/* Other allocators' rows in the table of footprints. */
#ifndef BENCH_CUDA_MEMORY_PEERS_H
#define BENCH_CUDA_MEMORY_PEERS_H

#include "memory/footprint.h"

/* Plays the trace on a new CUDA memory pool that keeps what it has taken. */
void print_malloc_async(Table *table, const Workload *workload);

/* Prints what bench/torch_memory.py has written to `path` about the workload, if anything. */
void print_torch(Table *table, const Workload *workload, const char *path);

#endif
