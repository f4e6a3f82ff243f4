/* Launching kernels that call await_earlier_kernels. */
#ifndef XMEM_DEVICE_CUDA_CUDA_LAUNCH_CUH
#define XMEM_DEVICE_CUDA_CUDA_LAUNCH_CUH

#include "device/cuda/cuda_device.h"
#include "device/cuda/cuda_early.cuh"

constexpr int BLOCK = 256; /* threads, unless a kernel has a reason for another number */

/* A launch of any shape. Blocks form clusters along x. */
struct Grid {
    int64_t columns, rows;
    dim3 threads = BLOCK;
    size_t shared_bytes = 0;
    int cluster = 1;
};

/* The queue's device is the current one. */
cudaError_t launch_early(Queue queue, const void *kernel, Grid grid, void **arguments);

#endif
