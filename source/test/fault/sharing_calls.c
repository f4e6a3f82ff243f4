/* The fault sweep's calls for a framework's allocator. The host has no streams. */
#include "device/stream.h"
#include "test/fault/sweep.h"
#include "test/support/sample.h"

static XStatus share_a_block(Scene *scene) {
    void *block = xm_alloc(POOL(DEVICE), 100);
    if (!block)
        return xm_last_status();
    XStatus status = xm_used_on(POOL(DEVICE), block, scene->earlier);
    CHECK_OK(xm_free(POOL(DEVICE), block));
    return status;
}

/* Only a new handle needs a record. */
static XStatus wrap_a_lasting_stream(void) {
    const Device *device = device_find(test_device());
    void *handle = NULL;
    while (device->backend->stream_create(device, &handle) != XM_OK) /* not the call under test */
        continue;
    return xm_stream_wrap_lasting(test_device(), handle) ? XM_OK : xm_last_status();
}

SWEEP(used_on, 0, scene->earlier ? share_a_block(scene) : XM_OK)
SWEEP(stream_wrap_lasting, 0, scene->earlier ? wrap_a_lasting_stream() : XM_OK)
