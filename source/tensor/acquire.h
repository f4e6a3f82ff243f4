/* The one way to tensors' data: "these tensors, to read or to write, on this stream". Acquiring orders
 * streams, parts lazy clones and brings spilled data back, and what it holds stays put. Releasing notes the
 * work, drops outdated mirrors, and moves a pool's schedule on. So no operation knows about any of that. */
#ifndef XMEM_TENSOR_ACQUIRE_H
#define XMEM_TENSOR_ACQUIRE_H

#include "tensor/tensor.h"

typedef struct {
    const XTensor *tensor;
    XAccess access;
    bool claimed; /* see use_hold_claimed */
    char *data;   /* once acquired: the address of the first element, or of a sparse tensor's keys */
    Hold hold;
    Buffer *pinned; /* while it is brought back */
} Use;

/* Takes all operands at once. On success, work queued on `stream` may use their data until uses_release; with
 * a NULL stream, the calling thread may. A tensor may appear more than once; list outputs first. */
XStatus uses_acquire(Use *uses, size_t count, XStream *stream);

/* One of these follows each success: once the work is queued or has failed, or if none was even tried. */
void uses_release(Use *uses, size_t count, XStream *stream);
void uses_cancel(Use *uses, size_t count);

/* The room that the uses take in one pool that spills, each buffer counted once. */
typedef struct {
    size_t bytes, locked_bytes;
    bool any_away;
} Demand;
Demand uses_demand(const XMem *pool, const Use *uses, size_t count);

/* ---- the two halves of uses_acquire, for a list_pass that makes its pairs of uses as it goes ---- */

/* Locked, for a use that needs nothing done first. Adds the work that it must wait for to `earlier`. */
static inline void use_hold(Use *use, const Storage *root, Fence *earlier) {
    use->claimed = false;
    use->hold = buffer_hold(root->data.buffer, use->access, earlier);
    use->data = place_address(root->data) + tensor_start(use->tensor);
}

/* The same for one that list_claim has given to a worker, so that workers can release it too. */
static inline void use_hold_claimed(Use *use, const Storage *root, Fence *earlier) {
    use_hold(use, root, earlier);
    use->claimed = true;
}

/* A failure cancels them. */
XStatus uses_wait(Use *uses, size_t count, XStream *stream, const Fence *earlier);

#endif
