/* The processes that train one model together. mpi.c and cuda/nccl.c each implement this. Their calls
 * complain and return false after a failure. */
#ifndef PARALLEL_TEAM_H
#define PARALLEL_TEAM_H

#include <stdbool.h>

#include <xmem.h>

typedef struct {
    int rank, size;
    XMem *pool; /* where this rank computes */
} Team;

bool team_join(Team *team);

/* Replaces a row-major tensor of f32 with the sum of all ranks' ones. */
bool team_sum(const Team *team, XTensor *block);

/* After a failure it ends the other ranks too, which would wait for this one. */
void team_leave(bool succeeded);

#endif
