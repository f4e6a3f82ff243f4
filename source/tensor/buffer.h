/* A buffer is a block of a pool, with the work that is pending on it. Lazy clones and mirrors share one.
 *
 * One lock, the ledger's, guards all buffers, storages and scopes. It is held only to look at or change those
 * records: never across a wait, a copy or a call into a pool. Only compaction, which moves blocks, and the
 * brief work behind gate_enter_idle touch data under it. */
#ifndef XMEM_TENSOR_BUFFER_H
#define XMEM_TENSOR_BUFFER_H

#include "mem/pool.h"

typedef struct Buffer {
    XMem *pool;
    char *address;
    size_t bytes;
    uint32_t refs;  /* storages whose data or mirror lies in it */
    uint32_t holds; /* calls that are using it now */
    Fence writes, reads;
    Block *block;
    uint32_t locks;              /* addresses in it that are in the user's hands */
    uint32_t version;            /* counts the uses that have been stamped */
    uint32_t writers;            /* the holds that write */
    bool read_only;              /* the caller's own memory, which counts as shared with them */
    bool forsaken;               /* by a storage whose readers are among the holds */
    struct Residence *residence; /* NULL unless its pool spills */
    union {
        struct { /* for a pass over a list to find it again */
            uint64_t mark;
            size_t place_in_list;
        };
        struct Buffer *next_dead;
    };
} Buffer;

/* Who to tell when the caller's own memory is done with. */
typedef struct {
    void (*deleter)(void *payload);
    void *payload;
    bool read_only;
} Loan;

/* Unlocking gives the blocks of buffers that have died back to their pools. */
void ledger_lock(void);
void ledger_unlock(void);

/* The first of `count` values that are greater than every record's mark. Under the lock. */
uint64_t ledger_new_marks(size_t count);

/* Lets other threads end their holds. */
void ledger_yield(void);

/* A buffer with one reference: in a pool, or over the caller's own memory, which is ready at `written`. The
 * first may be compacted only once buffer_publish has been called, and spilled only after spill_admit. Not
 * under the lock, unlike all that follows the next two. */
XStatus buffer_new(XMem *pool, const Request *request, Buffer **buffer);
XStatus buffer_borrow(const Device *device, void *memory, size_t bytes, Stamp written, Loan loan,
                      Buffer **buffer);

/* The record alone, for buffer_settle; or NULL, with a cause. One that never gets a block is discarded. */
Buffer *buffer_new_record(const XMem *pool);
void buffer_discard_record(Buffer *record);

static inline void buffer_publish(Buffer *buffer) {
    block_set_owner(buffer->block, buffer);
}

/* Its data lies in another block of its pool from now on, in which `written` is the only work. */
static inline void buffer_relocate(Buffer *buffer, Block *block, Stamp written) {
    buffer->address = block_address(block);
    buffer->writes = (Fence){{written}};
    buffer->reads = (Fence){0};
    buffer->block = block;
}

/* Makes the record stand for any other block in the same way. It ends all holds. */
static inline void buffer_settle(Buffer *buffer, XMem *pool, Block *block, size_t bytes, Stamp written) {
    buffer->pool = pool;
    buffer->bytes = bytes;
    buffer->holds = 0;
    buffer_relocate(buffer, block, written);
}

/* For a buffer without references or holds. */
void buffer_bury(Buffer *buffer);

static inline void buffer_unref(Buffer *buffer) {
    if (buffer && --buffer->refs == 0 && buffer->holds == 0)
        buffer_bury(buffer);
}

/* Whether one storage has it to itself. */
static inline bool buffer_is_private(const Buffer *buffer) {
    return buffer->refs == 1 && !buffer->forsaken && !buffer->read_only;
}

/* The bytes between `end` and the end of the block, if the buffer's data ends there, and else 0. */
static inline size_t buffer_padding(const Buffer *buffer, const char *end) {
    size_t padding = -buffer->bytes & pool_traits(buffer->pool)->padding_mask;
    return end == buffer->address + buffer->bytes && padding < 4 * KIB ? padding : 0;
}

typedef struct {
    Buffer *buffer;
    uint32_t version;
    bool writes;
} Hold;

/* For a buffer of a pool that spills, which waits for other threads' holds and must not for the caller's. */
void buffer_note_hold(Buffer *buffer);
void buffer_note_end_of_hold(Buffer *buffer);

/* Keeps the buffer alive and in place, and adds the work that the access must wait for to `earlier`. */
static inline Hold buffer_hold(Buffer *buffer, XAccess access, Fence *earlier) {
    buffer->holds++;
    if (buffer->residence)
        buffer_note_hold(buffer);
    fence_join(earlier, &buffer->writes);
    if (access & XM_WRITE) {
        fence_join(earlier, &buffer->reads);
        buffer->writers++;
    }
    return (Hold){buffer, buffer->version, access & XM_WRITE};
}

/* Adds a use to the buffer's pending work. */
static inline void buffer_stamp(Buffer *buffer, XAccess access, Stamp use) {
    fence_add(access & XM_WRITE ? &buffer->writes : &buffer->reads, pool_stamp(buffer->pool, use));
    buffer->version++;
}

/* Ends a hold whose access waited as it had to, and is done at `use`. With no access it leaves no trace. */
static inline void buffer_let_go(Hold hold, XAccess access, Stamp use) {
    Buffer *buffer = hold.buffer;
    /* A write has waited for all that was pending, unless another thread has used another view meanwhile. */
    if (access & XM_WRITE && buffer->version == hold.version)
        buffer->writes = buffer->reads = (Fence){0};
    if (access != 0)
        buffer_stamp(buffer, access, use);
    buffer->writers -= hold.writes;
    if (--buffer->holds == 0)
        buffer->forsaken = false;
    if (buffer->residence)
        buffer_note_end_of_hold(buffer);
    if (buffer->holds == 0 && buffer->refs == 0)
        buffer_bury(buffer);
}

#endif
