#include "base/latch.h"

#include "base/thread.h"

enum { SPINS = 200 };

static _Thread_local int held[LOCK_RANKS];

int latches_held(LockRank rank, int change) {
    return held[rank] += change;
}

bool latches_allow(LockRank rank) {
    for (LockRank lower = LOCK_LEAF; lower <= rank; lower++)
        if (held[lower] > 0)
            return false;
    return true;
}

void latch_wait(Latch *latch) {
    for (unsigned turn = 0; latch->taken || !latch_try(latch); turn += turn < SPINS) {
        if (turn < SPINS) {
            relax();
            continue;
        }
        latch->sleepers++;
        sleep_while(&latch->taken, 1, &NAP);
        latch->sleepers--;
    }
}

/* It only names the address, so the latch may have been freed already. */
void latch_wake(Latch *latch) {
    wake_sleepers(&latch->taken, 1);
}

void latch_pause(Latch *latch) {
    latch_unlock(latch);
    nap();
    latch_lock(latch);
}
