/* The mover. Whatever goes from one pool or block to another goes in four steps:
 *
 *     plan      move_add for each part, and move_read once its source can be held
 *     allocate  room_allocate takes one block for all parts that need memory
 *     copy      move_copy sends the parts that come from each kind of memory as one transfer
 *     commit    move_commit gives a part's buffer its new block, and cannot fail
 *
 * and move_end gives back whatever has not been committed. So until the last step, a failure changes nothing.
 * A flush, a load, a copy and spilling differ in their sources, their targets, and what they do with the
 * buffers. Only the functions that say so are called under a lock. */
#ifndef XMEM_BUFFER_MOVE_H
#define XMEM_BUFFER_MOVE_H

#include "buffer/buffer.h"

typedef enum {
    TO_NOWHERE,    /* an empty place in the list */
    TO_NEW_BUFFER, /* a part of the new block, under a new record */
    TO_OWN_BUFFER, /* the same, under a record that leaves its old block, or has none */
    TO_ADDRESS     /* memory that the caller holds */
} Target;

enum { NO_LEG = UINT8_MAX, MOST_LEGS = 2 * MAX_GPUS + 8, SHORT_MOVE = 256 };

/* What the copy of a part needs. For thousands of small ones the cost is fetching these, */
typedef struct {
    union {
        char *to;   /* for TO_ADDRESS */
        void *note; /* the caller's, for any other target */
    };
    const char *from;
    size_t bytes;
    uint32_t padding; /* after them, that both sides own */
    uint8_t leg;
    uint8_t target;
} Part;

/* so the rest lies apart. */
typedef struct {
    void *owner;  /* the caller's */
    Buffer *from; /* held until the copy has been started, or if it is also `to`, until the commit */
    Buffer *to;
} Ends;

/* All parts that come from one kind of memory. */
typedef struct {
    Side from;
    Fence earlier;
    Stamp done;
    Stamp filled; /* the same, as far as the targets' pool has to know */
} Leg;

typedef struct {
    XMem *pool;           /* of the targets */
    bool beside;          /* the copies run beside the computation, and not on the current stream */
    bool is_unattended;   /* as a transfer is */
    bool fills_blocks;    /* its parts for addresses do so, as those of a transfer */
    size_t element_bytes; /* for a placement that is asked for one part */
    size_t count;
    size_t block_parts, block_bytes; /* that need memory, and its size; SIZE_MAX if that overflows */
    size_t new_buffers, held;        /* that move_prepare has to make, and that move_copy has to let go */
    Part *parts;
    Ends *ends;
    Block *whole;   /* until it is split */
    Block **blocks; /* after that */
    char *start;    /* of the whole */
    bool is_split;
    Stamp earlier; /* the work on the new memory's former contents */
    size_t *sizes;
    Piece *pieces;
    void *extra; /* the caller's */
    uint8_t leg_count;
    Leg legs[MOST_LEGS];
    void
        *lists[SHORT_MOVE * (sizeof(Part) + sizeof(Ends) + sizeof(Block *) + sizeof(size_t) + sizeof(Piece)) /
               sizeof(void *)];
} Move;

/* Begins a move of at most `most` parts, with so many bytes for each in `extra`. Up to SHORT_MOVE without
 * those it cannot fail. */
XStatus move_begin(Move *move, XMem *pool, size_t most, size_t extra_bytes);
void move_end(Move *move);

/* The same for one that has nothing to give back, which so needs no walk over its parts. */
static inline void move_finish(Move *move) {
    move->count = 0;
    move_end(move);
}

/* ---- plan ---- */

static inline bool part_needs_block(const Part *part) {
    return part->target == TO_NEW_BUFFER || part->target == TO_OWN_BUFFER;
}

/* Sets a part, which has no source yet. `own` is the record for TO_OWN_BUFFER. The second appends one. */
void move_set(Move *move, size_t index, Target target, size_t bytes, void *owner, Buffer *own);
static inline size_t move_add(Move *move, Target target, size_t bytes, void *owner, Buffer *own) {
    move_set(move, move->count, target, bytes, owner, own);
    return move->count++;
}

/* The number of the leg from that kind of memory. */
uint8_t move_leg(Move *move, Side from);

/* Holds a part's source, where it lies, under that one's lock. */
void move_read(Move *move, size_t index, Place from);

/* Its core, for workers that plan a long list together and add up by themselves. */
static inline void move_hold(Move *move, size_t index, Place from, uint8_t leg, Fence *earlier) {
    Part *part = &move->parts[index];
    Buffer *source = move->ends[index].from = from.buffer;
    buffer_hold(source, XM_READ, earlier);
    if (source ==
        move->ends[index].to) /* its block is freed behind the copy, which so waits for readers too */
        fence_join(earlier, &source->reads);
    part->from = place_address(from);
    part->leg = leg;
    if (part_needs_block(part))
        part->padding = (uint32_t)min_size(buffer_padding(source, part->from + part->bytes),
                                           -part->bytes & move->pool->traits.padding_mask);
}

/* The stream on which a leg's copies are queued, unless they run beside the computation. */
static inline XStream *move_stream(const Move *move, uint8_t leg) {
    return stream_current(transfer_device(pool_side(move->pool), move->legs[leg].from));
}

/* ---- copy ---- */

/* Splits the block and makes the records. It is all that can fail but the copies, and move_copy does it while
 * those run. */
XStatus move_prepare(Move *move);

/* Starts the copies of the parts that have sources, and then lets those go. */
XStatus move_copy(Move *move);

/* Its core: one transfer of a leg, for a caller that cuts the pieces by itself. */
XStatus move_transfer(Move *move, uint8_t leg, Transfer *transfer);

/* ---- commit ---- */

/* Under the lock of the pool, and of the one that the buffer leaves. The block that it had takes the new
 * one's place in `blocks`, for the caller to give back. A new buffer has no reference yet. */
static inline Buffer *move_commit(Move *move, size_t index) {
    Ends *ends = &move->ends[index];
    Buffer *buffer = ends->to;
    uint8_t leg = move->parts[index].leg;
    Stamp written = leg == NO_LEG ? move->earlier : move->legs[leg].filled;
    Block *block = move->blocks[index];
    ASSERT(move->is_split && move->pool->lock->latch.taken && buffer->pool->lock->latch.taken);
    block_set_owner(move->blocks[index] = buffer->block, NULL);
    if (ends->from == buffer) {
        ASSERT(buffer->holds == 1 && buffer->locks == 0 && !buffer->residence && !move->pool->spill);
        buffer->holds = 0;
        buffer->pool = move->pool;
        buffer_relocate(buffer, block, written);
    } else {
        buffer_settle(buffer, block, written);
    }
    ends->from = ends->to = NULL;
    return buffer;
}

#endif
