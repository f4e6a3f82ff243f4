#include "device/pinned.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/size.h"
#include "base/workers.h"

/* Each back end registers memory once, through its first device. */
static const Device *registrar(int dev_id) {
    const Device *device = device_find(dev_id);
    return device->ordinal == 0 ? device : NULL;
}

static void unpin_before(int dev_id, void *memory) {
    while (dev_id-- > 0) {
        const Device *device = registrar(dev_id);
        if (device)
            device->backend->unpin(device, memory);
    }
}

static void touch_pages(void *memory, size_t begin, size_t end) {
    for (size_t at = begin; at < end; at += 4 * KIB)
        ((volatile char *)memory)[at] = 0;
}

/* A fork would leave the pages to be copied on write, and the GPUs with those that the child keeps. */
static XStatus keep_from_children(void *memory, size_t bytes) {
    char buffer[64];
    if (madvise(memory, bytes, MADV_DONTFORK) == 0)
        return XM_OK;
    return fail(XM_ERR_UNSUPPORTED, "MADV_DONTFORK: %s", strerror_r(errno, buffer, sizeof buffer));
}

static XStatus register_everywhere(void *memory, size_t bytes) {
    for (int dev_id = 0; dev_id < xm_gpu_count(); dev_id++) {
        const Device *device = registrar(dev_id);
        if (device && device->backend->pin(device, memory, bytes) != XM_OK) {
            Cause cause = *noted_cause();
            unpin_before(dev_id, memory);
            return adopt_cause(&cause);
        }
    }
    return XM_OK;
}

/* Registering huge pages that many threads have faulted in is several times as fast as letting the driver
 * allocate them. */
XStatus pinned_allocate(size_t bytes, void **memory) {
    TRY(cpu_backend.allocate(device_host(), bytes, memory));
    workers_for(bytes, 4 * MIB, touch_pages, *memory);
    if (keep_from_children(*memory, bytes) == XM_OK && register_everywhere(*memory, bytes) == XM_OK)
        return XM_OK;
    cpu_backend.release(device_host(), *memory, bytes);
    return fail(XM_ERR_UNSUPPORTED, "the system refuses to pin %zu bytes: %s", bytes, noted_cause()->text);
}

/* The mark against forks goes with the mapping. */
void pinned_release(void *memory, size_t bytes) {
    unpin_before(xm_gpu_count(), memory);
    cpu_backend.release(device_host(), memory, bytes);
}

void pinned_fence_off(void *memory, size_t bytes) {
    (void)mmap(memory, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE,
               -1, 0);
}
