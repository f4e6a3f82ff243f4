/* CUDA's devices, and what every CUDA call in the library needs. */
#ifndef XMEM_DEVICE_CUDA_CUDA_DEVICE_H
#define XMEM_DEVICE_CUDA_CUDA_DEVICE_H

#include <cuda_runtime_api.h>

#include "device/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "device/identity.h"

/* As cuda_find_devices, but it leaves their back end unset. */
int cuda_describe_devices(Device *devices, int most);

typedef struct {
    bool context_pushed;
    int capture_mode;
} CudaCaller;

/* CUDA calls go between these two, which leave the thread's own current device as it was, and keep the calls
 * from spoiling a capture on some other stream. */
XStatus cuda_enter(const Device *device, CudaCaller *caller);
void cuda_leave(CudaCaller caller);

/* Notes the cause of an error, and clears it so that no later check reports it again. */
XStatus cuda_check(cudaError_t error, const char *what);

/* For ON_DEVICE alone. */
XStatus cuda_begin_call(const Device *device);
XStatus cuda_end_call(cudaError_t error, const char *what);

/* Makes one call of the runtime on the device, and gives its status. */
#define ON_DEVICE(device, function, ...)                                                \
    (cuda_begin_call(device) == XM_OK ? cuda_end_call(function(__VA_ARGS__), #function) \
                                      : noted_cause()->status)

/* Launches a kernel as cudaLaunchKernel does, but spares its search: `found` keeps what the driver knows the
 * kernel by on each GPU, and starts zeroed. The queue's device is the current one. */
typedef struct {
    void *on[MAX_GPUS];
} FoundKernel;
XStatus cuda_launch_found(Queue queue, const void *kernel, FoundKernel *found, unsigned blocks,
                          unsigned threads, void **arguments);

/* A device that is in use already, or else the given one: for calls that need any context, not a new one. */
const Device *cuda_device_in_use(const Device *device);

int cuda_multiprocessors(const Device *device);

#ifdef __cplusplus
}
#endif

#endif
