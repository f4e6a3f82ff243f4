#include "base/workers.h"

#include "base/size.h"
#include "test/harness.h"

SUITE("base/workers", ON_CPU);

static void count_visits(void *visits, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++)
        ((uint8_t *)visits)[i]++;
}

static void check_visited_once(const uint8_t *visits, size_t count) {
    size_t once = 0;
    while (visits[once] == 1)
        once++;
    CHECK_EQUAL(once, count);
    CHECK_EQUAL(visits[count], 0);
}

static void run_random_loops(size_t index, void *context) {
    (void)index;
    (void)context;
    for (size_t count = 0; count < 3000; count += 1 + random_below(40)) {
        uint8_t *visits = test_buffer(count + 1);
        workers_for(count, 1 + random_below(100), count_visits, visits);
        check_visited_once(visits, count);
    }
}

TEST(a_loop_visits_each_index_once) {
    run_random_loops(0, NULL);
}

TEST_WITH(a_copy_of_a_few_mib_is_dealt_evenly, FRESH) {
    CHECK_OK(xm_set_thread_count(16));
    CHECK_EQUAL(workers_copy_grain(5 * MIB), 5 * MIB / 16);
    CHECK_EQUAL(workers_copy_grain(900 * KIB), 300 * KIB);
    CHECK(workers_copy_grain(400 * KIB) >= 400 * KIB);
    CHECK_EQUAL(workers_copy_grain(GIB), 512 * KIB);
}

TEST(many_threads_run_loops_at_once) {
    run_threads(4, run_random_loops, NULL);
}

enum { ROWS = 40, COLUMNS = 500 };

static void visit_rows(void *visits, size_t begin, size_t end) {
    for (size_t row = begin; row < end; row++)
        workers_for(COLUMNS, 16, count_visits, (uint8_t *)visits + row * COLUMNS);
}

TEST(loops_nest) {
    size_t count = (size_t)ROWS * COLUMNS;
    uint8_t *visits = test_buffer(count + 1);
    workers_for(ROWS, 1, visit_rows, visits);
    check_visited_once(visits, count);
}

enum { LEVELS = 40 };

/* The first to arrive at a level opens the next, so that all are open at once. */
static void descend(void *context) {
    atomic_uint *arrivals = context;
    if ((*arrivals)++ == 0 && arrivals[1] == 0)
        workers_run(2, descend, arrivals + 1);
}

TEST(any_number_of_jobs_may_be_open) {
    atomic_uint arrivals[LEVELS + 1] = {[LEVELS] = 1};
    workers_run(2, descend, arrivals);
    for (int level = 0; level < LEVELS; level++)
        CHECK_BETWEEN(arrivals[level], 1, 2);
}
