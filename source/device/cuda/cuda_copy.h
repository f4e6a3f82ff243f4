/* The back end's kernels. Their contracts are in device/backend.h. */
#ifndef XMEM_DEVICE_CUDA_CUDA_COPY_H
#define XMEM_DEVICE_CUDA_CUDA_COPY_H

#include "device/cuda/cuda_device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each needs the device to be current, and returns the error of its launch. */
cudaError_t launch_gather(Queue queue, const Piece *pieces, size_t count, bool over_bus, size_t *launches);
cudaError_t launch_strided_copy(Queue queue, const StridedCopy *copy);
bool launch_tiled_copy(Queue queue, const StridedCopy *copy,
                       cudaError_t *error); /* false if it has no tiling */
cudaError_t launch_slide(Queue queue, Piece piece);
cudaError_t launch_scatter(Queue queue, const Scatter *scatter);

#ifdef __cplusplus
}
#endif

#endif
