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
        fence->overflow |= UINT64_C(1) << stamp_stream_number(stamp) % 64;
}

XStatus fence_wait(XStream *stream, const Fence *fence) {
    for (int i = 0; i < FENCE_STAMPS && fence->stamps[i]; i++)
        TRY(stream_wait(stream, fence->stamps[i]));
    for (size_t number = fence->overflow ? stream_count() : 0; number > 0; number--)
        if (fence->overflow >> number % 64 & 1)
            TRY(stream_wait(stream, stream_now_by_number(number)));
    return XM_OK;
}

bool fence_is_behind(const XStream *stream, const Fence *fence) {
    bool behind = fence->overflow == 0;
    for (int i = 0; i < FENCE_STAMPS; i++)
        behind = behind && stream_is_behind(stream, fence->stamps[i]);
    return behind;
}

bool fence_blocks_thread(const XStream *stream, const Fence *fence) {
    bool blocks = !stream;
    for (int i = 0; i < FENCE_STAMPS; i++)
        blocks = blocks || stream_blocks_on(stream, fence->stamps[i]);
    return blocks;
}

bool fence_outlast(XStream *stream, const Fence *fence) {
    return fence_wait(stream, fence) == XM_OK || fence_wait(NULL, fence) != XM_ERR_UNSUPPORTED;
}

bool fence_collapse(const Fence *fence, Stamp *stamp) {
    Stamp pending = 0;
    int streams = 0;
    for (int i = 0; i < FENCE_STAMPS; i++) {
        if (!stamp_passed(fence->stamps[i])) {
            streams++;
            if (pending == 0 || device_is_host(stamp_device(pending)))
                pending = fence->stamps[i];
        }
    }
    *stamp = pending;
    if (streams <= 1 && fence->overflow == 0)
        return true;
    XStream *stream = pending ? stream_current(stamp_device(pending)) : NULL;
    bool ordered = fence_outlast(stream, fence);
    *stamp = stream_now(stream);
    return ordered;
}
