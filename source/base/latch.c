#include "base/latch.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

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
        syscall(SYS_futex, &latch->taken, FUTEX_WAIT_PRIVATE, 1, &NAP, NULL, 0);
        latch->sleepers--;
    }
}

/* It only names the address, so the latch may have been freed already. */
void latch_wake(Latch *latch) {
    syscall(SYS_futex, &latch->taken, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

void latch_pause(Latch *latch) {
    latch_unlock(latch);
    nanosleep(&NAP, NULL);
    latch_lock(latch);
}
