/* A fence is work on several streams, in a fixed size. Zeroed, it is no work. */
#ifndef XMEM_DEVICE_FENCE_H
#define XMEM_DEVICE_FENCE_H

#include "device/stream.h"

/* Enough for the computation and a copy in each direction. */
enum { FENCE_STAMPS = 3 };

typedef struct {
    Stamp stamps[FENCE_STAMPS]; /* those that are 0 come last */
    uint64_t overflow; /* streams that found no room, by number modulo 64; all of their work is waited for */
} Fence;

static inline bool fence_is_empty(const Fence *fence) {
    return (fence->stamps[0] | fence->overflow) == 0;
}

void fence_add_other(Fence *fence, Stamp stamp);

static inline void fence_add(Fence *fence, Stamp stamp) {
    if (stamp == 0 || stamp == fence->stamps[0])
        return;
    if (fence->stamps[0] == 0)
        fence->stamps[0] = stamp;
    else
        fence_add_other(fence, stamp);
}

static inline void fence_join(Fence *fence, const Fence *other) {
    for (int i = 0; i < FENCE_STAMPS && other->stamps[i]; i++)
        fence_add(fence, other->stamps[i]);
    fence->overflow |= other->overflow;
}

/* As stream_wait, for all of the fence's work. */
XStatus fence_wait(XStream *stream, const Fence *fence);

/* Whether that would have nothing to do, and whether it could block the caller. */
bool fence_is_behind(const XStream *stream, const Fence *fence);
bool fence_blocks_thread(const XStream *stream, const Fence *fence);

/* For memory that is let go, which cannot fail: waits on the stream, or else on the host. If both fail the
 * device is lost, and its work with it. False only while a capture forbids the wait: the memory must be kept.
 */
bool fence_outlast(XStream *stream, const Fence *fence);

/* One stamp for all of the fence's work, or false as above. Where that lies on several streams, the calling
 * thread's current one is made to wait for the others. */
bool fence_collapse(const Fence *fence, Stamp *stamp);

#endif
