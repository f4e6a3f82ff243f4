/* Room in a pool, and what is moved or evicted to make it. No lock is held where nothing else is said.
 * Functions marked "may unlock" are called under the lock of the pool's buffers, and return with it held
 * again. */
#ifndef XMEM_SPILL_SPILL_H
#define XMEM_SPILL_SPILL_H

#include "buffer/move.h"

/* Two threads that each kept some data in a pool while they made room for more could wait for each other, so
 * they take turns. A thread has one turn at most, which serves for all that it does meanwhile. */
typedef struct {
    Spill *taken;
    uint64_t waiting_since; /* for other threads, over all of a call's turns; 0 at first */
} Turn;

/* ---- room.c ---- */

/* Takes a block from the pool's arena, by ever dearer ways, and with the user's help at last. */
XStatus room_take(XMem *pool, const Request *request, Block **block);

/* The same for the parts of a move that need memory. A caller that holds data meanwhile gives a turn, and
 * gets XM_ERR_IN_USE while other threads have the room. It then lets its data go, and tries again. */
XStatus room_allocate(Move *move, Turn *turn);

/* Whether the parts, for which there is no such block, may still arrive spilled. */
static inline bool move_overflows(const Move *move, XStatus status) {
    return status == XM_ERR_NO_MEMORY && move->pool->spill && move->block_parts > 1;
}

/* As xm_pool_trim and xm_pool_compact. */
XStatus pool_trim(XMem *pool);
XStatus pool_compact(XMem *pool);

/* As fence_wait. A pool that spills counts the time as a stall. */
XStatus pool_wait(XMem *pool, XStream *stream, const Fence *fence);

/* ---- batch.c ---- */

/* Pinned residences of one pool that are copied as one: a large one alone, or many small ones. */
typedef struct {
    Spill *spill;
    size_t count, bytes;
    Residence *members[SHORT_MOVE];
} Batch;

/* These three are called under the lock. The second pins and adds, unless the batch is full. The third unpins
 * all, and leaves it empty. */
void batch_begin(Batch *batch, Spill *spill);
bool batch_add(Batch *batch, Residence *residence);
void batch_end(Batch *batch);

/* The first is called under the lock, and is false if another thread has the pool's turn. */
bool turn_take(Turn *turn, Spill *spill);
void turn_end(Turn *turn);

/* Brings back the members that are away, for a call that needs them now. XM_ERR_IN_USE while other threads
 * have the room: they may be waiting for the turn, so the caller gives that up and tries again. May unlock.
 */
XStatus batch_fetch_now(const Batch *batch, Turn *turn);

/* ---- confirm.c ---- */

/* Waits for an unattended copy from a disk, into the buffer or, if that is away, into a backing. If it may
 * have failed, that one is away again, so the next reader goes to the disk and meets the failure. May unlock.
 */
XStatus spill_confirm(Buffer *buffer);

/* ---- evict.c ---- */

/* Evicts all that is idle and trims, so that a pool whose segments leave no room begins with new ones. */
XStatus spill_start_afresh(Spill *spill);

/* Brings its backing up to date, unless another thread is using that. It stays where it is. May unlock. */
XStatus spill_save(Buffer *buffer);

/* Evicts this buffer, and leaves it pinned, so that nothing fetches it ahead of time. */
XStatus spill_send_away(Buffer *buffer);

/* For a pool with a placement: evicts down to another limit, or as near to it as it can, and keeps to that.
 */
void spill_set_limit(Spill *spill, size_t limit);

/* ---- prefetch.c ---- */

/* Under the lock: notes a use by the call that has this mark, once the buffer has the locks that it keeps. */
void spill_note_use(Buffer *buffer, uint64_t call);

/* The same in the tiers below, for so many bytes copied from its backing and into it. */
void spill_note_passage(const Buffer *buffer, uint64_t call, size_t read, size_t written);

/* The same for the filling of a new buffer, of any pool. */
static inline void spill_note_filling(Buffer *buffer, uint64_t call) {
    if (buffer->residence) {
        residence_note_write(buffer->residence);
        spill_note_use(buffer, call);
    }
}

/* Under the lock: tells the schedule's clock of bytes that the computation has touched outside the pool. */
void spill_note_work(Spill *spill, size_t bytes);

/* Starts the copies that the schedule has due. What cannot be done now is left to the call that needs it.
 * NULL is ignored. */
void spill_advance(Spill *spill);

/* As xm_pool_step. */
XStatus spill_step(Spill *spill);

/* ---- reserve.c ---- */

/* From the first to the second, the room that the pool can make without asking `spill_to` for more does not
 * fall under `bytes`, or under what it is now if that is less. */
void spill_reserve(Spill *spill, size_t bytes);
void spill_unreserve(Spill *spill);

/* Backs buffers until that room is `bytes`, and gives what it has come to. XM_ERR_NO_MEMORY if `spill_to`
 * refuses first. */
XStatus spill_secure(Spill *spill, size_t bytes, size_t *secured);

/* Reserves and secures, in the tiers below, what evicting takes there. The second follows a failure too. */
XStatus spill_reserve_below(Spill *spill);
void spill_unreserve_below(Spill *spill);

#endif
