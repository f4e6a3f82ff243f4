/* Streams, and the order of work between them.
 *
 * Recording an event costs more than an allocation should, so a use of memory is only stamped with its
 * stream's current epoch. When someone has to wait for a stamp, an event is recorded, which closes the epoch.
 * Everywhere a NULL stream stands for the calling thread, whose work is done when it returns. */
#ifndef XMEM_DEVICE_STREAM_H
#define XMEM_DEVICE_STREAM_H

#include "base/error.h"
#include "device/device.h"
#include "xmem/stream.h"

/* The work queued on one stream up to some moment; 0 is no work. A stamp outlives its stream safely, and of
 * two stamps of one stream the greater is the later. */
typedef uint64_t Stamp;

enum { STAMP_STREAM_BITS = 12, MAX_STREAMS = 1 << STAMP_STREAM_BITS };

static inline size_t stamp_stream_number(Stamp stamp) {
    return stamp & (MAX_STREAMS - 1);
}

static inline bool same_stream(Stamp a, Stamp b) {
    return stamp_stream_number(a) == stamp_stream_number(b);
}

static inline Stamp later_stamp(Stamp a, Stamp b) {
    return a > b ? a : b;
}

/* Keeps the later of two stamps of one stream, atomically. */
void stamp_raise(_Atomic Stamp *known, Stamp stamp);

/* The calling thread's stream on the device; NULL on the host. */
XStream *stream_current(const Device *device);

/* The library's own streams, made on first use, for work beside the computation. NULL, with a cause, if one
 * cannot be made. On the host each is a thread. */
enum { SIDE_LANES = 16 };
enum {
    SIDE_INWARD,
    SIDE_OUTWARD,
    SIDE_GUARDS,
    SIDE_RETURNS,
    SIDE_FIRST_LANE,
    SIDE_STREAMS = SIDE_FIRST_LANE + SIDE_LANES
};
XStream *stream_beside(const Device *device, size_t which);

/* A stream for the user. It takes the place of a closed one whose work has ended, if there is one. */
XStream *stream_open(const Device *device);
XStream *stream_wrap(const Device *device, void *handle);
XStream *stream_wrap_lasting(const Device *device, void *handle);
XStatus stream_close(XStream *stream);
XStatus stream_check_open(const XStream *stream);

/* Whether work can be queued: not while the stream is being captured in a graph, nor in a forked child. */
XStatus stream_check_ready(const XStream *stream);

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

/* Covers the work queued on the stream so far. It costs one load. */
Stamp stream_now(const XStream *stream);

/* The same, with its event recorded at once, so that waiting for it does not wait for later work too. */
Stamp stream_mark(XStream *stream);

/* Makes later work on a GPU's stream wait for the stamp. That blocks the caller only where the stream is NULL
 * or the stamp is another back end's. */
XStatus stream_wait(XStream *stream, Stamp stamp);

/* Whether that would have nothing to do, and whether it would block the caller. */
bool stream_is_behind(const XStream *stream, Stamp stamp);
bool stream_blocks_on(const XStream *stream, Stamp stamp);

/* For a call on one of the host's streams that could not do its work: every later wait for it fails. */
void stream_poison(XStream *stream, const Cause *cause);

/* Whether the work is known to have ended. stamp_poll asks the device, without waiting. */
bool stamp_passed(Stamp stamp);
bool stamp_poll(Stamp stamp);

/* The device of a stamp other than 0. */
const Device *stamp_device(Stamp stamp);

/* Stream numbers run from 1 to stream_count(); each has a stamp for its work so far. */
size_t stream_count(void);
Stamp stream_now_by_number(size_t number);

/* Waits for all work on a GPU, or on the host's streams. */
XStatus streams_sync(const Device *device);

/* The same for the host, before a fork or at exit, where nobody can hear of a failure. */
void streams_finish_errands(void);

#endif
