#include "device/device.h"

#include <pthread.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/error.h"
#include "base/lock_order.h"
#include "base/size.h"

#ifdef XMEM_CUDA
#include "device/cuda/cuda_backend.h"
#endif

static Device host;
static Device gpus[MAX_GPUS];
static int gpu_count;

/* CUDA does not work in the child of a process that has used it. */
static void lose_gpus(void) {
    if (gpu_count > 0)
        devices_lose_gpus();
}

AT_FORK(LOCK_DEVICES, NULL, NULL, lose_gpus)

static void describe_host(void) {
    struct sysinfo system = {0};
    sysinfo(&system);
    Cgroup group = cgroup_read();
    size_t memory = min_size(system.totalram * system.mem_unit, group.memory);
    size_t swap = min_size(system.totalswap * system.mem_unit, group.swap);
    host = (Device){.backend = &cpu_backend,
                    .id = XM_CPU,
                    .capacity = min_size(memory + swap, group.memory_and_swap),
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
    return devices_have_lost_gpus() ? 0 : gpu_count;
}

const Device *device_host(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_host);
    return &host;
}

const Device *device_find(int dev_id) {
    if (dev_id == XM_CPU)
        return device_host();
    int count = xm_gpu_count();
    if (dev_id >= 0 && dev_id < gpu_count)
        return device_check_usable(&gpus[dev_id]) == XM_OK ? &gpus[dev_id] : NULL;
    note_cause(XM_ERR_DEVICE, "there is no device %d: the host is %d, and the number of GPUs is %d", dev_id,
               XM_CPU, count);
    return NULL;
}

int device_add(Device device) {
    if (xm_gpu_count() == MAX_GPUS)
        return XM_NO_DEVICE;
    device.id = gpu_count++;
    gpus[device.id] = device;
    return device.id;
}
