/* Any MPI will do, since it sees host memory alone. */
#include <mpi.h>

#include "team.h"

/* MPI counts in ints. */
enum { MOST_AT_ONCE = 1 << 27 };

static int piece_of(size_t left) {
    return left < MOST_AT_ONCE ? (int)left : MOST_AT_ONCE;
}

Team team_begin(int *count, char ***arguments) {
    Team team;
    int threads = 0;
    MPI_Comm machine;
    MPI_Init_thread(count, arguments, MPI_THREAD_FUNNELED, &threads);
    MPI_Comm_rank(MPI_COMM_WORLD, &team.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team.size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, team.rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &team.local_rank);
    MPI_Comm_size(machine, &team.local_size);
    MPI_Comm_free(&machine);
    return team;
}

int team_end(bool succeeded) {
    return succeeded ? MPI_Finalize() : MPI_Abort(MPI_COMM_WORLD, 1);
}

void team_share(void *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += MOST_AT_ONCE)
        MPI_Bcast((char *)data + done, piece_of(bytes - done), MPI_BYTE, 0, MPI_COMM_WORLD);
}

double team_largest(double number) {
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return number;
}

void team_sum(double *numbers, size_t count) {
    for (size_t done = 0; done < count; done += MOST_AT_ONCE)
        MPI_Allreduce(MPI_IN_PLACE, numbers + done, piece_of(count - done), MPI_DOUBLE, MPI_SUM,
                      MPI_COMM_WORLD);
}
