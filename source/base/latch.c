#include "base/latch.h"

#include "base/thread.h"

enum { SPINS = 200 };

static const struct timespec NAP = {.tv_nsec = 200000};

void latch_wait(Latch *latch) {
    for (unsigned turn = 0; latch->taken || atomic_exchange(&latch->taken, 1); turn += turn < SPINS) {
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
    nanosleep(&NAP, NULL);
    latch_lock(latch);
}
