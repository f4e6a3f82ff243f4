/* Any MPI will do, since it sees host memory alone. */
#include <limits.h>
#include <mpi.h>

#include "../transformer/complain.h"
#include "sum.h"

static XMem *host;

bool sum_begin(const Team *team) {
    host = team->device == XM_CPU ? xm_pool(XM_CPU) : xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    return made(host);
}

void sum_end(void) {
    if (host != xm_pool(XM_CPU))
        xm_pool_free(host);
}

/* Without a GPU, the flushes have nothing to do. */
bool sum_over_ranks(XTensor *block) {
    if (xm_element_count(block) > INT_MAX)
        return complain("MPI cannot sum more than %d numbers at once", INT_MAX);
    XMem *home = xm_pool_of(block);
    float *values = xm_flush(&block, 1, host) == XM_OK ? xm_lock(block, XM_READ_WRITE) : NULL;
    if (!made(values))
        return false;
    MPI_Allreduce(MPI_IN_PLACE, values, (int)xm_element_count(block), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return ok(xm_unlock(block)) && ok(xm_flush(&block, 1, home));
}
