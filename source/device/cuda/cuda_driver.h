/* The driver's functions, looked up through the runtime so that nothing links libcuda. */
#ifndef XMEM_DEVICE_CUDA_CUDA_DRIVER_H
#define XMEM_DEVICE_CUDA_CUDA_DRIVER_H

#include <cuda.h>

#include "base/error.h"
#include "device/backend.h"

#define DRIVER_FUNCTIONS(X)              \
    X(cuGetErrorString)                  \
    X(cuDeviceTotalMem)                  \
    X(cuDeviceGetAttribute)              \
    X(cuDevicePrimaryCtxRetain)          \
    X(cuLaunchKernel)                    \
    X(cuLaunchKernelEx)                  \
    X(cuModuleLoadData)                  \
    X(cuModuleGetFunction)               \
    X(cuModuleUnload)                    \
    X(cuStreamIsCapturing)               \
    X(cuCtxGetCurrent)                   \
    X(cuCtxPushCurrent)                  \
    X(cuCtxPopCurrent)                   \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuMemGetAllocationGranularity)     \
    X(cuMemAddressReserve)               \
    X(cuMemAddressFree)                  \
    X(cuMemCreate)                       \
    X(cuMemRelease)                      \
    X(cuMemMap)                          \
    X(cuMemUnmap)                        \
    X(cuMemSetAccess)

typedef struct {
#define DECLARE(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
} Driver;

/* Filled by driver_find, which is false if the driver lacks a function. */
extern Driver driver;
bool driver_find(void);

XStatus driver_check(CUresult result, const char *what);
int driver_attribute(const Device *device, CUdevice_attribute which);

/* Describes the device's own memory to the driver. */
CUmemAllocationProp driver_memory(const Device *device);

#endif
