#include "gpu.h"

#include "common/fail.h"
#include "common/host.h"

void gpu_succeed(cudaError_t error, const char *call) {
    if (error != cudaSuccess)
        fail("%s: %s", call, cudaGetErrorString(error));
}

bool gpu_begin_section(const char *title) {
    printf("## %s\n\n", title);
    if (xm_gpu_count() == 0) {
        puts("Skipped: there is no GPU.\n");
        return false;
    }
    struct cudaDeviceProp properties;
    CUDA(cudaSetDevice(GPU_ID));
    CUDA(cudaGetDeviceProperties(&properties, GPU_ID));
    printf("%s, CUDA %d.%d; %s.\n", properties.name, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
           host_description());
    return true;
}

void gpu_wait(void) {
    CUDA(cudaDeviceSynchronize());
}
