/* The record of a pool, and the list of all pools. */
#ifndef XMEM_BUFFER_POOL_H
#define XMEM_BUFFER_POOL_H

#include "base/latch.h"
#include "base/ring.h"
#include "mem/arena.h"
#include "transfer/transfer.h"

typedef struct Spill Spill;

/* It guards the buffers of the pools that have it, and the storages whose data lies in those. */
typedef struct {
    _Alignas(CACHE_LINE) Latch latch;
    struct Buffer *dead; /* their blocks go back once it is let go */
} BufferLock;

struct XMem {
    Ring link;       /* in the list of all pools, whose lock guards it, */
    size_t visitors; /* and this */
    Traits traits;
    Arena *arena;     /* NULL in a foreign pool, which stands for the caller's own memory on a device */
    Spill *spill;     /* NULL unless it spills */
    BufferLock *lock; /* its own, or that of the pool that it spills to */
    struct {          /* the buffers' lock guards changes */
        XPressureCallback *_Atomic callback;
        void *payload;
        double threshold;
        bool above; /* what a placement said last */
    } pressure;

    /* What keeps it from being freed, beside its blocks. */
    atomic_size_t blockless_buffers; /* without elements, or spilled */
    atomic_uint result_threads, spilling_pools, scratch_stacks;

    BufferLock own_lock;
};

static inline const Device *pool_device(const XMem *pool) {
    return pool->traits.device;
}

static inline bool pool_is_foreign(const XMem *pool) {
    return !pool->arena;
}

static inline const XMemOptions *pool_options(const XMem *pool) {
    return arena_options(pool->arena);
}

static inline XStatus pool_check_present(const XMem *pool) {
    return pool->traits.lost ? fail_lost_memory() : XM_OK;
}

/* For any use of its memory but a transfer. */
static inline XStatus pool_check_addressable(const XMem *pool) {
    return pool->traits.on_disk
               ? fail(XM_ERR_UNSUPPORTED, "a pool on disk only keeps data: use it as spill_to, or flush the "
                                          "tensors to another pool to work on them")
               : XM_OK;
}

static inline Side pool_side(const XMem *pool) {
    return (Side){pool->traits.device, pool->traits.pinned, pool->traits.seamless, pool->traits.lost,
                  pool->traits.on_disk};
}

/* The room that so many bytes take in it. */
static inline size_t pool_round(const XMem *pool, size_t bytes) {
    return round_up(bytes, pool->traits.step);
}

/* The stamp until which work with the given stamp uses the pool's memory. No GPU ever touches pageable
 * memory: the host's threads have copied it by the time the work is queued. */
static inline Stamp pool_stamp(const XMem *pool, Stamp work) {
    bool pageable = device_is_host(pool_device(pool)) && !pool->traits.pinned;
    return pageable && work != 0 && !device_is_host(stamp_device(work)) ? 0 : work;
}

void registry_add(XMem *pool);
void registry_remove(XMem *pool);

/* Calls `visit` for each pool but the foreign ones, with no lock held. The pool is not freed meanwhile. */
void registry_visit(void (*visit)(XMem *pool, void *context), void *context);

/* Between these, no pool at all is freed. */
void registry_lock(void);
void registry_unlock(void);

#endif
