/* A pool's reserved bytes, against what the system says that the process holds. */
#ifndef BENCH_MEMORY_ACCOUNTING_H
#define BENCH_MEMORY_ACCOUNTING_H

#include "workload.h"

typedef struct {
    const char *name;
    size_t (*used_bytes)(void);
} Gauge;

/* Prints the table. On the host every page of every block is written, since only that makes it resident. */
void accounting_print(const Workloads *workloads, int dev_id, const Gauge *gauge);

#endif
