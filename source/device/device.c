#include "device/device.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/error.h"

#ifdef XMEM_CUDA
#include "device/cuda/cuda_device.h"
#endif

static Device host;
static Device gpus[MAX_GPUS];
static int gpu_count;

static void describe_host(void) {
    struct sysinfo system = {0};
    sysinfo(&system);
    host = (Device){.backend = &cpu_backend,
                    .id = XM_CPU,
                    .capacity = (system.totalram + system.totalswap) * system.mem_unit,
                    .page = (size_t)getpagesize()};
}

static void find_gpus(void) {
#ifdef XMEM_CUDA
    gpu_count = cuda_find_devices(gpus, MAX_GPUS);
#endif
}

int xm_gpu_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_gpus);
    return gpu_count;
}

const Device *device_host(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_host);
    return &host;
}

const Device *device_find(int dev_id) {
    if (dev_id == XM_CPU)
        return device_host();
    if (dev_id >= 0 && dev_id < xm_gpu_count())
        return &gpus[dev_id];
    note_cause(XM_ERR_DEVICE, "there is no device %d: the host is %d, and the number of GPUs is %d", dev_id,
               XM_CPU, xm_gpu_count());
    return NULL;
}

int device_add(Device device) {
    if (xm_gpu_count() == MAX_GPUS)
        return XM_NO_DEVICE;
    device.id = gpu_count++;
    gpus[device.id] = device;
    return device.id;
}

DeviceName device_name(const Device *device) {
    DeviceName name = {"cpu"};
    if (!device_is_host(device))
        (void)snprintf(name.text, sizeof name.text, "gpu %d", device->id);
    return name;
}
