/* The one way to tensors' data: "these tensors, to read or to write, on this stream". Acquiring orders
 * streams, parts lazy clones and brings spilled data back, and what it holds stays put. Releasing notes the
 * work, drops outdated mirrors, and moves a pool's schedule on. So no operation knows about any of that. */
#ifndef XMEM_TENSOR_ACQUIRE_H
#define XMEM_TENSOR_ACQUIRE_H

#include "tensor/tensor.h"

typedef struct {
    const XTensor *tensor;
    XAccess access;
    enum { HELD, CLAIMED, BRIEF } how; /* it has been acquired */
    char *data; /* once acquired: the address of the first element, or of a sparse tensor's keys */
    Hold hold;
    Buffer *pinned; /* while it is brought back */
} Use;

/* Unless it is NULL, it is told of each tensor that the thread acquires. */
extern _Thread_local void (*acquire_watcher)(const XTensor *tensor);

/* Takes all operands at once. On success, work queued on `stream` may use their data until uses_release; with
 * a NULL stream, the calling thread may. A tensor may appear more than once; list outputs first. */
XStatus uses_acquire(Use *uses, size_t count, XStream *stream);

/* The same for a caller that gives the addresses only to transfers, which reach a disk too. */
XStatus uses_acquire_to_copy(Use *uses, size_t count, XStream *stream);

/* One of these follows each success: once the work is queued or has failed, or if none was even tried. */
void uses_release(Use *uses, size_t count, XStream *stream);
void uses_cancel(Use *uses, size_t count);

/* The same for work on the host that is over in a moment. Where the operands lie in one pool and need nothing
 * done, it keeps that one's lock in place of holding each. */
static inline XStatus uses_acquire_briefly(Use *uses, size_t count) {
    const XMem *pool = storage_lock(storage_root(uses->tensor->storage));
    bool is_idle = !pool->spill && !pool->traits.lost && !pool->traits.on_disk && !acquire_watcher;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        const Storage *storage = uses[i].tensor->storage;
        const Buffer *buffer = is_idle && storage->pool == pool ? storage->data.buffer : NULL;
        is_idle = buffer && fence_is_empty(&buffer->writes) &&
                  (uses[i].access == XM_READ ||
                   (fence_is_empty(&buffer->reads) && buffer_is_private(buffer) && !storage->mirror));
        if (is_idle)
            uses[i].data =
                place_address(storage->data) + (size_t)uses[i].tensor->offset * uses[i].tensor->element_bytes;
    }
    uses->how = BRIEF;
    if (is_idle)
        return XM_OK;
    buffers_unlock(pool);
    return uses_acquire(uses, count, NULL);
}

static inline void uses_release_briefly(Use *uses, size_t count) {
    if (uses->how != BRIEF) {
        uses_release(uses, count, NULL);
        return;
    }
    for (size_t i = 0; i < count; i++)
        if (uses[i].access & XM_WRITE)
            uses[i].tensor->storage->writes++;
    buffers_unlock(uses->tensor->storage->pool);
}

/* The room that the uses take in one pool that spills, each buffer counted once. */
typedef struct {
    size_t bytes, locked_bytes;
    bool any_away;
} Demand;
Demand uses_demand(const XMem *pool, const Use *uses, size_t count);

/* Whether its limit has room for them, beside what is locked or raw and so many more bytes. */
bool uses_fit(const XMem *pool, const Use *uses, size_t count, size_t more);

/* What is locked or raw in a pool that spills. */
size_t pool_fixed_bytes(const XMem *pool);

/* ---- the two halves of uses_acquire, for a list_pass that makes its pairs of uses as it goes ---- */

/* Locked, for a use that needs nothing done first. Adds the work that it must wait for to `earlier`. */
static inline void use_hold(Use *use, const Storage *root, Fence *earlier) {
    use->how = HELD;
    use->hold = buffer_hold(root->data.buffer, use->access, earlier);
    use->data = place_address(root->data) + tensor_start(use->tensor);
}

/* The same for one that list_claim has given to a worker, so that workers can release it too. */
static inline void use_hold_claimed(Use *use, const Storage *root, Fence *earlier) {
    use_hold(use, root, earlier);
    use->how = CLAIMED;
}

/* A failure cancels them. */
XStatus uses_wait(Use *uses, size_t count, XStream *stream, const Fence *earlier);

#endif
