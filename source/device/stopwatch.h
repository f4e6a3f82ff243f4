/* How long work has to wait. A GPU's stream waits later than the host tells it to, so that is timed there. */
#ifndef XMEM_DEVICE_STOPWATCH_H
#define XMEM_DEVICE_STOPWATCH_H

#include <stdatomic.h>

#include "device/fence.h"

/* As fence_wait, and adds the wait's nanoseconds to the total: at once for the calling thread, and for a
 * stream by some call after it has got that far. */
XStatus stopwatch_wait(_Atomic uint64_t *total, XStream *stream, const Fence *fence);

/* Adds all waits that have ended. */
void stopwatch_collect(void);

/* From now on nothing is added to this total. */
void stopwatch_forget(const _Atomic uint64_t *total);

#endif
