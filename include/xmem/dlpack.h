/* Exchanging dense tensors with other libraries through DLPack, with no copy. Both of its structs are taken:
 * the versioned one of 1.x, and the older one. Include dlpack.h yourself to look inside them.
 *
 * XM_F4_E2M1X2 is two lanes of 4 bits, as PyTorch has it. The types with one value of 4 or 6 bits in a byte
 * are marked as padded, which only the versioned struct can say.
 *
 * On a GPU, data that is handed over is ready for work on the calling thread's current stream, in either
 * direction. To hand it to another stream, make that one current for the call. */
#ifndef XMEM_DLPACK_H
#define XMEM_DLPACK_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* A tensor over the producer's memory, as by xm_wrap: the deleter is called when the last view is released or
 * the data is flushed away, once pending work has ended. After a failure the struct is still the caller's.
 * Data that is marked read-only is never written: the first write goes to a copy, as with a clone. Data that
 * is not aligned to the size of one lane is copied at once, the one case of a copy. Another device, dtype or
 * major version than xmem has, or a negative stride, is XM_ERR_UNSUPPORTED. */
XTensor *xm_from_dlpack(struct DLManagedTensorVersioned *managed);
XTensor *xm_from_dlpack_legacy(struct DLManagedTensor *managed);

/* Lends a dense view. Its data is locked, and so stays put and alive, until the consumer calls the deleter,
 * from any thread; the handle may be released before that. The consumer's work must by then be queued on the
 * stream that was current here, or have ended; if that is a wrapped stream and no longer current, the deleter
 * waits for the GPU, or during a capture leaves the data locked until a later export or deleter. Without
 * XM_WRITE in `access` the versioned struct is marked read-only; the older one cannot say so, and is always
 * lent for writing. Pinned and managed memory are described as the host's and the GPU's own, which every
 * consumer takes. */
struct DLManagedTensorVersioned *xm_to_dlpack(XTensor *tensor, XAccess access);
struct DLManagedTensor *xm_to_dlpack_legacy(XTensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
