/* The CUDA kernels' launchers. Each queues its work on the stream, whose device is the current one. */
#ifndef XMEM_CORE_CUDA_KERNELS_H
#define XMEM_CORE_CUDA_KERNELS_H

#include <cuda_runtime_api.h>

#include "core/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "device/cuda/cuda_device.h"

#define DECLARE_KERNEL(ID, name) XStatus cuda_##name(Queue queue, const KernelCall *call);
KERNELS(DECLARE_KERNEL)
#undef DECLARE_KERNEL

#ifdef __cplusplus
}
#endif

#endif
