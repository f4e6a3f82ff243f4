/* What the library knows of a stream. Only source/device/ looks inside. */
#ifndef XMEM_DEVICE_STREAM_RECORD_H
#define XMEM_DEVICE_STREAM_RECORD_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "device/backend.h"
#include "device/stamp.h"

/* A wait for work older than the kept events lasts too long. A pool that spills has hundreds of copies
 * queued. */
enum { KEPT_EVENTS = 512, KEPT_WAITS = 16 };

typedef struct {
    void *event;
    Stamp covers;
} Marker;

/* A record is never freed, so a stamp can always be looked up. When a closed stream's record serves a new
 * one its epochs carry on, and the old stamps read as passed. */
struct XStream {
    Queue queue;
    _Atomic Stamp now;
    _Atomic Stamp passed;
    _Atomic Stamp awaited[KEPT_WAITS]; /* others' stamps that it is already ordered behind, by their number */
    atomic_bool closed;
    atomic_bool poisoned;
    atomic_int users; /* threads whose current stream it is */
    bool permanent;
    atomic_bool wrapped; /* the handle is the user's, who may destroy it while no thread has it as current */

    pthread_mutex_t lock;        /* guards the rest, and the handle against closing */
    Marker markers[KEPT_EVENTS]; /* a ring of the latest events */
    size_t oldest_marker, marker_count;
    Cause poison;
};

/* Whether its latest event covers all of its work, and the handle must be left alone. */
static inline bool stream_is_at_rest(const XStream *stream) {
    return stream->closed || (stream->wrapped && stream->users == 0);
}

#endif
