/* The life of streams: the user's, the library's own, and each thread's current one. */
#ifndef XMEM_DEVICE_STREAM_H
#define XMEM_DEVICE_STREAM_H

#include "device/device.h"
#include "device/order.h"

/* The calling thread's stream on the device; NULL on the host. */
XStream *stream_current(const Device *device);

/* The library's own streams, made on first use, for work beside the computation. NULL, with a cause, if one
 * cannot be made. On the host each is a thread. */
enum {
    SIDE_INWARD,
    SIDE_OUTWARD,
    SIDE_GUARDS,
    SIDE_RETURNS,
    SIDE_STAGING_INWARD,
    SIDE_STAGING_OUTWARD,
    SIDE_DISK_READS,
    SIDE_DISK_WRITES,
    SIDE_STREAMS
};
XStream *stream_beside(const Device *device, size_t which);

/* A stream for the user. It takes the place of a closed one whose work has ended, if there is one. */
XStream *stream_open(const Device *device);
XStream *stream_wrap(const Device *device, void *handle);
XStream *stream_wrap_lasting(const Device *device, void *handle);
XStatus stream_close(XStream *stream);
XStatus stream_check_open(const XStream *stream);

/* As stream_now, for a stream that may be no thread's current one. On a wrapped stream that takes an event,
 * which the check says can be had. */
XStatus stream_check_last_use(const XStream *stream);
Stamp stream_last_use(XStream *stream);

/* CUDA's default stream on a GPU. */
XStream *stream_default(const Device *device);

/* Makes a GPU's stream the calling thread's current one. */
XStatus stream_make_current(XStream *stream);

/* What the back end's functions take. For NULL, the host's default queue. */
Queue stream_queue(const XStream *stream);

/* Waits for the host's streams, before a fork or at exit, where nobody can hear of a failure. */
void streams_drain_host(void);

#endif
