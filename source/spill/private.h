/* What the files of this folder share. Making room in a pool takes room in the one that it spills to, so they
 * call each other once for each tier. The rules of spill.h hold. */
#ifndef XMEM_SPILL_PRIVATE_H
#define XMEM_SPILL_PRIVATE_H

#include "spill/spill.h"

static inline size_t room_of(const Residence *residence) {
    return pool_round(residence->buffer->pool, residence->buffer->bytes);
}

/* The most that several members of a batch take. They share a block, of which a placement takes no part back.
 */
static inline size_t batch_room(const Spill *spill) {
    if (pool_options(spill->pool)->placement)
        return 0;
    return min_size(min_size(spill->pool->traits.limit, spill->to->traits.limit) / 32, 4 * MIB);
}

/* ---- room.c ---- */

typedef enum {
    FOR_NEW_DATA,
    FOR_BACKING,
    FOR_FETCH,
    FOR_PREFETCH /* it would rather do without than wait, or evict more than the schedule does */
} Purpose;

/* Whether this thread is making room for a request, which XM_ERR_IN_USE then sends to wait and try again. */
bool room_is_in_round(void);

/* As room_allocate. `turn` may be NULL. */
XStatus room_allocate_for(Move *move, Purpose purpose, Turn *turn);

/* ---- compact.c ---- */

/* Makes a free block of `size` by moving little, if that is cheaper than remapping pages or evicting. */
XStatus compact_for(XMem *pool, size_t size, bool promptly);
XStatus compact_all(XMem *pool, Compacted *result);

/* ---- batch.c: each is for the members that need it, and may unlock ---- */

XStatus batch_back(const Batch *batch);

/* Each starts the copies, beside the computation. The first waits for those to a disk, so that what it calls
 * saved is known to be. */
XStatus batch_save(const Batch *batch);
XStatus batch_save_ahead(const Batch *batch);
XStatus batch_prefetch(const Batch *batch);

/* ---- confirm.c ---- */

/* Under the lock: notes the unattended copies of a move that has begun when there had been so many failures.
 */
void confirm_later(Residence *residence, const Move *move, uint8_t leg, unsigned failures);

/* Waits for an unattended copy to a disk. If that may have failed, the data no longer counts as saved. */
XStatus confirm_departure(Residence *residence);

/* ---- prefetch.c ---- */

/* As spill_advance, under the lock. May unlock. */
void advance_locked(Spill *spill);

/* ---- evict.c ---- */

/* Whose data may go: that which the schedule names and no stream has to wait for; all that it names; or any.
 */
typedef enum { EVICT_READY, EVICT_SCHEDULED, EVICT_ANY } Eviction;

/* Frees one large block or a few small ones. If it finds none, it gives XM_ERR_NO_MEMORY, or XM_ERR_IN_USE if
 * other threads are only using them for now. */
XStatus spill_evict(Spill *spill, Eviction whom);

/* ---- reserve.c ---- */

/* For a block that has just been taken for new data: XM_ERR_IN_USE if other threads have reserved its room.
 */
XStatus spill_honour_reservations(Spill *spill);

#endif
