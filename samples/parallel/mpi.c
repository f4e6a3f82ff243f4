/* Any MPI will do, since it sees host memory alone. By default it ends all ranks if one of its calls fails.
 */
#include <limits.h>
#include <mpi.h>
#include <stdlib.h>

#include "../gpt2/complain.h"
#include "team.h"

static XMem *host;

/* The ranks on one machine take its GPUs in turn. */
static int choose_device(void) {
    MPI_Comm machine = MPI_COMM_NULL;
    int place = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place);
    MPI_Comm_free(&machine);
    return xm_gpu_count() > 0 ? place % xm_gpu_count() : XM_CPU;
}

bool team_join(Team *team) {
    int threading = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading); /* xmem's workers never call MPI */
    MPI_Comm_rank(MPI_COMM_WORLD, &team->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team->size);
    host = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    int device = choose_device();
    team->pool = device == XM_CPU ? host : xm_pool(device);
    return made(host) && made(team->pool);
}

bool team_sum(const Team *team, XTensor *block) {
    if (xm_element_count(block) > INT_MAX)
        return complain("MPI cannot sum more than %d numbers at once", INT_MAX);
    float *values = xm_flush(&block, 1, host) == XM_OK ? xm_lock(block, XM_READ_WRITE) : NULL;
    if (!made(values))
        return false;
    MPI_Allreduce(MPI_IN_PLACE, values, (int)xm_element_count(block), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return ok(xm_unlock(block)) && ok(xm_flush(&block, 1, team->pool));
}

void team_leave(bool succeeded) {
    if (!succeeded)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    xm_pool_free(host);
    MPI_Finalize();
}
