/* CUDA as a back end. */
#include <stdatomic.h>

#include "base/size.h"
#include "device/cuda/cuda_backend.h"
#include "device/cuda/cuda_copy.h"
#include "device/cuda/cuda_driver.h"

static XStatus describe(const Device *device, XDeviceInfo *info) {
    struct cudaDeviceProp properties;
    TRY(ON_DEVICE(device, cudaGetDeviceProperties, &properties, device->ordinal));
    snprintf(info->name, sizeof info->name, "%s", properties.name);
    return ON_DEVICE(device, cudaMemGetInfo, &info->free_bytes, &info->total_bytes);
}

static XStatus allocate(const Device *device, size_t bytes, void **memory) {
    return ON_DEVICE(device, cudaMalloc, memory, bytes);
}

/* Managed memory shows as used only once it is touched, so it is counted here. */
static atomic_size_t managed_bytes[MAX_GPUS];

static void release(const Device *device, void *memory, size_t bytes) {
    struct cudaPointerAttributes kind = {0};
    if (ON_DEVICE(device, cudaPointerGetAttributes, &kind, memory) == XM_OK &&
        kind.type == cudaMemoryTypeManaged)
        managed_bytes[device->ordinal] -= bytes;
    (void)ON_DEVICE(device, cudaFree, memory);
}

/* The driver grants any amount, and using more than the card has free can hang it. */
static XStatus allocate_managed(const Device *device, size_t bytes, void **memory) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    TRY(ON_DEVICE(device, cudaMemGetInfo, &free_bytes, &total_bytes));
    size_t managed = atomic_fetch_add(&managed_bytes[device->ordinal], bytes) + bytes;
    XStatus status =
        managed > free_bytes
            ? fail(XM_ERR_NO_MEMORY, "%zu managed bytes in all are more than the %zu that the GPU has free",
                   managed, free_bytes)
            : ON_DEVICE(device, cudaMallocManaged, memory, bytes, cudaMemAttachGlobal);
    if (status != XM_OK)
        managed_bytes[device->ordinal] -= bytes;
    return status;
}

static void *reserve(const Device *device, size_t bytes) {
    CUdeviceptr range = 0;
    CudaCaller caller;
    if (!driver_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
        cuda_enter(device, &caller) != XM_OK)
        return NULL;
    CUresult result = driver.cuMemAddressReserve(&range, bytes, max_size(device->page, 2 * MIB), 0, 0);
    cuda_leave(caller);
    return result == CUDA_SUCCESS ? (void *)range : NULL; // NOLINT(performance-no-int-to-ptr)
}

static void unreserve(const Device *device, void *range, size_t bytes) {
    (void)device;
    driver.cuMemAddressFree((CUdeviceptr)range, bytes);
}

/* Each page is a mapping of its own, since only whole mappings can be unmapped. */
static void unmap(const Device *device, void *pages, size_t bytes, size_t piece) {
    CudaCaller caller;
    if (cuda_enter(device, &caller) != XM_OK)
        return;
    for (size_t done = 0; done < bytes; done += piece)
        driver.cuMemUnmap((CUdeviceptr)pages + done, piece);
    cuda_leave(caller);
}

static XStatus map_piece(const Device *device, CUdeviceptr address, size_t piece) {
    CUmemAllocationProp memory = driver_memory(device);
    CUmemGenericAllocationHandle handle = 0;
    TRY(driver_check(driver.cuMemCreate(&handle, piece, &memory, 0), "cuMemCreate"));
    XStatus status = driver_check(driver.cuMemMap(address, piece, 0, handle, 0), "cuMemMap");
    driver.cuMemRelease(handle); /* the mapping alone keeps the memory */
    return status;
}

static XStatus map(const Device *device, void *pages, size_t bytes, size_t piece) {
    CudaCaller caller;
    TRY(cuda_enter(device, &caller));
    XStatus status = XM_OK;
    size_t done = 0;
    while (done < bytes && (status = map_piece(device, (CUdeviceptr)pages + done, piece)) == XM_OK)
        done += piece;
    CUmemAccessDesc access = {driver_memory(device).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (status == XM_OK)
        status = driver_check(driver.cuMemSetAccess((CUdeviceptr)pages, bytes, &access, 1), "cuMemSetAccess");
    if (status != XM_OK)
        unmap(device, pages, done, piece);
    cuda_leave(caller);
    return status;
}

static XStatus pin(const Device *device, void *memory, size_t bytes) {
    return ON_DEVICE(cuda_device_in_use(device), cudaHostRegister, memory, bytes,
                     cudaHostRegisterPortable | cudaHostRegisterMapped);
}

static void unpin(const Device *device, void *memory) {
    (void)ON_DEVICE(cuda_device_in_use(device), cudaHostUnregister, memory);
}

static XStatus stream_create(const Device *device, void **handle) {
    return ON_DEVICE(device, cudaStreamCreateWithFlags, (cudaStream_t *)handle, cudaStreamNonBlocking);
}

static void stream_destroy(Queue queue) {
    (void)ON_DEVICE(queue.device, cudaStreamDestroy, queue.handle);
}

static XStatus stream_sync(Queue queue) {
    return ON_DEVICE(queue.device, cudaStreamSynchronize, queue.handle);
}

/* The default stream gives an error while a stream that it would wait for is being captured. */
static bool is_capturing(Queue queue) {
    CudaCaller caller;
    if (cuda_enter(queue.device, &caller) != XM_OK)
        return false;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.cuStreamIsCapturing(queue.handle, &capture);
    cuda_leave(caller);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

static XStatus device_sync(const Device *device) {
    TRY(cuda_begin_call(device));
    return cuda_end_call(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

static XStatus call(Queue queue, void (*function)(void *argument), void *argument) {
    return ON_DEVICE(queue.device, cudaLaunchHostFunc, queue.handle, function, argument);
}

static XStatus event_create(const Device *device, void **event) {
    return ON_DEVICE(device, cudaEventCreateWithFlags, (cudaEvent_t *)event, cudaEventDisableTiming);
}

static XStatus event_record(Queue queue, void *event) {
    return ON_DEVICE(queue.device, cudaEventRecord, event, queue.handle);
}

static XStatus event_wait(Queue queue, void *event) {
    return ON_DEVICE(queue.device, cudaStreamWaitEvent, queue.handle, event, 0);
}

static XStatus event_sync(const Device *device, void *event) {
    return ON_DEVICE(device, cudaEventSynchronize, event);
}

static bool event_passed(const Device *device, void *event) {
    CudaCaller caller;
    if (cuda_enter(device, &caller) != XM_OK)
        return false;
    bool passed = cudaEventQuery(event) == cudaSuccess;
    cuda_leave(caller);
    return passed;
}

static XStatus timer_create(const Device *device, void **event) {
    return ON_DEVICE(device, cudaEventCreate, (cudaEvent_t *)event);
}

static uint64_t timers_apart(const Device *device, void *earlier, void *later) {
    float milliseconds = 0;
    (void)ON_DEVICE(device, cudaEventElapsedTime, &milliseconds, earlier, later);
    return milliseconds > 0 ? (uint64_t)(milliseconds * 1e6) : 0;
}

static XStatus copy(Queue queue, const Device *to, const Device *from, Piece piece) {
    if (!device_is_host(to) && !device_is_host(from) && to != from)
        return ON_DEVICE(queue.device, cudaMemcpyPeerAsync, piece.to, to->ordinal, piece.from, from->ordinal,
                         piece.bytes, queue.handle);
    enum cudaMemcpyKind kind = cudaMemcpyDeviceToDevice;
    if (to != from)
        kind = device_is_host(to) ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    return ON_DEVICE(queue.device, cudaMemcpyAsync, piece.to, piece.from, piece.bytes, kind, queue.handle);
}

static XStatus gather(Queue queue, const Piece *pieces, size_t count, bool over_bus, size_t *launches) {
    return ON_DEVICE(queue.device, launch_gather, queue, pieces, count, over_bus, launches);
}

static XStatus copy_strided(Queue queue, const StridedCopy *strided) {
    return ON_DEVICE(queue.device, launch_strided_copy, queue, strided);
}

static XStatus scatter(Queue queue, const Scatter *entries) {
    return ON_DEVICE(queue.device, launch_scatter, queue, entries);
}

static XStatus fill(Queue queue, void *memory, unsigned char value, size_t bytes) {
    return ON_DEVICE(queue.device, cudaMemsetAsync, memory, value, bytes, queue.handle);
}

static XStatus slide(Queue queue, Piece piece) {
    if (piece.to + piece.bytes <= piece.from || piece.to > piece.from)
        return copy(queue, queue.device, queue.device, piece);
    return ON_DEVICE(queue.device, launch_slide, queue, piece);
}

const Backend cuda_backend = {
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .allocate_managed = allocate_managed,
    .reserve = reserve,
    .unreserve = unreserve,
    .map = map,
    .unmap = unmap,
    .pin = pin,
    .unpin = unpin,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_sync = stream_sync,
    .is_capturing = is_capturing,
    .device_sync = device_sync,
    .call = call,
    .event_create = event_create,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_sync = event_sync,
    .event_passed = event_passed,
    .timer_create = timer_create,
    .timers_apart = timers_apart,
    .copy = copy,
    .gather = gather,
    .copy_strided = copy_strided,
    .scatter = scatter,
    .fill = fill,
    .slide = slide,
};

int cuda_find_devices(Device *devices, int most) {
    int count = cuda_describe_devices(devices, most);
    for (int i = 0; i < count; i++)
        devices[i].backend = &cuda_backend;
    return count;
}
