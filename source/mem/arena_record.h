/* The inside of an arena, for source/mem/ alone.
 *
 * A free block's tag is the stamp of its last use, and passes to whoever takes it next. A freed block that
 * cannot join the heap yet is "pending": see pending.c. Functions here are called with the arena's lock held,
 * where nothing else is said. Those marked "may unlock" let it go around a wait, a callback or a slow call,
 * and return with it held again. */
#ifndef XMEM_MEM_ARENA_RECORD_H
#define XMEM_MEM_ARENA_RECORD_H

#include "base/latch.h"
#include "base/thread.h"
#include "mem/arena.h"
#include "mem/block_index.h"
#include "mem/kind.h"
#include "mem/pages.h"

/* One chain of blocks: a segment, or a part of the reserved addresses. */
typedef struct {
    Block *first; /* NULL if the entry is unused */
    void *memory; /* of a segment */
    size_t bytes; /* that were asked for; in an unused entry, the number of the next unused one */
    size_t held;  /* that count as reserved */
} Range;

/* The ranges of an arena with reserved addresses. The second takes prefetches that would otherwise land in
 * memory that queued work has freed, and so have to wait for it. */
enum { MAIN_RANGE, PREFETCH_RANGE };

struct Arena {
    Traits traits;
    XMemOptions options;
    const MemoryKind *kind;
    XAllocator allocator;            /* the options' source or placement */
    size_t guard_bytes;              /* that follow each request */
    struct Instruments *instruments; /* NULL unless blocks are traced, guarded or shown to a sanitizer */

    Latch lock; /* guards the rest */
    Counters counters;
    struct Deferred *deferred; /* by arena_give_later */
    struct {
        Block *oldest, *newest;
    } pending;
    Block *spent;   /* whole blocks of a placement, on their way back to it */
    int calls_away; /* in the user's allocator or in the background, which will take the lock again */
    bool growing;   /* a thread is getting a segment */
    BlockIndex raw; /* the blocks of xm_alloc */
    Pages pages;    /* without a base in an arena of segments */
    Range *ranges;
    uint32_t range_count, unused_range;
    size_t prefetch_bytes; /* at the end of the reserved addresses */
    Heap *prefetch_heap;   /* NULL until a prefetch needs it */
    Heap heap;
};

void give_deferred(Arena *arena);

static inline void arena_lock(Arena *arena) {
    latch_lock(&arena->lock);
    if (arena->deferred)
        give_deferred(arena);
}

static inline void arena_unlock(Arena *arena) {
    latch_unlock(&arena->lock);
}

/* Lets another thread finish something slow. */
static inline void arena_pause(Arena *arena) {
    arena_unlock(arena);
    nap();
    arena_lock(arena);
}

/* The owner of a live block, or NULL. */
static inline void *block_owner(const Block *block) {
    return block->free || block->pending || block->shared ? NULL : block->owner;
}

static inline Heap *heap_of(Arena *arena, const Block *block) {
    return arena->prefetch_heap && block->range == PREFETCH_RANGE ? arena->prefetch_heap : &arena->heap;
}

/* What a taken block counts as. */
static inline size_t counted_bytes(const Arena *arena, const Block *block) {
    return block->size - (block->guarded ? arena->guard_bytes : 0);
}

static inline size_t headroom(const Arena *arena) {
    return arena->traits.limit - min_size(arena->traits.limit, arena->counters.reserved_bytes);
}

/* ---- take.c and give.c ---- */

/* Takes a free block of the main heap that has memory. Among segments it overlooks no fit. */
bool take_any_cached(Arena *arena, size_t size, Block **taken);

/* Counts a block as freed, and retires it. */
void give_block(Arena *arena, Block *block, Stamp last_use);

/* ---- pending.c ---- */

/* Puts a taken block into the heap, or else on the pending list. */
void retire_block(Arena *arena, Block *block, Stamp last_use);

/* Tells a block that has just been retired, if it is pending, of one that will be some way behind it. */
void pending_foresee(Block *block, Block *later);

/* Moves pending blocks into the heap: those at the head of the list whose work is known to have ended, or
 * all that can go for a request on `stream` once the device has been asked. */
void pending_reclaim_oldest(Arena *arena);
void pending_reclaim(Arena *arena, XStream *stream);

/* Whether so much is pending that a request should rather wait than make the arena grow. */
bool pending_is_backlog(const Arena *arena);

/* Waits for the oldest pending block, or for all pending and free ones, and reclaims. May unlock. */
XStatus pending_wait_oldest(Arena *arena);
XStatus pending_wait_all(Arena *arena);

/* ---- sharing.c: the other streams that use a raw block. All but the first are for a `shared` one ---- */

XStatus sharing_add(Block *block, Stamp use);

/* When the block is freed: takes in those streams' work so far. */
void sharing_close(Block *block, Stamp last_use);

/* Whether that work has ended, if need be by asking the device. From then on the block is not shared. */
bool sharing_settle(Block *block, bool ask);

void sharing_fence(const Block *block, Fence *fence);

/* ---- ranges.c ---- */

/* Adds a range with one free block, of `size` at `offset`, and returns that; or NULL, with a cause. */
Block *range_add(Arena *arena, Heap *heap, Range range, size_t offset, size_t size);

/* Forgets the range of a free block that is all of it, and returns what it was. */
Range range_remove(Arena *arena, Block *whole);

/* Walks the free blocks of the main heap and then the prefetch region. NULL starts the walk and ends it. */
Block *next_free_block(Arena *arena, const Block *block);

/* Counts memory taken from the system, or given back. */
void count_reserved(Arena *arena, size_t gained, size_t lost);

/* XM_ERR_NO_MEMORY if the limit, or the host's memory less what all arenas hold of it, is short of `bytes`.
 */
XStatus check_headroom(const Arena *arena, size_t bytes);

/* ---- paging.c ---- */

/* Reserves addresses for a new arena, if it can use them and they can be had. */
XStatus paging_begin(Arena *arena);
bool paging_open_prefetch_region(Arena *arena);

static inline size_t paging_missing(const Arena *arena, size_t offset, size_t size) {
    return !arena->pages.base || offset + size <= arena->pages.solid_end
               ? 0
               : pages_missing(&arena->pages, offset, offset + size);
}

/* Maps what is missing of these addresses, which are taken. */
XStatus paging_map(Arena *arena, size_t offset, size_t size);

/* Takes a block that needs new pages. At the limit, `remap` lets it give idle pages back for them. */
XStatus paging_take(Arena *arena, Heap *heap, size_t size, bool remap, Block **taken);

/* Takes the highest room among the pages that are mapped without a gap, if there is any. */
bool paging_take_highest(Arena *arena, size_t size, Block **taken);

/* Gives idle pages back until it has `wanted` bytes. */
void paging_shed(Arena *arena, size_t wanted);

/* ---- segments.c: each may unlock ---- */

/* Takes a block from a new segment. */
XStatus segment_take(Arena *arena, size_t size, XStream *stream, Block **block);

/* Gives idle segments back until it has `wanted` bytes. */
void segments_shed(Arena *arena, size_t wanted);

/* ---- user.c: the user's allocator. Each may unlock ---- */

/* Memory that can be used from `ready` on, or NULL with a cause. A NULL stream is the current one. */
void *user_allocate(Arena *arena, size_t bytes, size_t element_bytes, XStream *stream, Stamp *ready);
void user_free(Arena *arena, Range range, XStream *stream);
void user_trim(Arena *arena);

/* Comes before user_free: puts the stream behind the memory's last use. False during a capture. */
bool user_order_free(Arena *arena, Stamp last_use, XStream *stream);

/* ---- placement.c ---- */

/* Takes a block from the user's placement. May unlock. */
XStatus placement_take(Arena *arena, const Request *request, size_t size, Block **taken);

/* Hands spent blocks back to it, in order on `stream`, or on the current one if that is NULL. May unlock. */
void placement_return(Arena *arena, XStream *stream);

#endif
