/* The driver's functions, looked up through the runtime so that nothing links libcuda. */
#ifndef XMEM_DEVICE_CUDA_CUDA_DRIVER_H
#define XMEM_DEVICE_CUDA_CUDA_DRIVER_H

#include <cuda.h>

#include "base/error.h"
#include "device/cuda/cuda_device.h"

#define DRIVER_FUNCTIONS(X)              \
    X(cuGetErrorString)                  \
    X(cuDeviceTotalMem)                  \
    X(cuDeviceGetAttribute)              \
    X(cuDevicePrimaryCtxRetain)          \
    X(cuLaunchKernel)                    \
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

/* Filled once a device has been found. */
extern Driver driver;

XStatus driver_check(CUresult result, const char *what);
int driver_attribute(const Device *device, CUdevice_attribute which);

/* Describes the device's own memory to the driver. */
CUmemAllocationProp driver_memory(const Device *device);

/* For ON_DEVICE alone. */
XStatus cuda_begin_call(const Device *device);
XStatus cuda_end_call(cudaError_t error, const char *what);

/* Makes one call of the runtime on the device, and gives its status. */
#define ON_DEVICE(device, function, ...)                                                \
    (cuda_begin_call(device) == XM_OK ? cuda_end_call(function(__VA_ARGS__), #function) \
                                      : noted_cause()->status)

#endif
