/* A lock for a hot path. Taking it is one atomic exchange and leaving it a plain store, which is half of what
 * a mutex costs. The price is that a wake-up can be missed, so a waiter never sleeps for long. */
#ifndef XMEM_BASE_LATCH_H
#define XMEM_BASE_LATCH_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/assert.h"
#include "base/lock_order.h"

/* Zeroed, it is an open leaf. */
typedef struct {
    LockRank rank;
    atomic_uint taken;
    atomic_uint sleepers;
} Latch;

void latch_wait(Latch *latch);
void latch_wake(Latch *latch);

/* For assertions. The first changes the count of the latches of a rank that this thread holds, and returns
 * it. The second says whether it holds none of that rank or a lower one. */
int latches_held(LockRank rank, int change);
bool latches_allow(LockRank rank);

/* A second latch of one rank is only tried, so that their order does not matter. */
static inline bool latch_try(Latch *latch) {
    bool taken = !atomic_exchange_explicit(&latch->taken, 1, memory_order_acquire);
    ASSERT(!taken || latches_held(latch->rank, 1) > 0);
    return taken;
}

static inline void latch_lock(Latch *latch) {
    ASSERT(latches_allow(latch->rank));
    if (!latch_try(latch))
        latch_wait(latch);
}

static inline void latch_unlock(Latch *latch) {
    ASSERT(latch->taken && latches_held(latch->rank, -1) >= 0);
    unsigned sleepers = atomic_load_explicit(&latch->sleepers, memory_order_relaxed);
    atomic_store_explicit(&latch->taken, 0, memory_order_release);
    if (sleepers > 0)
        latch_wake(latch);
}

/* Lets the latch go for a moment, while another thread finishes something slow. */
void latch_pause(Latch *latch);

/* A fork takes all latches of a rank, by latch_wait. The child has none of their sleepers. */
static inline void latch_unlock_in_child(Latch *latch) {
    latch->sleepers = 0;
    latch_unlock(latch);
}

#endif
