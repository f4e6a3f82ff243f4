/* An arena is a pool's memory: blocks of one kind, in ranges of addresses, reused in the order of streams. It
 * grows up to its limit and then refuses. What to move or evict for room is decided in spill/.
 *
 * Each function takes the arena's lock itself. */
#ifndef XMEM_MEM_ARENA_H
#define XMEM_MEM_ARENA_H

#include <stdatomic.h>

#include "base/size.h"
#include "device/disk.h"
#include "device/fence.h"
#include "mem/heap.h"
#include "xmem/pool.h"

typedef struct Arena Arena;

/* What never changes about an arena, but for a fork. */
typedef struct {
    const Device *device;
    size_t step;
    size_t padding_mask; /* the step less 1 if a copy may run on into a block's padding, and else 0 */
    bool pinned;
    bool seamless;    /* whether one copy may run across any two blocks that touch */
    bool joins;       /* whether arena_join may be used on them */
    bool hears_locks; /* whether arena_note_lock has anyone to tell */
    bool debug;
    bool on_disk; /* only transfers reach its addresses */
    bool lost;    /* its memory has stayed with the parent of this forked process */
    size_t limit; /* the user's or the device's capacity, in whole pages */
    size_t page;  /* 0 if it grows by segments, across whose walls free room cannot be joined */
} Traits;

/* `options` may be NULL, as is `disk` unless that has the memory. An arena is freed once it has been trimmed,
 * and arena_check_returned has passed. */
Arena *arena_new(const Device *device, const XMemOptions *options, const Disk *disk);
XStatus arena_check_returned(Arena *arena);
void arena_free(Arena *arena);

const Traits *arena_traits(const Arena *arena);

/* What it was made with: the limit is 0 if none was set, and the allocators are its own copies. */
const XMemOptions *arena_options(const Arena *arena);
const char *arena_kind_name(const Arena *arena);
Disk *arena_disk(const Arena *arena); /* or NULL */

void arena_before_fork(Arena *arena);
void arena_after_fork(Arena *arena, bool in_child);

/* ---- taking and giving ---- */

typedef struct {
    size_t bytes; /* from 1 to the limit */
    size_t element_bytes;
    XStream *stream; /* on which it will first be used */
    bool beside;     /* that use is a copy beside the computation, which it should not have to wait for */
    bool raw;        /* it is known by its address from now on */
    bool high;       /* it should lie at the highest addresses, apart from other blocks */
    bool remap;      /* at the limit, idle pages may be given back for those that it lacks */
} Request;

/* Work on the memory's earlier contents may still be running, and every use must wait for the block's tag. */
XStatus arena_take(Arena *arena, const Request *request, Block **block);

/* A block's offset is its address. No bytes take a NULL block, whose address is aligned to any step. */
static inline char *block_address(const Block *block) {
    return (char *)(block ? block->offset : 2 * MIB); // NOLINT(performance-no-int-to-ptr)
}

/* Turns a taken block into `count` blocks that are given back one by one, or changes nothing. Their sizes,
 * each rounded up to the step, add up to its own. */
XStatus arena_split(Arena *arena, Block *whole, const size_t *bytes, size_t count, Block **members);

/* The reverse: joins blocks, each of which begins where the one before it ends, into the first. It touches
 * none of the records between. */
void arena_join(Arena *arena, Block *const *blocks, size_t count);

/* Gives blocks back, passing over NULL. They are reused only in order behind `last_use`. This cannot fail. */
void arena_give(Arena *arena, Block *const *blocks, size_t count, Stamp last_use);

/* The same for a caller that is unlikely to use the arena next. Another thread may do the work. */
void arena_give_later(Arena *arena, Block *const *blocks, size_t count, Stamp last_use);

/* As xm_free_on, where a NULL stream is the current one, and as xm_used_on. */
XStatus arena_give_raw(Arena *arena, void *address, Stamp last_use, XStream *stream);
XStatus arena_share_raw(Arena *arena, void *address, Stamp use);

/* For one with a placement. Returns the new limit, which is no less than what it holds. */
size_t arena_set_limit(Arena *arena, size_t limit);

/* Tells the user's placement that data in the block has been locked or unlocked. */
void arena_note_lock(Arena *arena, const Block *block, bool locked);

/* ---- making room ---- */

/* Waits for the work on all freed blocks. */
XStatus arena_wait_for_frees(Arena *arena);

/* Gives back the pages or segments that are idle now. The second waits first, as xm_pool_trim does. */
void arena_shed(Arena *arena);
XStatus arena_trim(Arena *arena);

/* Adds a free segment that holds just `size`. */
XStatus arena_add_segment(Arena *arena, size_t size);

/* Whether this thread is inside a call to a user's allocator. */
bool arena_is_calling_user(void);

/* A block can be compacted while it has an owner. Only the one who takes the owner away needs a lock. */
static inline void block_set_owner(Block *block, void *owner) {
    if (block)
        atomic_store_explicit(&block->owner, owner, memory_order_release);
}

/* The caller keeps the owners from changing their minds for as long as a compaction lasts. */
typedef struct {
    XStream *stream; /* on which the moves are queued */
    bool promptly;   /* it leaves the blocks that the stream would have to wait for */
    /* If the owner's block may move, adds the work that is pending on it to the fence and returns true. */
    bool (*lets_move)(const void *owner, Fence *pending);
    /* Its block has a new address, where its data is ready at `done`. */
    void (*follow)(void *owner, Stamp done);
} Compaction;

/* The work that moves could have to wait for. */
Fence arena_pending_work(Arena *arena, const Compaction *how);

/* Makes a free block of `size` by the least moving that does, if that is under `most_moved` bytes. */
XStatus arena_compact_for(Arena *arena, const Compaction *how, size_t size, size_t most_moved);

/* Closes every gap that it can, and empties one segment into the others. */
typedef struct {
    bool moved;
    size_t homeless_bytes; /* that are left in that segment, since the others have no room */
} Compacted;
XStatus arena_compact_all(Arena *arena, const Compaction *how, Compacted *result);

/* ---- looking inside ---- */

typedef struct {
    size_t live_bytes, live_blocks, reserved_bytes, peak_live_bytes, peak_reserved_bytes, system_calls;
    size_t raw_bytes, raw_blocks; /* among the live */
    size_t pending_bytes;         /* freed, and kept back for work on them */
    size_t freed_blocks;          /* ever */
    size_t ranges;                /* at most */
} Counters;
Counters arena_counters(Arena *arena);

/* It counts the memory that the arena has, and what a limit that the user has set still allows. */
size_t arena_largest_free(Arena *arena);

/* From 0 to 1, with `size` more bytes live. False if a placement has answered, which cannot foretell those.
 */
bool arena_pressure(Arena *arena, size_t size, double *pressure);

/* As xm_pool_check. */
XStatus arena_check_guards(Arena *arena);

typedef struct {
    const char *address;
    size_t bytes; /* in whole steps */
    enum { BLOCK_FREE, BLOCK_PENDING, BLOCK_RAW, BLOCK_TENSOR } use;
    void *owner; /* or NULL */
} BlockReport;

/* Lists the blocks, range by range in address order, without the free addresses past the last page that is
 * mapped. The caller frees the list. */
XStatus arena_list_blocks(Arena *arena, BlockReport **blocks, size_t *count);

/* Asserts that its chains of blocks and its counters agree. */
void arena_verify(Arena *arena);

#endif
