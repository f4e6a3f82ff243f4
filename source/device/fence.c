#include "device/fence.h"

void fence_add_other(Fence *fence, Stamp stamp) {
    for (int i = 0; i < FENCE_STAMPS; i++) {
        if (same_stream(fence->stamps[i], stamp)) {
            fence->stamps[i] = later_stamp(fence->stamps[i], stamp);
            return;
        }
    }
    for (int i = 0; i < FENCE_STAMPS; i++) {
        if (stamp_passed(fence->stamps[i])) {
            fence->stamps[i] = stamp;
            return;
        }
    }
    if (!stamp_passed(stamp))
        fence->crowd |= UINT64_C(1) << stamp_stream_number(stamp) % 64;
}

XStatus fence_wait(XStream *stream, const Fence *fence) {
    for (int i = 0; i < FENCE_STAMPS; i++)
        TRY(stream_wait(stream, fence->stamps[i]));
    for (size_t number = fence->crowd ? stream_count() : 0; number > 0; number--)
        if (fence->crowd >> number % 64 & 1)
            TRY(stream_wait(stream, stream_now_by_number(number)));
    return XM_OK;
}

Stamp fence_collapse(const Fence *fence) {
    Stamp pending = 0;
    int streams = 0;
    for (int i = 0; i < FENCE_STAMPS; i++) {
        if (!stamp_passed(fence->stamps[i])) {
            streams++;
            if (pending == 0 || device_is_host(stamp_device(pending)))
                pending = fence->stamps[i];
        }
    }
    if (streams <= 1 && fence->crowd == 0)
        return pending;
    XStream *stream = pending ? stream_current(stamp_device(pending)) : NULL;
    if (fence_wait(stream, fence) == XM_OK)
        return stream_now(stream);
    (void)fence_wait(NULL, fence); /* if this fails too, the device is lost and its work with it */
    return 0;
}
