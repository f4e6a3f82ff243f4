/* The inside of a pool, for source/mem/ alone.
 *
 * A free block's tag is the stamp of its last use, and passes to whoever takes it next. A freed block that
 * cannot join the heap yet is "pending": see pending.c. Functions here are called with the pool's lock held,
 * where nothing else is said. Those marked "may unlock" let it go around a wait, a callback or a slow call,
 * and return with it held again. */
#ifndef XMEM_MEM_POOL_RECORD_H
#define XMEM_MEM_POOL_RECORD_H

#include "base/latch.h"
#include "device/fence.h"
#include "mem/block_index.h"
#include "mem/pages.h"
#include "mem/pool.h"

/* One chain of blocks: a segment, or a part of the reserved addresses. */
typedef struct {
    Block *first; /* NULL if the entry is unused */
    void *memory; /* of a segment */
    size_t bytes; /* that were asked for; in an unused entry, the number of the next unused one */
    size_t held;  /* that count as reserved */
} Range;

/* The ranges of a pool with reserved addresses. The annex takes prefetches that would otherwise land in
 * memory that queued work has freed, and so have to wait for it. */
enum { MAIN_RANGE, ANNEX_RANGE };

struct XMem {
    PoolTraits traits;
    XMemOptions options;
    XAllocator allocator; /* the options' source or placement */
    size_t limit;         /* the user's or the device's capacity, in whole pages if the pool has pages */
    size_t guard_bytes;   /* that follow each request */
    struct Instruments *instruments; /* NULL unless blocks are traced, guarded or shown to a sanitizer */
    XMem *next_pool;                 /* the registry's lock guards these two */
    size_t visitors;

    Latch lock;                 /* guards the rest */
    atomic_uint result_threads; /* that have named it for their results */
    atomic_uint spilling_pools; /* that spill to it */
    atomic_uint scratch_stacks; /* that take their chunks from it */
    _Atomic uint64_t stall_nanoseconds;
    size_t live_bytes, live_blocks, reserved_bytes, peak_live_bytes, peak_reserved_bytes, system_calls;
    size_t freed_blocks; /* ever */
    size_t empty_blocks; /* the NULL blocks of tensors that have no elements, or are spilled */
    struct {
        XPressureCallback *callback;
        void *payload;
        double threshold;
        bool above; /* what a placement said last */
    } pressure;
    struct {
        Block *oldest, *newest;
        size_t bytes;
    } pending;
    Block *spent;             /* whole blocks of a placement, on their way back to it */
    int allocator_calls;      /* under way, on all threads */
    bool growing;             /* a thread is getting a segment */
    bool compacts_promptly;   /* as compact_for was asked to, while it runs */
    BlockIndex raw;           /* the blocks of xm_alloc */
    _Atomic size_t raw_bytes; /* of those; it is read without the lock */
    Pages pages;              /* without a base in a pool of segments */
    Range *ranges;
    uint32_t range_count, unused_range;
    size_t annex_bytes; /* at the end of the reserved addresses */
    Heap *annex;        /* NULL until a prefetch needs it */
    Heap heap;
};

static inline Heap *heap_of(XMem *pool, const Block *block) {
    return pool->annex && block->range == ANNEX_RANGE ? pool->annex : &pool->heap;
}

/* What a taken block counts as. */
static inline size_t counted_bytes(const XMem *pool, const Block *block) {
    return block->size - (block->guarded ? pool->guard_bytes : 0);
}

static inline size_t headroom(const XMem *pool) {
    return pool->limit - min_size(pool->limit, pool->reserved_bytes);
}

/* ---- upkeep.c ---- */

/* As xm_pool_compact. Not under the lock. */
XStatus pool_compact(XMem *pool);

/* ---- registry.c: not under the lock ---- */

void registry_add(XMem *pool);
void registry_remove(XMem *pool);

/* Trims the device's other pools, and if asked compacts them first. */
void registry_trim_others(XMem *pool, bool compact);

/* ---- place.c ---- */

/* How far a search for room goes. The second may compact, but only blocks that no other stream is using. */
typedef enum { NO_EFFORT, WITHOUT_WAITING, WITHOUT_REMAPPING, EVERY_EFFORT } Effort;

/* Takes a block of `size` without spilling, and does not count it. May unlock. */
XStatus place_with(XMem *pool, const Request *request, size_t size, Effort effort, Block **block);

/* Takes a block of at least one step, and counts it. May unlock. */
XStatus place_block(XMem *pool, const Request *request, Block **block);

/* Counts a block as freed, and lets it go. */
void unplace_block(XMem *pool, Block *block, Stamp last_use);
void unplace_blocks(XMem *pool, Block *const *blocks, size_t count, Stamp last_use);

/* Takes the best fit among the free blocks that have memory, if there is one. */
bool take_cached(XMem *pool, Heap *heap, size_t size, Block **taken);

/* The same in the main heap, but a pool of segments overlooks no fit, however long the search. */
bool take_any_cached(XMem *pool, size_t size, Block **taken);

/* ---- room.c ---- */

/* Takes a block that take_cached could not give, by ever dearer ways. May unlock. */
XStatus room_take(XMem *pool, size_t size, XStream *stream, Effort effort, Block **block);

/* The last of those ways: trims the pool, and the others of its device. May unlock. */
XStatus room_trim_everything(XMem *pool, size_t size);

/* Takes a block from the annex, if the request would have to wait elsewhere and need not there. May unlock.
 */
bool room_take_beside(XMem *pool, size_t size, Block **block);

/* ---- evicting.c: for any pool, and not under the lock ---- */

XStatus evicting_begin(XMem *pool);
void evicting_end(XMem *pool);
size_t evicting_counter(const XMem *pool, XMemStat which);

/* As place_with, for a pool that spills and under its lock. May unlock. */
XStatus evicting_take(XMem *pool, const Request *request, size_t size, Block **block);

/* Whether it has so many small blocks that evicting some costs less than a search of all. Under the lock. */
bool pool_is_crowded(const XMem *pool);

/* ---- pressure.c: both may unlock ---- */

/* Calls the user if the request takes the pressure past the threshold. */
void pressure_warn(XMem *pool, size_t bytes, size_t size);

/* Calls the user for a request that has failed, and returns whether to try again. */
bool pressure_relieve(XMem *pool, size_t bytes);

/* ---- pending.c ---- */

/* Puts a taken block into the heap, or else on the pending list. */
void retire_block(XMem *pool, Block *block, Stamp last_use);

/* Tells a block that has just been retired, if it is pending, of one that will be some way behind it. */
void pending_foresee(Block *block, Block *later);

/* Moves pending blocks into the heap: those at the head of the list whose work is known to have ended, or
 * all that can go for a request on `stream` once the device has been asked. */
void pending_reclaim_oldest(XMem *pool);
void pending_reclaim(XMem *pool, XStream *stream);

/* Whether so much is pending that a request should rather wait than make the pool grow. */
bool pending_is_backlog(const XMem *pool);

/* Waits for the oldest pending block, or for all pending and free ones, and reclaims. May unlock. */
XStatus pending_wait_oldest(XMem *pool);
XStatus pending_wait_all(XMem *pool);

/* ---- sharing.c: the other streams that use a raw block. All but the first are for a `shared` one ---- */

XStatus sharing_add(Block *block, Stamp use);

/* When the block is freed: takes in those streams' work so far. */
void sharing_close(Block *block, Stamp last_use);

/* Whether that work has ended, if need be by asking the device. From then on the block is not shared. */
bool sharing_settle(Block *block, bool ask);

void sharing_fence(const Block *block, Fence *fence);

/* ---- ranges.c ---- */

/* Adds a range with one free block, of `size` at `offset`, and returns that; or NULL, with a cause. */
Block *range_add(XMem *pool, Heap *heap, Range range, size_t offset, size_t size);

/* Forgets the range of a free block that is all of it, and returns what it was. */
Range range_remove(XMem *pool, Block *whole);

/* Walks the free blocks of the main heap and then the annex. NULL starts the walk and ends it. */
Block *next_free_block(XMem *pool, const Block *block);

/* Counts memory taken from the system, or given back. */
void count_reserved(XMem *pool, size_t gained, size_t lost);

/* XM_ERR_NO_MEMORY if the limit, or the host's memory less what all pools hold of it, is short of `bytes`. */
XStatus check_headroom(const XMem *pool, size_t bytes);

/* ---- paging.c ---- */

/* Reserves addresses for a new pool, if it can use them and they can be had. */
XStatus paging_begin(XMem *pool);
bool paging_open_annex(XMem *pool);

static inline size_t paging_missing(const XMem *pool, size_t offset, size_t size) {
    return !pool->pages.base || offset + size <= pool->pages.solid_end
               ? 0
               : pages_missing(&pool->pages, offset, offset + size);
}

/* Maps what is missing of these addresses, which are taken. */
XStatus paging_map(XMem *pool, size_t offset, size_t size);

/* Takes a block that needs new pages. At the limit, `remap` lets it give idle pages back for them. */
XStatus paging_take(XMem *pool, Heap *heap, size_t size, bool remap, Block **taken);

/* Takes the highest room among the pages that are mapped without a gap, if there is any. */
bool paging_take_highest(XMem *pool, size_t size, Block **taken);

/* Gives idle pages back until it has `wanted` bytes. */
void paging_shed(XMem *pool, size_t wanted);

/* ---- segments.c: each may unlock ---- */

/* Takes a block from a new segment. */
XStatus segment_take(XMem *pool, size_t size, XStream *stream, Block **block);

/* Adds a free segment that holds just `size`. */
XStatus segment_add(XMem *pool, size_t size);

/* Gives idle segments back until it has `wanted` bytes. */
void segments_shed(XMem *pool, size_t wanted);

/* ---- user.c: the user's allocator. Each may unlock ---- */

/* Memory that can be used from `ready` on, or NULL with a cause. A NULL stream is the current one. */
void *user_allocate(XMem *pool, size_t bytes, size_t element_bytes, XStream *stream, Stamp *ready);
void user_free(XMem *pool, Range range, XStream *stream);
void user_trim(XMem *pool);

/* Comes before user_free: puts the stream behind the memory's last use. False during a capture. */
bool user_order_free(XMem *pool, Stamp last_use, XStream *stream);

/* Whether this thread is inside one of those. */
bool user_is_calling(void);

/* Waits until no thread is inside one for this pool. */
void user_await_calls(XMem *pool);

/* ---- placement.c ---- */

/* Takes a block from the user's placement. May unlock. */
XStatus placement_take(XMem *pool, const Request *request, size_t size, Block **block);

/* Hands spent blocks back to it, in order on `stream`, or on the current one if that is NULL. May unlock. */
void placement_return(XMem *pool, XStream *stream);

/* ---- compact.c ---- */

/* The owner of a tensor's block, or NULL. Under the owners' lock too. */
void *block_owner(const Block *block);

/* Makes a free block of `size` by the least moving that does, if that is cheaper than remapping pages. If
 * `promptly`, it leaves the blocks that the current stream would have to wait for. May unlock. */
XStatus compact_for(XMem *pool, size_t size, bool promptly);

/* Closes every gap that it can, empties one segment into the others, and says whether anything moved. If they
 * have no room, it gives the bytes that are left in that segment, and else 0. May unlock. */
XStatus compact_all(XMem *pool, bool *moved, size_t *homeless_bytes);

/* Lets the owners give back the blocks that they have had to keep. Not under the lock. */
void owners_catch_up(void);

#endif
