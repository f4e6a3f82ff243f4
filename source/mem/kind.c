#include "mem/kind.h"

#include "base/size.h"
#include "device/pinned.h"

static XStatus allocate_plain(const Device *device, size_t bytes, void **memory) {
    return device->backend->allocate(device, bytes, memory);
}

static void release_plain(const Device *device, void *memory, size_t bytes) {
    device->backend->release(device, memory, bytes);
}

static XStatus check_pinned(const Device *device, const XMemOptions *options) {
    if (!device_is_host(device))
        return fail(XM_ERR_ARGUMENT, "a pinned pool lies on XM_CPU, not on %s", device_name(device).text);
    if (options->source || options->placement)
        return XM_OK;
    void *probe = NULL;
    TRY(pinned_allocate(device->page, &probe));
    pinned_release(probe, device->page);
    return XM_OK;
}

static XStatus allocate_pinned(const Device *device, size_t bytes, void **memory) {
    (void)device;
    return pinned_allocate(bytes, memory) == XM_OK ? XM_OK
                                                   : fail(XM_ERR_NO_MEMORY, "%s", noted_cause()->text);
}

static void release_pinned(const Device *device, void *memory, size_t bytes) {
    (void)device;
    pinned_release(memory, bytes);
}

/* A GPU's back end gives the host's managed memory too. */
static const Device *manager_for(const Device *device) {
    return device_is_host(device) ? device_find(0) : device;
}

static XStatus allocate_managed(const Device *device, size_t bytes, void **memory) {
    const Device *gpu = manager_for(device);
    return gpu ? gpu->backend->allocate_managed(gpu, bytes, memory) : XM_ERR_DEVICE;
}

static void release_managed(const Device *device, void *memory, size_t bytes) {
    const Device *gpu = manager_for(device);
    if (gpu)
        release_plain(gpu, memory, bytes);
}

static const MemoryKind KINDS[] = {
    [XM_PLAIN] = {"plain", .paged = true, .apart = true, .inherited = true, .allocate = allocate_plain,
                  .release = release_plain},
    [XM_PINNED] = {"pinned", .needs_gpu = true, .pinned = true, .apart = true, .check = check_pinned,
                   .allocate = allocate_pinned, .release = release_pinned, .fence_off = pinned_fence_off},
    [XM_MANAGED] = {"managed", .needs_gpu = true, .allocate = allocate_managed, .release = release_managed},
};

const MemoryKind DISK_KIND = {"disk", .paged = true};

const MemoryKind *kind_find(XMemKind kind) {
    return (size_t)kind < COUNT_OF(KINDS) ? &KINDS[kind] : NULL;
}
