/* The order of work between streams.
 *
 * Recording an event costs more than an allocation should, so a use of memory is only stamped with its
 * stream's current epoch. When someone has to wait for a stamp, an event is recorded, which closes the epoch.
 * Everywhere a NULL stream stands for the calling thread, whose work is done when it returns. */
#ifndef XMEM_DEVICE_ORDER_H
#define XMEM_DEVICE_ORDER_H

#include "base/error.h"
#include "device/identity.h"
#include "device/stamp.h"

/* Whether work can be queued: not while the stream is being captured in a graph, nor in a forked child. */
XStatus stream_check_ready(const XStream *stream);

/* Covers the work queued on the stream so far. It costs one load. */
Stamp stream_now(const XStream *stream);

/* The same, with its event recorded at once, so that waiting for it does not wait for later work too. */
Stamp stream_mark(XStream *stream);

/* Records the event that waiting for a stamp takes, if that has not been done. */
XStatus stamp_record(Stamp stamp);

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

/* Covers the work so far on the stream with this number. */
Stamp stream_now_by_number(size_t number);

/* Waits for all work on a GPU, or on the host's streams. */
XStatus streams_sync(const Device *device);

/* ---- for stream.c, when a stream is let go ---- */

/* Each records an event behind all work so far. After a success, the first has taken one from the stream's
 * users, and the second refuses more work. */
XStatus stream_drop_user(XStream *stream);
XStatus stream_seal(XStream *stream);

/* Covers the work so far on a wrapped stream whose handle may be destroyed next, for a caller that cannot
 * fail. If no event can be had, it waits for the work. */
Stamp stream_cover_now(XStream *stream);

#endif
