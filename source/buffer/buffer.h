/* A buffer is a block of a pool, with the work that is pending on it. Lazy clones and mirrors share one.
 *
 * The lock of its pool's buffers guards it, and functions here are called under that lock where nothing else
 * is said. It is held only to look at or change records, never across a wait or a copy. Only compaction moves
 * data under it. */
#ifndef XMEM_BUFFER_BUFFER_H
#define XMEM_BUFFER_BUFFER_H

#include "buffer/residence.h"

typedef struct Buffer {
    XMem *pool;
    char *address;
    size_t bytes;
    uint32_t refs;  /* storages whose data lies in it, or the buffer that it backs */
    uint32_t holds; /* calls that are using it now */
    Fence writes, reads;
    Block *block;         /* NULL without elements, while it is spilled, and in a foreign pool */
    uint32_t locks;       /* addresses in it that are in the user's hands */
    uint32_t version;     /* counts the uses that have been stamped */
    uint32_t writers;     /* the holds that write */
    bool read_only;       /* the caller's own memory, which counts as shared with them */
    bool stray_readers;   /* some holds are those of a storage that has left it since */
    Residence *residence; /* NULL unless its pool spills */
    union {
        uint64_t mark; /* for a pass over a list to find it again */
        struct Buffer *next_dead;
    };
} Buffer;

/* ---- the lock ---- */

static inline void buffers_lock(const XMem *pool) {
    latch_lock(&pool->lock->latch);
}

/* Unlocking gives the blocks of the buffers that have died back. The second takes two pools' locks, or one if
 * they share it. */
void buffers_unlock_both(const XMem *a, const XMem *b);
void buffers_lock_both(const XMem *a, const XMem *b);

/* Those of any pool that a capture has kept from that are tried again, then and by the second. */
extern Buffer *_Atomic postponed_buffers;
void buffers_catch_up(void);

static inline void buffers_unlock(const XMem *pool) {
    if (pool->lock->dead || postponed_buffers)
        buffers_unlock_both(pool, pool);
    else
        latch_unlock(&pool->lock->latch);
}

/* For a walk over buffers of any pools: trades the lock of `*held` for that of `pool`. Either may be NULL. */
static inline void buffers_relock(const XMem **held, const XMem *pool) {
    if (*held == pool)
        return;
    if (*held)
        buffers_unlock(*held);
    if ((*held = pool))
        buffers_lock(pool);
}

/* Lets other threads end their holds. */
void buffers_yield(const XMem *pool);

/* The first of `count` numbers that are greater than all that were given before. It needs no lock. */
uint64_t marks_new(size_t count);

/* ---- life ---- */

/* Who to tell when the caller's own memory is done with. */
typedef struct {
    void (*deleter)(void *payload);
    void *payload;
    bool read_only;
} Loan;

/* Records without references; or NULL, with a cause. The first has no block yet, and is either discarded or
 * given one by buffer_settle. The second is over memory that is ready at `written`. None needs the lock. */
Buffer *buffer_new(XMem *pool, size_t bytes);
Buffer *buffer_borrow(XMem *foreign, void *memory, size_t bytes, Stamp written, Loan loan);
void buffer_discard(Buffer *buffer);

/* The same over bytes of a file that is only read, in a pool on disk, where it takes no room. It keeps the
 * file open. */
Buffer *buffer_in_file(XMem *pool, Disk *file, size_t position, size_t bytes);

/* Its data lies in this block from now on, in which `written` is the only work. The block may be compacted at
 * once, so for a new buffer that needs no lock, in a pool that does not spill, it comes last. */
static inline void buffer_relocate(Buffer *buffer, Block *block, Stamp written) {
    buffer->address = block_address(block);
    buffer->writes = (Fence){{written}};
    buffer->reads = (Fence){0};
    buffer->block = block;
    buffer->version++;
    block_set_owner(block, buffer);
}

/* The same for a buffer that is new or spilled. A new one that has elements and gets no block is spilled. */
void buffer_settle(Buffer *buffer, Block *block, Stamp written);

/* For a buffer without references or holds. */
void buffer_bury(Buffer *buffer);

static inline void buffer_unref(Buffer *buffer) {
    ASSERT(buffer->refs > 0 && buffer->pool->lock->latch.taken);
    if (--buffer->refs == 0 && buffer->holds == 0)
        buffer_bury(buffer);
}

/* Takes a reference to the new buffer, if there is one, and lets the old one go. */
void place_set(Place *place, Place to);

/* Whether one storage has it to itself. */
static inline bool buffer_is_private(const Buffer *buffer) {
    return buffer->refs == 1 && !buffer->stray_readers && !buffer->read_only;
}

static inline char *place_address(Place place) {
    return place.buffer->address + place.start;
}

/* The bytes between `end` and the end of the block, if the buffer's data ends there, and else 0. */
static inline size_t buffer_padding(const Buffer *buffer, const char *end) {
    size_t padding = -buffer->bytes & buffer->pool->traits.padding_mask;
    return end == buffer->address + buffer->bytes && padding < 4 * KIB ? padding : 0;
}

/* ---- residence ---- */

static inline bool buffer_is_away(const Buffer *buffer) {
    return buffer->residence && buffer->residence->state == AWAY;
}

/* Where the data can be read now, without bringing it back. */
static inline Place place_at_hand(Place place) {
    while (place.buffer->residence && !residence_has_values(place.buffer->residence)) {
        Place backing = place.buffer->residence->backing;
        place = (Place){backing.buffer, backing.start + place.start};
    }
    return place;
}

/* Follows each change to the block, the locks or the backing of a buffer that has a residence. */
void residence_update(Residence *residence);

/* The backing has the buffer's present values if `saved`. */
void residence_set_backing(Residence *residence, Place backing, bool saved);

/* The first follows an eviction or a compaction: its own watcher and its lodgers' get the data's address. The
 * second is due before a write, or the buffer's end. */
void residence_tell_watchers(Residence *residence);
void residence_leave_home(Residence *residence);

/* A pin is a hold that keeps the buffer from being evicted, but lets it be compacted or be away. */
void residence_pin(Residence *residence);
void residence_unpin(Residence *residence);

/* ---- use ---- */

typedef struct {
    Buffer *buffer;
    uint32_t version;
    bool writes;
} Hold;

/* Keeps the buffer alive and in place, and adds the work that the access must wait for to `earlier`. */
static inline Hold buffer_hold(Buffer *buffer, XAccess access, Fence *earlier) {
    ASSERT(buffer->pool->lock->latch.taken && !buffer_is_away(buffer));
    buffer->holds++;
    if (buffer->residence)
        residence_note_hold(buffer->residence);
    fence_join(earlier, &buffer->writes);
    if (access & XM_WRITE) {
        fence_join(earlier, &buffer->reads);
        buffer->writers++;
    }
    return (Hold){buffer, buffer->version, access & XM_WRITE};
}

void residence_note_write(Residence *residence);

/* Adds a use to the buffer's pending work. */
static inline void buffer_stamp(Buffer *buffer, XAccess access, Stamp use) {
    fence_add(access & XM_WRITE ? &buffer->writes : &buffer->reads, pool_stamp(buffer->pool, use));
    buffer->version++;
    if (buffer->residence && access & XM_WRITE)
        residence_note_write(buffer->residence);
}

/* Ends a hold whose access waited as it had to, and is done at `use`. With no access it leaves no trace. */
static inline void buffer_release(Hold hold, XAccess access, Stamp use) {
    Buffer *buffer = hold.buffer;
    ASSERT(buffer->pool->lock->latch.taken && buffer->holds > 0 && buffer->writers >= hold.writes);
    /* A write has waited for all that was pending, unless another thread has used another view meanwhile. */
    if (access & XM_WRITE && buffer->version == hold.version)
        buffer->writes = buffer->reads = (Fence){0};
    if (access != 0)
        buffer_stamp(buffer, access, use);
    buffer->writers -= hold.writes;
    if (--buffer->holds == 0)
        buffer->stray_readers = false;
    if (buffer->residence)
        buffer->residence->own_holds -= residence_is_held_by_caller(buffer->residence);
    if (buffer->holds == 0 && buffer->refs == 0)
        buffer_bury(buffer);
}

void buffer_add_locks(Buffer *buffer, int change);

/* ---- all of a pool's buffers; not under the lock ---- */

/* In a forked child, where the calls that other threads were making will never end. */
void buffers_forget_other_threads(XMem *pool);

/* Asserts all that holds of a pool, its arena and its buffers between any two changes. */
void buffers_verify(XMem *pool);

#endif
