/* The processes that divide the slices among them: those of MPI in mpi.c, and one in alone.c. All of them
 * make the same calls. */
#ifndef CONTRACT_TEAM_H
#define CONTRACT_TEAM_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int rank, size;
    int local_rank, local_size; /* among those on this machine */
} Team;

Team team_begin(int *count, char ***arguments);

/* Returns the status to exit with. A process that has failed ends the others. */
int team_end(bool succeeded);

/* Gives the others the bytes of rank 0. */
void team_share(void *data, size_t bytes);

/* Of each one's number. */
double team_largest(double number);

/* Replaces each one's numbers with the sums of all. */
void team_sum(double *numbers, size_t count);

#endif
