/* Running a transfer from a file a slice at a time, each by the way that suits where it lies. What is cached
 * is copied from there. The rest is read ahead into the page cache, where the next load finds it; or it comes
 * by direct reads, if that cache is to be spared. */
#ifndef XMEM_IO_STREAM_IN_H
#define XMEM_IO_STREAM_IN_H

#include "buffer/move.h"
#include "io/input.h"
#include "io/meter.h"

typedef struct {
    Move *move; /* whose first leg it is */
    Meter *meter;
    const Input *input;
    const char *path;
    bool spares_cache;
    bool needs_feed; /* since that changes the bytes on their way */
} Intake;

/* The transfer has a feed from the input. */
XStatus stream_in(const Intake *intake, Transfer *transfer);

#endif
