#include "device/pinned.h"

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

/* Registering huge pages that many threads have faulted in is several times as fast as letting the driver
 * allocate them. */
XStatus pinned_allocate(size_t bytes, void **memory) {
    TRY(cpu_backend.allocate(device_host(), bytes, memory));
    workers_for(bytes, 4 * MIB, touch_pages, *memory);
    for (int dev_id = 0; dev_id < xm_gpu_count(); dev_id++) {
        const Device *device = registrar(dev_id);
        if (device && device->backend->pin(device, *memory, bytes) != XM_OK) {
            note_cause(XM_ERR_UNSUPPORTED, "the system refuses to pin %zu bytes: %s", bytes,
                       noted_cause()->text);
            unpin_before(dev_id, *memory);
            cpu_backend.release(device_host(), *memory, bytes);
            return XM_ERR_UNSUPPORTED;
        }
    }
    return XM_OK;
}

void pinned_release(void *memory, size_t bytes) {
    unpin_before(xm_gpu_count(), memory);
    cpu_backend.release(device_host(), memory, bytes);
}
