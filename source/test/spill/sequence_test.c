/* Seeded random loops under a limit, against plain copies of the values: on many streams, on many threads,
 * and with faults. */
#include "test/soak/calls.h"
#include "test/soak/loop.h"
#include "test/spill/support.h"

SUITE("spill/sequence", ON_ALL);

enum { THREADS = 4, NO_FAULTS = 0 };

static CallCounts run_loop(Loop *loop, int passes, bool steps, size_t fault_odds) {
    CallCounts counts = {0};
    calls_begin(fault_odds);
    loop_begin(loop);
    for (int pass = 0; pass < passes; pass++) {
        loop_pass(loop);
        if (steps)
            (void)DONE(xm_pool_step(loop->pool));
    }
    loop_end(loop);
    calls_end(&counts);
    return counts;
}

static void check_spilled(const XMem *pool, size_t limit) {
    CHECK(moved_so_far(pool).in > 0);
    CHECK_WITHIN_LIMIT(pool, limit);
    CHECK_EQUAL(spilled_bytes(pool), 0);
}

TEST(loops_keep_their_values_wherever_they_spill) {
    for (size_t place = PAGEABLE; place < PLACES; place++) {
        test_context("spilling to the %s pool", place_name(place));
        Loop loop = loop_new(pool_spilling_to(pool_at(place)), PART / 2 + random_below(PART));
        (void)run_loop(&loop, 6, true, NO_FAULTS);
        check_spilled(loop.pool, LIMIT);
    }
}

TEST(no_fault_loses_data) {
    const size_t limit = 64 * KIB;
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit, .spill_to = pinned_pool()));
    Loop loop = loop_new(pool, limit / 10);
    CHECK(run_loop(&loop, 150, true, 4).failed_by_fault > 0);
    check_spilled(pool, limit);
}

static void run_own_loop(size_t index, void *loops) {
    (void)run_loop((Loop *)loops + index, 12, index == 0, NO_FAULTS);
}

/* The pool holds the operands of one call, and not those of two. */
TEST(threads_take_turns_in_a_pool_that_is_just_large_enough) {
    const size_t limit = 64 * KIB;
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit, .spill_to = pinned_pool()));
    Loop loops[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        loops[i] = loop_new(pool, limit / 4);
        loops[i].shares_pool = true;
    }
    run_threads(THREADS, run_own_loop, loops);
    check_spilled(pool, limit);
}
