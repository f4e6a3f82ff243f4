/* NCCL sums the block where it lies, on xmem's stream, and the host waits for nothing.
 *
 * A launcher such as `torchrun --no-python` gives each process RANK, WORLD_SIZE and LOCAL_RANK. The ranks
 * meet at NCCL_COMM_ID, which is HOST:PORT on the machine of rank 0. A process without these is alone. */
#include <cuda_runtime_api.h>
#include <nccl.h>
#include <stdlib.h>

#include "../../gpt2/complain.h"
#include "../team.h"

static ncclComm_t ranks;

static bool nccl_ok(ncclResult_t result) {
    return result == ncclSuccess || complain("NCCL: %s", ncclGetErrorString(result));
}

static bool read_variable(const char *name, int *value) {
    const char *text = getenv(name);
    if (!text)
        return true;
    char *rest = NULL;
    long number = strtol(text, &rest, 10);
    *value = (int)number;
    return (rest != text && !*rest && number >= 0 && number == *value) ||
           complain("%s is \"%s\", and not a whole number from 0 up", name, text);
}

bool team_join(Team *team) {
    int gpu = 0;
    *team = (Team){.rank = 0, .size = 1};
    if (!read_variable("RANK", &team->rank) || !read_variable("WORLD_SIZE", &team->size) ||
        !read_variable("LOCAL_RANK", &gpu))
        return false;
    if (team->size > 1 && !getenv("NCCL_COMM_ID"))
        return complain("several ranks need NCCL_COMM_ID=HOST:PORT, on the machine of rank 0");
    team->pool = xm_pool(gpu);
    ncclUniqueId id;
    return made(team->pool) && (cudaSetDevice(gpu) == cudaSuccess || complain("cannot use GPU %d", gpu)) &&
           nccl_ok(ncclGetUniqueId(&id)) && nccl_ok(ncclCommInitRank(&ranks, team->size, id, team->rank));
}

bool team_sum(const Team *team, XTensor *block) {
    cudaStream_t stream = xm_stream_handle(xm_stream_current(xm_pool_dev_id(team->pool)));
    float *values = xm_lock(block, XM_READ_WRITE);
    if (!made(values))
        return false;
    ncclResult_t result =
        ncclAllReduce(values, values, (size_t)xm_element_count(block), ncclFloat, ncclSum, ranks, stream);
    return ok(xm_unlock(block)) && nccl_ok(result);
}

/* It is the launcher that ends the others. */
void team_leave(bool succeeded) {
    if (ranks)
        (succeeded ? ncclCommDestroy : ncclCommAbort)(ranks);
}
