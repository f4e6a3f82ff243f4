/* A note of the stream on which others will queue work, to ask for its stamp long afterwards. By then the
 * stream may have been freed, and a caller's own one destroyed. */
#ifndef XMEM_DEVICE_STREAM_NOTE_H
#define XMEM_DEVICE_STREAM_NOTE_H

#include "device/stream.h"

typedef struct {
    XStream *stream; /* NULL for the host */
    void *handle;
    bool wrapped;
} StreamNote;

StreamNote stream_note(XStream *stream);

/* Covers all that has been queued there by now. Where the stream may be gone, it waits for the whole device,
 * and is false if a capture forbids that for now. */
bool stream_cover(const StreamNote *note, Stamp *cover);

#endif
