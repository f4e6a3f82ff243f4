#include "device/stream_note.h"

#include "device/stream_record.h"

StreamNote stream_note(XStream *stream) {
    return stream ? (StreamNote){stream, stream->queue.handle, stream->wrapped} : (StreamNote){0};
}

/* The record of one of the library's own streams covers its work even after it has been freed or reused. */
Stamp stream_cover(const StreamNote *note) {
    if (!note->wrapped)
        return stream_now(note->stream);
    const Device *device = note->stream->queue.device;
    if (stream_current(device) == note->stream && note->stream->queue.handle == note->handle)
        return stream_now(note->stream);
    (void)streams_sync(device); /* if it fails, the device is lost and its work with it */
    return 0;
}
