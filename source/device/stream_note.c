#include "device/stream_note.h"

#include "device/stream_record.h"

StreamNote stream_note(XStream *stream) {
    return stream ? (StreamNote){stream, stream->queue.handle, stream->wrapped} : (StreamNote){0};
}

/* The record of one of the library's own streams covers its work even after it has been freed or reused. */
bool stream_cover(const StreamNote *note, Stamp *cover) {
    XStream *stream = note->stream;
    *cover = 0;
    if (!stream)
        return true;
    bool is_current = stream_current(stream->queue.device) == stream;
    if (!note->wrapped || (is_current && stream->queue.handle == note->handle)) {
        /* One that is not current may take no more events. */
        *cover = is_current ? stream->now : stream_now_by_number(stamp_stream_number(stream->now));
        return true;
    }
    /* After any other failure the device is lost, and its work with it. */
    return streams_sync(stream->queue.device) != XM_ERR_UNSUPPORTED;
}
