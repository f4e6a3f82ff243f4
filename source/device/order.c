#include "device/order.h"

#include "base/thread.h"
#include "device/stream_record.h"

static const Stamp EPOCH = MAX_STREAMS;

static XStream *owner(Stamp stamp) {
    return stream_by_number(stamp_stream_number(stamp));
}

static const Backend *backend_of(const XStream *stream) {
    return stream->queue.device->backend;
}

XStatus stream_check_ready(const XStream *stream) {
    if (!stream || device_is_host(stream->queue.device))
        return XM_OK;
    TRY(device_check_usable(stream->queue.device));
    if (stream->queue.device->backend->is_capturing(stream->queue))
        return fail(XM_ERR_UNSUPPORTED,
                    "the stream on %s is being captured in a CUDA graph, whose replays would "
                    "use memory that has moved or been freed",
                    device_name(stream->queue.device).text);
    return XM_OK;
}

/* Gives the ring's next place an event: its own, the oldest one if that is known to have passed, or a new
 * one. So a stream has no more events than it has ever had pending. */
static XStatus find_event(XStream *stream, Marker *next) {
    size_t kept = stream->marker_count - stream->oldest_marker;
    Marker *oldest = &stream->markers[stream->oldest_marker % KEPT_EVENTS];
    if (next->event) {
        stream->oldest_marker += kept == KEPT_EVENTS;
    } else if (kept > 1 && oldest->covers <= stream->passed) {
        next->event = oldest->event;
        *oldest = (Marker){0};
        stream->oldest_marker++;
    }
    return next->event ? XM_OK : backend_of(stream)->event_create(stream->queue.device, &next->event);
}

/* Under the stream's lock. The epoch ends first: whoever read it had queued their work by then. */
static XStatus record_marker(XStream *stream) {
    TRY(stream_check_ready(stream));
    Marker *marker = &stream->markers[stream->marker_count % KEPT_EVENTS];
    TRY(find_event(stream, marker));
    Stamp ended = atomic_fetch_add(&stream->now, EPOCH);
    TRY(backend_of(stream)->event_record(stream->queue, marker->event));
    marker->covers = ended;
    stream->marker_count++;
    return XM_OK;
}

static const Marker *marker_before(const XStream *stream, size_t age) {
    return &stream->markers[(stream->marker_count + KEPT_EVENTS - 1 - age) % KEPT_EVENTS];
}

/* The earliest kept event behind the stamp's work. The event may be recorded again later, which only makes a
 * wait for it longer. */
static XStatus find_marker(Stamp stamp, Marker *marker) {
    XStream *stream = owner(stamp);
    lock_briefly(&stream->lock);
    XStatus status = marker_before(stream, 0)->covers < stamp ? record_marker(stream) : XM_OK;
    size_t age = 0;
    while (age + 1 < KEPT_EVENTS && marker_before(stream, age + 1)->covers >= stamp)
        age++;
    *marker = *marker_before(stream, age);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

/* Both under one lock, or a stamp taken between them would need an event when the handle may be gone. */
XStatus stream_drop_user(XStream *stream) {
    lock_briefly(&stream->lock);
    XStatus status = record_marker(stream);
    stream->users -= status == XM_OK;
    pthread_mutex_unlock(&stream->lock);
    return status;
}

XStatus stream_seal(XStream *stream) {
    lock_briefly(&stream->lock);
    XStatus status = stream_is_at_rest(stream) ? XM_OK : record_marker(stream);
    stream->closed = status == XM_OK;
    pthread_mutex_unlock(&stream->lock);
    return status;
}

Stamp stream_now(const XStream *stream) {
    return stream ? stream->now : 0;
}

/* The epoch ends here, so that the stamp can be called passed without speaking for later work. */
Stamp stream_now_by_number(size_t number) {
    XStream *stream = stream_by_number(number);
    lock_briefly(&stream->lock);
    Stamp stamp =
        stream_is_at_rest(stream) ? marker_before(stream, 0)->covers : atomic_fetch_add(&stream->now, EPOCH);
    pthread_mutex_unlock(&stream->lock);
    return stamp;
}

/* If the event cannot be had now, the first wait for the stamp tries again. */
Stamp stream_mark(XStream *stream) {
    Stamp stamp = stream_now(stream);
    if (stamp)
        (void)find_marker(stamp, &(Marker){0});
    return stamp;
}

XStatus stamp_record(Stamp stamp) {
    return stamp_passed(stamp) ? XM_OK : find_marker(stamp, &(Marker){0});
}

Stamp stream_cover_now(XStream *stream) {
    Stamp stamp = stream->now;
    if (find_marker(stamp, &(Marker){0}) == XM_OK || stream_check_ready(stream) != XM_OK)
        return stamp;
    stamp = atomic_fetch_add(&stream->now, EPOCH);
    if (backend_of(stream)->stream_sync(stream->queue) == XM_OK)
        stamp_raise(&stream->passed, stamp);
    return stamp;
}

const Device *stamp_device(Stamp stamp) {
    return owner(stamp)->queue.device;
}

bool stamp_passed(Stamp stamp) {
    return stamp == 0 || stamp <= owner(stamp)->passed;
}

bool stamp_poll(Stamp stamp) {
    if (stamp_passed(stamp))
        return true;
    XStream *stream = owner(stamp);
    Marker marker;
    if (find_marker(stamp, &marker) != XM_OK ||
        !backend_of(stream)->event_passed(stream->queue.device, marker.event) || stream->poisoned)
        return false;
    stamp_raise(&stream->passed, marker.covers);
    return true;
}

void stream_poison(XStream *stream, const Cause *cause) {
    if (!stream->poisoned) {
        stream->poison = *cause;
        stream->poisoned = true;
    }
}

static XStatus block_until(Stamp stamp) {
    XStream *stream = owner(stamp);
    Marker marker;
    TRY(find_marker(stamp, &marker));
    TRY(backend_of(stream)->event_sync(stream->queue.device, marker.event));
    if (stream->poisoned)
        return fail(XM_ERR_DEVICE, "an earlier prefetch failed: %s", stream->poison.text);
    stamp_raise(&stream->passed, marker.covers);
    return XM_OK;
}

static size_t wait_slot(Stamp stamp) {
    return stamp_stream_number(stamp) % KEPT_WAITS;
}

bool stream_is_behind(const XStream *stream, Stamp stamp) {
    if (stamp_passed(stamp) || stream == owner(stamp))
        return true;
    Stamp known = stream ? stream->awaited[wait_slot(stamp)] : 0;
    return same_stream(known, stamp) && known >= stamp;
}

static bool can_wait_on_device(const XStream *stream, Stamp stamp) {
    return stream && backend_of(stream) == backend_of(owner(stamp));
}

bool stream_blocks_on(const XStream *stream, Stamp stamp) {
    return !stamp_passed(stamp) && !can_wait_on_device(stream, stamp);
}

XStatus stream_wait(XStream *stream, Stamp stamp) {
    if (stream_is_behind(stream, stamp))
        return XM_OK;
    if (!can_wait_on_device(stream, stamp))
        return block_until(stamp);
    Marker marker;
    TRY(stream_check_ready(stream));
    TRY(find_marker(stamp, &marker));
    TRY(backend_of(stream)->event_wait(stream->queue, marker.event));
    stream->awaited[wait_slot(stamp)] = marker.covers;
    return XM_OK;
}

/* Syncing a device spoils a capture on any of its streams. */
static XStatus check_none_captured(const Device *device) {
    XStatus status = XM_OK;
    for (size_t number = stream_count(); number > 0 && status == XM_OK; number--) {
        XStream *stream = stream_by_number(number);
        lock_briefly(&stream->lock);
        if (stream->queue.device == device && !stream_is_at_rest(stream))
            status = stream_check_ready(stream);
        pthread_mutex_unlock(&stream->lock);
    }
    return status;
}

XStatus streams_sync(const Device *device) {
    TRY(check_none_captured(device));
    Stamp before[MAX_STREAMS];
    size_t found = 0;
    for (size_t number = stream_count(); number > 0; number--)
        if (stream_by_number(number)->queue.device == device &&
            (before[found] = stream_now_by_number(number)) != 0)
            found++;
    if (!device_is_host(device))
        TRY(device->backend->device_sync(device));
    for (size_t i = 0; i < found; i++) {
        if (device_is_host(device))
            TRY(stream_wait(NULL, before[i]));
        stamp_raise(&owner(before[i])->passed, before[i]);
    }
    return XM_OK;
}
