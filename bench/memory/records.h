/* The host memory that a pool's records take, as malloc counts it. */
#ifndef BENCH_MEMORY_RECORDS_H
#define BENCH_MEMORY_RECORDS_H

#include "workload.h"

void records_print(const Workloads *workloads);

#endif
