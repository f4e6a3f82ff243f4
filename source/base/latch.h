/* A lock for a hot path. Taking it is one atomic exchange and leaving it a plain store, which is half of what
 * a mutex costs. The price is that a wake-up can be missed, so a waiter never sleeps for long. */
#ifndef XMEM_BASE_LATCH_H
#define XMEM_BASE_LATCH_H

#include <stdatomic.h>

/* Zeroed, it is open. */
typedef struct {
    atomic_uint taken;
    atomic_uint sleepers;
} Latch;

void latch_wait(Latch *latch);
void latch_wake(Latch *latch);

static inline void latch_lock(Latch *latch) {
    if (atomic_exchange_explicit(&latch->taken, 1, memory_order_acquire))
        latch_wait(latch);
}

static inline void latch_unlock(Latch *latch) {
    unsigned sleepers = atomic_load_explicit(&latch->sleepers, memory_order_relaxed);
    atomic_store_explicit(&latch->taken, 0, memory_order_release);
    if (sleepers > 0)
        latch_wake(latch);
}

/* Lets the latch go for a moment, while another thread finishes something slow. */
void latch_pause(Latch *latch);

#endif
