/* Working on a framework's CUDA stream. Only the converter needs the GIL. */
#ifndef XMEM_PYTHON_STREAM_H
#define XMEM_PYTHON_STREAM_H

#include "extension.h"

typedef struct {
    int dev_id;   /* with XM_CPU, the calls below do nothing */
    void *handle; /* a cudaStream_t, or NULL for the default stream */
    bool lasts;   /* it is never destroyed, as PyTorch's are not */
} Stream;

/* One of PyTorch's as a Stream, and the library's record of it. */
static inline Stream lasting(TorchStream stream) {
    return (Stream){stream.dev_id, stream.handle, .lasts = true};
}

static inline XStream *record_of(TorchStream stream) {
    return xm_stream_wrap_lasting(stream.dev_id, stream.handle);
}

/* A converter for "O&" from a pair of a device and a handle. */
int as_stream(PyObject *pair, void *stream);

/* Makes it the thread's current stream, until stream_leave, which is due after a failure too. */
XStatus stream_enter(Stream stream);
void stream_leave(Stream stream);

/* The same for a lasting one, in a call that cannot fail and may come between those two. The first returns
 * the stream that was current, for the second. */
XStream *stream_interrupt(Stream stream);
void stream_resume(XStream *former);

/* Waits for all that has been queued there. */
XStatus stream_finish(Stream stream);

#endif
