#include <atomic>

#include "device/cuda/cuda_launch.cuh"

static __global__ void probe() {
    await_earlier_kernels();
}

/* Code that was compiled for an older generation cannot wait, whatever GPU runs it. */
static bool kernels_can_wait(const Device *device) {
    static std::atomic<int> generations[MAX_GPUS];
    std::atomic<int> &generation = generations[device->id];
    cudaFuncAttributes attributes;
    if (generation == 0 && cudaFuncGetAttributes(&attributes, probe) == cudaSuccess)
        generation = attributes.ptxVersion;
    return generation >= 90;
}

cudaError_t launch_early(Queue queue, const void *kernel, Grid grid, void **arguments) {
    if (grid.columns > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    cudaLaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (kernels_can_wait(queue.device)) {
        attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster > 1) {
        attributes[count].id = cudaLaunchAttributeClusterDimension;
        attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    }
    cudaLaunchConfig_t config = {dim3(static_cast<unsigned>(grid.columns), static_cast<unsigned>(grid.rows)),
                                 grid.threads,
                                 grid.shared_bytes,
                                 static_cast<cudaStream_t>(queue.handle),
                                 attributes,
                                 count};
    return cudaLaunchKernelExC(&config, kernel, arguments);
}
