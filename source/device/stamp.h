/* A stamp names a stream by its number, and a moment in its work. */
#ifndef XMEM_DEVICE_STAMP_H
#define XMEM_DEVICE_STAMP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

/* Stream numbers run from 1 to stream_count(). */
size_t stream_count(void);
XStream *stream_by_number(size_t number);

/* Gives a stream the number stream_count() + 1, for good. Calls must not overlap. */
void stream_take_number(XStream *stream);

#endif
