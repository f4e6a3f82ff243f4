/* The progress of a load or a save, as its caller is told of it. */
#ifndef XMEM_IO_METER_H
#define XMEM_IO_METER_H

#include "base/error.h"
#include "xmem/file.h"

typedef struct {
    XProgress *progress; /* or NULL */
    void *payload;
    size_t total, done;
} Meter;

/* Under no lock. XM_ERR_STOPPED if the caller wants no more. */
static inline XStatus meter_advance(Meter *meter, size_t bytes) {
    meter->done += bytes;
    if (!meter->progress || meter->progress(meter->payload, meter->done, meter->total))
        return XM_OK;
    return fail(XM_ERR_STOPPED, "it was stopped after %zu of %zu bytes", meter->done, meter->total);
}

#endif
