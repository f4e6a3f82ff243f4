/* The gate, through which all work on tensors' data passes: "these tensors, to read or to write, on this
 * stream". It orders streams, splits lazy clones, drops outdated mirrors and brings spilled data back, and
 * what it holds stays put. */
#ifndef XMEM_TENSOR_ACQUIRE_H
#define XMEM_TENSOR_ACQUIRE_H

#include "tensor/tensor.h"

typedef struct {
    const XTensor *tensor;
    XAccess access;
    char *data; /* set by the gate: the address of the first element, or of a sparse tensor's keys */
    Hold hold;  /* the gate's own */
} Use;

/* Takes all operands at once. On success, work queued on `stream` may use their data until uses_release; with
 * a NULL stream, the calling thread may. A tensor may appear more than once; list outputs first. */
XStatus uses_acquire(Use *uses, size_t count, XStream *stream);

/* XM_ERR_NO_MEMORY if the operands cannot lie in their pools at once, beside what is locked or raw. A call
 * that enters the gate several times asks this before it changes anything. */
XStatus gate_check_fit(const Use *uses, size_t count);

/* Follows every successful uses_acquire, once the work is queued or has failed. */
void uses_release(Use *uses, size_t count, XStream *stream);

/* A shorter way, for work on the host that is over in a moment and writes only new tensors. If nothing is
 * pending on the operands, it sets their addresses and returns true with the ledger's lock held, which keeps
 * them in place until the caller unlocks it. */
static inline bool gate_enter_idle(const XTensor *const *tensors, size_t count, void **addresses) {
    ledger_lock();
    bool idle = true;
    for (size_t i = 0; i < count; i++) {
        Place place = storage_root(tensors[i]->storage)->data;
        idle &= fence_is_empty(&place.buffer->writes) & !place.buffer->residence &
                !pool_traits(place.buffer->pool)->lost;
        addresses[i] = place_address(place) + tensor_start(tensors[i]);
    }
    if (!idle)
        ledger_unlock();
    return idle;
}

/* The parts of uses_acquire, for a pass that enters a long list by itself. gate_hold takes one use that
 * shares nothing it writes and whose pool does not spill, under the ledger's lock. gate_back_out ends uses
 * for which no work was queued. */
static inline void gate_hold(Use *use, Fence *earlier) {
    Storage *root = storage_root(use->tensor->storage);
    if (use->access & XM_WRITE && root->may_share) {
        storage_set_mirror(root, (Place){0});
        root->may_share = false;
    }
    if (use->access & XM_WRITE)
        storage_count_write(use->tensor->storage);
    use->hold = buffer_hold(root->data.buffer, use->access, earlier);
    use->data = place_address(root->data) + tensor_start(use->tensor);
}

void gate_back_out(Use *uses, size_t count);

#endif
