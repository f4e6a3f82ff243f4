/* A pool, as the layers above it see it. */
#ifndef XMEM_MEM_POOL_H
#define XMEM_MEM_POOL_H

#include <stdatomic.h>

#include "base/size.h"
#include "device/fence.h"
#include "mem/heap.h"
#include "xmem/pool.h"

typedef struct Spill Spill;

/* What never changes about a pool, but for a fork. It is the pool's first member. */
typedef struct {
    const Device *device;
    Spill *spill; /* NULL unless it spills */
    size_t step;
    size_t padding_mask; /* the step less 1 if a copy may run on into a block's padding, and else 0 */
    bool pinned;
    bool seamless;    /* whether one copy may run across any two blocks that touch */
    bool joins;       /* whether pool_join may be used on them */
    bool hears_locks; /* whether pool_note_lock has anyone to tell */
    bool debug;
    bool foreign; /* it stands for the caller's own memory, and has no blocks */
    bool lost;    /* its memory, pinned or managed, has stayed with the parent of this forked process */
} PoolTraits;

static inline const PoolTraits *pool_traits(const XMem *pool) {
    return (const PoolTraits *)pool;
}

static inline const Device *pool_device(const XMem *pool) {
    return pool_traits(pool)->device;
}

/* XM_ERR_DEVICE, for any use of a lost pool's memory. */
XStatus fail_lost_memory(void) __attribute__((cold));

static inline XStatus pool_check_present(const XMem *pool) {
    return pool_traits(pool)->lost ? fail_lost_memory() : XM_OK;
}

/* How many bytes of a pool's tensors a call on a list should take through the gate at once, where it can
 * choose. In a pool that spills, small groups travel while others are worked on. */
size_t pool_group_bytes(const XMem *pool);

/* The most bytes that can be live in it, and those in its raw blocks. They take no lock. */
size_t pool_limit(const XMem *pool);
size_t pool_raw_bytes(const XMem *pool);

/* Whether `count` tensors, for which it has refused one block with `status`, may still arrive spilled. */
static inline bool pool_overflows(const XMem *pool, XStatus status, size_t count) {
    return status == XM_ERR_NO_MEMORY && pool_traits(pool)->spill && count > 1;
}

/* As xm_pool_trim. */
XStatus pool_trim(XMem *pool);

/* Without them, free room cannot be joined across the walls of its segments. */
bool pool_has_pages(const XMem *pool);

/* The stamp until which work with the given stamp uses the pool's memory. No GPU ever touches pageable
 * memory: the host's threads have copied it by the time the work is queued. */
static inline Stamp pool_stamp(const XMem *pool, Stamp work) {
    bool pageable = device_is_host(pool_device(pool)) && !pool_traits(pool)->pinned;
    return pageable && work != 0 && !device_is_host(stamp_device(work)) ? 0 : work;
}

/* A block's offset is its address. No bytes take a NULL block, whose address is aligned to any step. */
static inline char *block_address(const Block *block) {
    return (char *)(block ? block->offset : 2 * MIB); // NOLINT(performance-no-int-to-ptr)
}

/* The device's default pool, and its foreign one; NULL, with a cause, if it cannot be made. Once there is a
 * foreign one, pool_default cannot fail. */
XMem *pool_default(const Device *device);
XMem *pool_foreign(const Device *device);

/* The pool that the calling thread has named for its results on the device, or NULL. */
XMem *pool_for_results(const Device *device);

/* Calls `visit` for each pool, with no lock held. The pool is not freed meanwhile. */
void pools_visit(void (*visit)(XMem *pool, void *context), void *context);

/* What a pool was made with: its limit is 0 if none was set. The allocators are the pool's own copies. */
const XMemOptions *pool_options(const XMem *pool);

typedef struct {
    size_t bytes;
    size_t element_bytes;
    XStream *stream; /* on which it will first be used */
    bool beside;     /* that use is a copy beside the computation, which it should not have to wait for */
    bool ahead; /* a pool that spills needs it later, and would rather do without than wait or evict more */
} Request;

/* Work on the memory's earlier contents may still be running, and every use must wait for `earlier`. */
XStatus pool_take(XMem *pool, const Request *request, Block **block, Stamp *earlier);

/* Turns a taken block into `count` blocks that are given back one by one, or changes nothing. Their sizes,
 * each rounded up to the step, add up to its own. */
XStatus pool_split(XMem *pool, Block *whole, const size_t *bytes, size_t count, Block **members);

/* The reverse: joins blocks, each of which begins where the one before it ends, into the first. It touches
 * none of the records between. */
void pool_join(XMem *pool, Block *const *blocks, size_t count);

/* Gives blocks back. They are reused only in order behind `last_use`. This cannot fail. */
void pool_give(XMem *pool, Block *const *blocks, size_t count, Stamp last_use);

/* The same for a caller that is unlikely to use the pool next. Another thread may do the work. */
void pool_give_many(XMem *pool, Block *const *blocks, size_t count, Stamp last_use);

/* As fence_wait. A pool that spills counts the time as a stall. */
XStatus pool_wait(XMem *pool, XStream *stream, const Fence *fence);

/* Counts more blocks of no bytes as taken. */
void pool_count_empty(XMem *pool, size_t count);

/* Tells the user's placement that data in the block has been locked or unlocked. */
void pool_note_lock(XMem *pool, const Block *block, bool locked);

/* From now on the block can be compacted, if its owner lets it. */
static inline void block_set_owner(Block *block, void *owner) {
    if (block)
        atomic_store_explicit(&block->owner, owner, memory_order_release);
}

/* How compaction reaches the owners of blocks. Their lock is taken before a pool's. */
typedef struct {
    void (*lock)(void);
    void (*unlock)(void);
    /* False once the owner has let the block go, though it has not been given back yet. */
    bool (*owns)(const void *owner, const Block *block);
    /* If its block may move, adds the work that is pending on it to the fence and returns true. */
    bool (*lets_move)(const void *owner, Fence *pending);
    /* Its block has a new address, where its data is ready at `done`. */
    void (*follow)(void *owner, Stamp done);
} Owners;
void pools_set_owners(const Owners *of_blocks);

/* Whose data a pool may send away: that which its schedule names and no stream has to wait for; all that its
 * schedule names; or any. */
typedef enum { EVICT_READY, EVICT_SCHEDULED, EVICT_ANY } Eviction;

/* How a pool reaches its spilling. No lock is held. */
typedef struct {
    Spill *(*begin)(XMem *pool); /* NULL without memory */
    void (*end)(Spill *spill);
    /* Frees one large block or a few small ones, of the `tensor_blocks` that the pool has. If it finds none,
     * it gives XM_ERR_NO_MEMORY, or XM_ERR_IN_USE if other threads are only using them for now. */
    XStatus (*evict)(Spill *spill, Eviction whom, size_t tensor_blocks);
    size_t (*counter)(Spill *spill, XMemStat which);
} Spiller;
void pools_set_spiller(const Spiller *of_tensors);

/* One block of a pool, for a report. */
typedef struct {
    const char *address;
    size_t bytes; /* in whole steps */
    enum { BLOCK_FREE, BLOCK_PENDING, BLOCK_RAW, BLOCK_TENSOR } use;
    void *owner; /* a tensor's Buffer, good under the ledger's lock; NULL on its way in or out */
} BlockReport;

/* Lists the pool's blocks, range by range in address order, without the free addresses past the last page
 * that is mapped. The caller frees the list. This alone may be called under the ledger's lock. */
XStatus pool_list_blocks(XMem *pool, BlockReport **blocks, size_t *count);

#endif
