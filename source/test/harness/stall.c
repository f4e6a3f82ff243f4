/* Stalls threads at random places, in a build with -fsanitize-coverage=trace-pc, which calls the hook below
 * at the start of each basic block. For some milliseconds all threads stall at the same few places, so that
 * one that is seldom passed gets its turn too. */
#include <errno.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "test/harness.h"

void __sanitizer_cov_trace_pc(void); // NOLINT(bugprone-reserved-identifier)

enum { PLACES_TO_ONE_CHOSEN = 256, BLOCKS_BETWEEN_LOOKS = 4000, PERIOD_BITS = 25 };

/* The loader runs some of the code before it has made the C library callable. */
static bool is_loaded;

__attribute__((constructor)) static void note_loaded(void) {
    is_loaded = true;
}

static _Thread_local struct {
    uint64_t period, random;
    int64_t blocks_to_look, blocks_to_spare;
} thread;

static void look_at_the_clock(void) {
    uint64_t now = nanoseconds_now();
    thread.period = now >> PERIOD_BITS;
    thread.random += now;
    thread.blocks_to_look = BLOCKS_BETWEEN_LOOKS;
}

/* For 1 us to 1 ms. The thread is then spared for a while, or a loop would hardly move. */
static void stall(void) {
    int error = errno;
    prctl(PR_SET_TIMERSLACK, 1000);
    nanosleep(&(struct timespec){.tv_nsec = 1000L << random_next(&thread.random) % 11}, NULL);
    thread.blocks_to_spare = INT64_C(64) << random_next(&thread.random) % 10;
    errno = error;
}

void __sanitizer_cov_trace_pc(void) { // NOLINT(bugprone-reserved-identifier)
    if (!is_loaded || thread.blocks_to_spare-- > 0)
        return;
    if (thread.blocks_to_look-- == 0)
        look_at_the_clock();
    uint64_t place = (uintptr_t)__builtin_return_address(0) ^ thread.period << 32;
    if (random_next(&place) % PLACES_TO_ONE_CHOSEN == 0)
        stall();
}
