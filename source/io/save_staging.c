#include "io/save_staging.h"

#include <stdlib.h>

#include "flush/flush.h"
#include "spill/spill.h"
#include "tensor/acquire.h"
#include "tensor/peek.h"
#include "tensor/snapshot.h"

/* ---- the pools ---- */

static XMem *_Atomic pools[XM_PINNED + 1];

/* NULL, with a cause, if it cannot be made. */
static XMem *staging_pool(XMemKind kind) {
    XMem *made = pools[kind] ? NULL : xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = kind));
    if (made && !atomic_compare_exchange_strong(&pools[kind], &(XMem *){NULL}, made))
        (void)xm_pool_free(made);
    return pools[kind];
}

static XStatus trim(XMemKind kind) {
    return pools[kind] ? pool_trim(pools[kind]) : XM_OK;
}

void staging_trim_plain(void) {
    (void)trim(XM_PLAIN);
}

XStatus staging_trim(void) {
    TRY(trim(XM_PLAIN));
    return trim(XM_PINNED);
}

/* ---- copies ---- */

/* Twins that are copied as one transfer. */
typedef struct {
    XTensor **twins;
    size_t count, bytes;
} Copies;

/* A pool that has to grow gives back what it has cached, so saves of changing sizes pile nothing up. */
static XStatus copy_into(XMemKind kind, const Copies *copies) {
    XMem *pool = staging_pool(kind);
    if (!pool)
        return noted_cause()->status;
    Counters before = arena_counters(pool->arena);
    if (before.reserved_bytes - before.live_bytes < copies->bytes)
        TRY(pool_trim(pool));
    size_t reserved = arena_counters(pool->arena).reserved_bytes;
    TRY(flush_tensors(copies->twins, copies->count, pool, ON_CURRENT_STREAM));
    bool has_grown = arena_counters(pool->arena).reserved_bytes > reserved;
    return has_grown && reserved > before.live_bytes ? pool_trim(pool) : XM_OK;
}

static XStatus copy_from_gpus(const Copies *copies) {
    XStatus status = copy_into(XM_PINNED, copies);
    return status == XM_ERR_UNSUPPORTED || status == XM_ERR_NO_MEMORY ? copy_into(XM_PLAIN, copies) : status;
}

/* A twin takes all from its first element to its last. */
static bool is_mostly_gaps(const XTensor *tensor) {
    return !tensor_is_sparse(tensor) &&
           strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor)) / 2 > tensor_count(tensor);
}

static XStatus fill_from(XTensor *copy, const XTensor *view) {
    Use use = {copy, XM_WRITE};
    TRY(uses_acquire(&use, 1, NULL));
    XStatus status = tensor_peek_elements(view, use.data);
    uses_release(&use, 1, NULL);
    return status;
}

static XTensor *gathered(const XTensor *view) {
    XMem *pool = staging_pool(XM_PLAIN);
    XTensor *copy = pool ? tensor_new(pool, view->dtype, view->rank, tensor_dims(view)) : NULL;
    return copy ? tensor_if_ok(copy, fill_from(copy, view)) : NULL;
}

/* ---- sharing ---- */

static bool spills_to_host(const XMem *pool) {
    for (const XMem *tier = pool; tier->spill; tier = tier->spill->to)
        if (!device_is_host(pool_device(tier->spill->to)))
            return false;
    return pool->spill != NULL;
}

/* Whether a write can count on room for its own copy. */
static bool has_room_for_clones(const XMem *pool) {
    return !pool_is_foreign(pool) && !pool->spill && device_is_host(pool_device(pool)) &&
           (pool->traits.on_disk || !(pool_options(pool)->limit || pool_options(pool)->placement));
}

/* Leaves `*kept` NULL if the tensor has to be copied. */
static XStatus try_sharing(const XTensor *tensor, XTensor **kept) {
    const XMem *pool = tensor_place(tensor);
    if (has_room_for_clones(pool))
        return tensor_try_twin(tensor, kept);
    if (!spills_to_host(pool) || (*kept = tensor_snapshot(tensor)))
        return XM_OK;
    return noted_cause()->status == XM_ERR_NO_MEMORY ? XM_OK : noted_cause()->status;
}

/* ---- a list ---- */

static XStatus trade(XTensor **tensor, Copies *copies) {
    XTensor *kept = NULL;
    TRY(try_sharing(*tensor, &kept));
    if (!kept && is_mostly_gaps(*tensor)) {
        kept = gathered(*tensor);
    } else if (!kept && (kept = tensor_twin(*tensor, true))) {
        copies->twins[copies->count++] = kept;
        copies->bytes += kept->storage->bytes;
    }
    if (!kept)
        return noted_cause()->status;
    xm_release(*tensor);
    *tensor = kept;
    return XM_OK;
}

static XStatus await_values(const XTensor *tensor) {
    const Storage *root = storage_root(tensor->storage);
    const XMem *pool = storage_lock(root);
    Fence writes = place_at_hand(root->data).buffer->writes;
    buffers_unlock(pool);
    return fence_wait(NULL, &writes);
}

/* The host's data is copied while that of the GPUs is on the bus. */
static XStatus take_all(XTensor **tensors, size_t count, Copies *on_gpus, Copies *on_host) {
    for (size_t i = 0; i < count; i++)
        if (tensors[i])
            TRY(trade(&tensors[i], device_is_host(tensor_device(tensors[i])) ? on_host : on_gpus));
    if (on_gpus->count > 0)
        TRY(copy_from_gpus(on_gpus));
    if (on_host->count > 0)
        TRY(copy_into(XM_PLAIN, on_host));
    for (size_t i = 0; i < count; i++)
        if (tensors[i])
            TRY(await_values(tensors[i]));
    return XM_OK;
}

XStatus staging_take(XTensor **tensors, size_t count) {
    XTensor **twins = list_new(2 * count);
    XStatus status =
        twins ? take_all(tensors, count, &(Copies){twins}, &(Copies){twins + count}) : XM_ERR_NO_MEMORY;
    free((void *)twins);
    return status;
}
