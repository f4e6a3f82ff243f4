/* Summing a block over MPI's ranks. mpi.c and cuda/nccl.c each implement this. The calls complain and return
 * false after a failure. */
#ifndef PARALLEL_SUM_H
#define PARALLEL_SUM_H

#include <stdbool.h>

#include <xmem.h>

typedef struct {
    int rank, size;
    int device; /* where this rank computes */
} Team;

bool sum_begin(const Team *team);
void sum_end(void);

/* Replaces a row-major tensor of f32 with the sum of all ranks' ones. */
bool sum_over_ranks(XTensor *block);

#endif
