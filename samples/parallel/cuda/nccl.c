/* NCCL sums the block where it lies, on xmem's stream, and the host waits for nothing. MPI only introduces
 * the ranks, each of which needs a GPU of its own. */
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

#include "../../transformer/complain.h"
#include "../sum.h"

static ncclComm_t ranks;

static bool nccl_ok(ncclResult_t result) {
    return result == ncclSuccess || complain("NCCL: %s", ncclGetErrorString(result));
}

bool sum_begin(const Team *team) {
    if (team->device == XM_CPU || cudaSetDevice(team->device) != cudaSuccess)
        return complain("NCCL needs a GPU");
    ncclUniqueId id;
    if (team->rank == 0 && !nccl_ok(ncclGetUniqueId(&id)))
        return false;
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    return nccl_ok(ncclCommInitRank(&ranks, team->size, id, team->rank));
}

void sum_end(void) {
    ncclCommDestroy(ranks);
}

bool sum_over_ranks(XTensor *block) {
    float *values = xm_lock(block, XM_READ_WRITE);
    if (!made(values))
        return false;
    cudaStream_t stream = xm_stream_handle(xm_stream_current(xm_dev_id(block)));
    ncclResult_t result =
        ncclAllReduce(values, values, (size_t)xm_element_count(block), ncclFloat, ncclSum, ranks, stream);
    return ok(xm_unlock(block)) && nccl_ok(result);
}
