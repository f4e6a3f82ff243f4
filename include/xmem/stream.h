/* Streams: queues of GPU work. Tensors may pass between them with no call from the user. */
#ifndef XMEM_STREAM_H
#define XMEM_STREAM_H

#include "device.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XStream XStream;

/* A new stream on a GPU, independent of CUDA's default one. The host has none: XM_ERR_UNSUPPORTED. */
XStream *xm_stream_new(int dev_id);

/* A stream over the caller's own cudaStream_t, which stays the caller's. Destroy that only once it is no
 * thread's current stream. cudaStreamPerThread names no one stream, and is XM_ERR_UNSUPPORTED. While any
 * stream is being captured in a CUDA graph, calls that would queue work on it, or that need data or memory
 * that it has yet to finish with, are XM_ERR_UNSUPPORTED too, and leave the capture unharmed. Raw blocks can
 * be freed meanwhile, except on a stream from this call. */
XStream *xm_stream_wrap(int dev_id, void *cuda_stream);

/* The same for a cudaStream_t that is never destroyed, as PyTorch's are not. Frees on it record no event. One
 * handle always gives one XStream, which cannot be freed; CUDA's default stream gives xm_stream_default. */
XStream *xm_stream_wrap_lasting(int dev_id, void *cuda_stream);

/* Lets the stream go without waiting; its queued work still runs, in order with later uses of its tensors.
 * XM_ERR_IN_USE while it is another thread's current stream; the calling thread returns to the default one.
 * A default or lasting stream cannot be freed. */
XStatus xm_stream_free(XStream *stream);

/* CUDA's default stream on a GPU, and the stream on which this thread's calls for that GPU are queued. The
 * host has none: XM_ERR_UNSUPPORTED. */
XStream *xm_stream_default(int dev_id);
XStream *xm_stream_current(int dev_id);

/* Makes `stream` the calling thread's current stream on its GPU. */
XStatus xm_stream_set_current(XStream *stream);

/* Waits for the work queued on the stream so far. */
XStatus xm_stream_sync(XStream *stream);

/* Queues function(payload) on the stream. It runs on another thread and holds up later work on the stream
 * until it returns. It may call neither xmem nor CUDA. */
XStatus xm_stream_call(XStream *stream, void (*function)(void *payload), void *payload);

/* The stream's GPU; XM_NO_DEVICE for NULL. */
int xm_stream_dev_id(const XStream *stream);

/* The cudaStream_t, for the caller's own kernels. It is NULL for a default stream. */
void *xm_stream_handle(const XStream *stream);

#ifdef __cplusplus
}
#endif

#endif
