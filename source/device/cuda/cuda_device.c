#include "device/cuda/cuda_device.h"

#include <stdatomic.h>

#include "base/size.h"
#include "device/cuda/cuda_driver.h"

static struct {
    const Device *device;
    _Atomic CUcontext context; /* the primary one, which the runtime and other libraries share */
    int multiprocessors;
} known[MAX_GPUS];

int cuda_describe_devices(Device *devices, int most) {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || !driver_find()) {
        (void)cudaGetLastError();
        return 0;
    }
    count = count < most ? count : most;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        Device *device = &devices[ordinal];
        *device = (Device){.id = ordinal, .ordinal = ordinal, .page = 2 * MIB};
        CUmemAllocationProp memory = driver_memory(device);
        driver.cuDeviceTotalMem(&device->capacity, ordinal);
        driver.cuMemGetAllocationGranularity(&device->page, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        device->reaches_pinned =
            driver_attribute(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
        device->shared_bytes =
            (size_t)driver_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        known[ordinal].device = device;
        known[ordinal].multiprocessors = driver_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    }
    return count;
}

int cuda_multiprocessors(const Device *device) {
    return known[device->ordinal].multiprocessors;
}

const Device *cuda_device_in_use(const Device *device) {
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++)
        if (known[ordinal].context)
            return known[ordinal].device;
    return device;
}

XStatus cuda_check(cudaError_t error, const char *what) {
    if (error == cudaSuccess)
        return XM_OK;
    (void)cudaGetLastError();
    return fail(error == cudaErrorMemoryAllocation ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE,
                "%s gave CUDA error %d, %s", what, (int)error, cudaGetErrorString(error));
}

/* Contexts are pushed and popped, since going back with cudaSetDevice would create one on device 0. */
XStatus cuda_enter(const Device *device, CudaCaller *caller) {
    TRY(device_check_usable(device));
    CUcontext context = known[device->ordinal].context;
    if (!context) {
        TRY(driver_check(driver.cuDevicePrimaryCtxRetain(&context, device->ordinal), "opening the device"));
        known[device->ordinal].context = context;
    }
    CUcontext current = NULL;
    driver.cuCtxGetCurrent(&current);
    if (current != context)
        TRY(driver_check(driver.cuCtxPushCurrent(context), "cuCtxPushCurrent"));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    *caller = (CudaCaller){current != context, (int)mode};
    return XM_OK;
}

void cuda_leave(CudaCaller caller) {
    driver.cuThreadExchangeStreamCaptureMode(
        &(CUstreamCaptureMode){(CUstreamCaptureMode)caller.capture_mode});
    if (caller.context_pushed)
        driver.cuCtxPopCurrent(&(CUcontext){NULL});
}

XStatus cuda_launch_found(Queue queue, const void *kernel, FoundKernel *found, unsigned blocks,
                          unsigned threads, void **arguments) {
    void **slot = &found->on[queue.device->ordinal];
    cudaFunction_t function = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
    if (!function) {
        TRY(cuda_check(cudaGetFuncBySymbol(&function, kernel), "loading a kernel"));
        __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    }
    return driver_check(
        driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, queue.handle, arguments, NULL),
        "launching a kernel");
}

static _Thread_local CudaCaller caller_of_call;

XStatus cuda_begin_call(const Device *device) {
    return cuda_enter(device, &caller_of_call);
}

XStatus cuda_end_call(cudaError_t error, const char *what) {
    XStatus status = cuda_check(error, what);
    cuda_leave(caller_of_call);
    return status;
}
