#include "device/stream.h"
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("mem/scratch", ON_ALL);

static XScratch *scratch_of(XMem *pool, size_t chunk_bytes) {
    XScratch *scratch = xm_scratch_new(pool, chunk_bytes);
    CHECK_MADE(scratch);
    return scratch;
}

TEST(requests_follow_each_other_in_whole_steps) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.step = KIB));
    XScratch *scratch = scratch_of(pool, 0);
    CHECK_EQUAL(live_bytes(pool), 0);
    char *first = xm_scratch_alloc(scratch, 1);
    CHECK_MADE(first);
    CHECK_EQUAL((uintptr_t)first % KIB, 0);
    CHECK(xm_scratch_alloc(scratch, KIB + 1) == first + KIB);
    CHECK(xm_scratch_alloc(scratch, 0) == first + 3 * KIB);
    CHECK_EQUAL(xm_scratch_used(scratch), 4 * KIB);
    CHECK_EQUAL(live_bytes(pool), MIB);
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "xm_pool_free");
    CHECK_OK(xm_scratch_free(scratch));
    CHECK_EQUAL(live_bytes(pool), 0);
}

TEST(a_stack_without_chunks_still_holds_its_pool) {
    XMem *pool = xm_pool_new(test_device(), NULL);
    XScratch *scratch = scratch_of(pool, 0);
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "xm_scratch_free");
    CHECK_OK(xm_scratch_free(scratch));
    CHECK_OK(xm_pool_free(pool));
}

TEST(marks_nest_across_chunks) {
    enum { DEPTH = 50 };
    XScratch *scratch = scratch_of(test_pool(), 3 * STEP);
    XScratchMark marks[DEPTH];
    void *blocks[DEPTH];
    for (size_t depth = 0; depth < DEPTH; depth++) {
        marks[depth] = xm_scratch_mark(scratch);
        blocks[depth] = xm_scratch_alloc(scratch, STEP);
        CHECK_MADE(blocks[depth]);
    }
    for (size_t depth = DEPTH; depth-- > 0;) {
        CHECK_OK(xm_scratch_rewind(scratch, marks[depth]));
        CHECK_EQUAL(xm_scratch_used(scratch), depth * STEP);
        CHECK(xm_scratch_alloc(scratch, STEP) == blocks[depth]);
    }
    CHECK_OK(xm_scratch_free(scratch));
}

TEST(blocks_that_are_taken_never_overlap) {
    enum { MOST = 40 };
    struct {
        XScratchMark mark;
        uintptr_t begin, end;
    } taken[MOST];
    XScratch *scratch = scratch_of(test_pool(), 4 * KIB);
    size_t count = 0;
    for (int round = 0; round < 1000; round++) {
        if (count == MOST || (count > 0 && random_below(8) == 0)) {
            count = random_below(count);
            CHECK_OK(xm_scratch_rewind(scratch, taken[count].mark));
            CHECK_OK(random_below(4) == 0 ? xm_scratch_trim(scratch) : XM_OK);
        }
        size_t bytes = 1 + random_below(random_below(4) == 0 ? 20 * KIB : KIB);
        taken[count].mark = xm_scratch_mark(scratch);
        taken[count].begin = (uintptr_t)xm_scratch_alloc(scratch, bytes);
        taken[count].end = taken[count].begin + bytes;
        CHECK(taken[count].begin != 0);
        for (size_t i = 0; i < count; i++)
            CHECK(taken[i].end <= taken[count].begin || taken[count].end <= taken[i].begin);
        count++;
    }
    CHECK_OK(xm_scratch_free(scratch));
}

TEST(a_stale_or_foreign_mark_is_refused) {
    XScratch *scratch = scratch_of(test_pool(), 0);
    XScratch *other = scratch_of(test_pool(), 0);
    XScratchMark foreign = xm_scratch_mark(other);
    XScratchMark outer = xm_scratch_mark(scratch);
    XScratchMark inner = xm_scratch_mark(scratch);
    CHECK_OK(xm_scratch_rewind(scratch, outer));
    XScratchMark fresh = xm_scratch_mark(scratch);
    CHECK_MADE(xm_scratch_alloc(scratch, 1));
    const XScratchMark wrong[] = {outer, inner, foreign, 0};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_FAILS(xm_scratch_rewind(scratch, wrong[i]), XM_ERR_ARGUMENT, "xm_scratch_rewind",
                    "1 open marks");
    CHECK_EQUAL(xm_scratch_used(scratch), STEP);
    CHECK_OK(xm_scratch_rewind(scratch, fresh));
    CHECK_OK(xm_scratch_free(scratch));
    CHECK_OK(xm_scratch_free(other));
}

static void one_pass(XScratch *scratch) {
    XScratchMark outer = xm_scratch_mark(scratch);
    for (size_t layer = 1; layer <= 5; layer++) {
        CHECK_MADE(xm_scratch_alloc(scratch, 1500));
        XScratchMark inner = xm_scratch_mark(scratch);
        CHECK_MADE(xm_scratch_alloc(scratch, layer * 3000));
        CHECK_OK(xm_scratch_rewind(scratch, inner));
    }
    CHECK_OK(xm_scratch_rewind(scratch, outer));
}

/* A new chunk would need a record. */
TEST(a_warm_loop_takes_nothing_from_the_pool) {
    XScratch *scratch = scratch_of(test_pool(), 4 * KIB);
    for (int pass = 0; pass < 3; pass++)
        one_pass(scratch);
    size_t live = live_bytes(test_pool());
    size_t mallocs = malloc_count();
    for (int pass = 0; pass < 100; pass++)
        one_pass(scratch);
    CHECK_EQUAL(malloc_count(), mallocs);
    CHECK_EQUAL(live_bytes(test_pool()), live);
    CHECK_OK(xm_scratch_trim(scratch));
    CHECK_EQUAL(live_bytes(test_pool()), 0);
    CHECK_OK(xm_scratch_free(scratch));
}

TEST(growing_requests_leave_no_trail_of_chunks) {
    XScratch *scratch = scratch_of(test_pool(), STEP);
    for (size_t bytes = KIB; bytes <= 100 * KIB; bytes += KIB) {
        XScratchMark mark = xm_scratch_mark(scratch);
        CHECK_MADE(xm_scratch_alloc(scratch, bytes));
        CHECK_OK(xm_scratch_rewind(scratch, mark));
    }
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 100 * KIB);
    CHECK_OK(xm_scratch_free(scratch));
}

TEST(a_refused_request_changes_nothing) {
    XScratch *scratch = scratch_of(extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * MIB)), 0);
    char *first = xm_scratch_alloc(scratch, 1);
    CHECK_NULL(xm_scratch_alloc(scratch, 4 * MIB), XM_ERR_NO_MEMORY, "xm_scratch_alloc");
    CHECK_NULL(xm_scratch_alloc(scratch, SIZE_MAX), XM_ERR_NO_MEMORY, "xm_scratch_alloc");
    CHECK(xm_scratch_alloc(scratch, 1) == first + STEP);
    CHECK_OK(xm_scratch_free(scratch));
}

TEST(a_null_stack_carries_the_earlier_failure) {
    XScratch *scratch = xm_scratch_new(xm_pool(-5), 0);
    CHECK_NULL(xm_scratch_alloc(scratch, 1), XM_ERR_DEVICE, "no device -5");
    CHECK_EQUAL(xm_scratch_mark(scratch), 0);
    CHECK_EQUAL(xm_scratch_used(scratch), 0);
    CHECK_FAILS(xm_scratch_rewind(scratch, 0), XM_ERR_DEVICE, "no device -5");
    CHECK_FAILS(xm_scratch_trim(scratch), XM_ERR_DEVICE, "no device -5");
    CHECK_FAILS(xm_scratch_free(scratch), XM_ERR_DEVICE, "no device -5");
}

/* Queues work on the current stream as a user's own kernels would be: unknown to the library. */
static void queue_fill(void *memory, unsigned char value) {
    Queue queue = stream_queue(xm_stream_current(test_device()));
    CHECK_OK(queue.device->backend->fill(queue, memory, value, STEP));
}

static void queue_copy(void *to, const void *from) {
    Queue queue = stream_queue(xm_stream_current(test_device()));
    CHECK_OK(queue.device->backend->copy(queue, queue.device, queue.device, (Piece){to, from, STEP}));
}

TEST_WITH(another_stream_reuses_memory_only_behind_the_first, ON_DEVICES) {
    XStream *first = extra_stream();
    XStream *second = extra_stream();
    XScratch *scratch = scratch_of(test_pool(), 0);
    XTensor *result = xm_zeros(test_pool(), XM_VEC(XM_U8, STEP), XM_SCALAR);
    uint8_t ones[STEP];
    for (size_t i = 0; i < STEP; i++)
        ones[i] = 1;
    for (int round = 0; round < 4; round++) {
        CHECK_OK(xm_stream_set_current(first));
        XScratchMark mark = xm_scratch_mark(scratch);
        void *memory = xm_scratch_alloc(scratch, STEP);
        queue_fill(memory, 1);
        CHECK_OK(xm_stream_sync(first));
        queue_slow_work();
        queue_copy(xm_lock(result, XM_WRITE), memory);
        CHECK_OK(xm_unlock(result));

        CHECK_OK(xm_stream_set_current(round % 2 == 0 ? first : second));
        CHECK_OK(xm_scratch_rewind(scratch, mark));
        CHECK_OK(xm_stream_set_current(second));
        mark = xm_scratch_mark(scratch);
        CHECK(xm_scratch_alloc(scratch, STEP) == memory);
        queue_fill(memory, 2);
        CHECK_OK(xm_stream_sync(second));
        CHECK_OK(xm_scratch_rewind(scratch, mark));
        CHECK_HOLDS(result, ones, STEP);
    }
    CHECK_OK(xm_scratch_free(scratch));
}

/* Only one call is made to fail, so a second try succeeds. */
#define RETRY(succeeds) CHECK((succeeds) || (succeeds))

static void sweep(XStream *other, void (*fail_nth)(size_t n), bool (*stop_failing)(void)) {
    bool reached = true;
    for (size_t n = 1; reached; n++) {
        test_context("failure %zu", n);
        XMem *pool = extra_pool(test_device(), NULL);
        XScratch *scratch = NULL;
        XScratchMark mark = 0;
        fail_nth(n);
        RETRY((scratch = xm_scratch_new(pool, STEP)) != NULL);
        RETRY(xm_scratch_alloc(scratch, STEP) != NULL);
        RETRY((mark = xm_scratch_mark(scratch)) != 0);
        RETRY(xm_scratch_alloc(scratch, STEP) != NULL);
        CHECK_OK(other ? xm_stream_set_current(other) : XM_OK);
        RETRY(xm_scratch_rewind(scratch, mark) == XM_OK);
        RETRY(xm_scratch_alloc(scratch, 3 * MIB) != NULL);
        CHECK_EQUAL(xm_scratch_used(scratch), STEP + 3 * MIB);
        CHECK_OK(other ? xm_stream_set_current(xm_stream_default(test_device())) : XM_OK);
        RETRY(xm_scratch_free(scratch) == XM_OK);
        reached = stop_failing();
        CHECK_EQUAL(live_bytes(pool), 0);
        CHECK_OK(xm_pool_trim(pool));
    }
}

TEST(a_stack_survives_each_failed_malloc) {
    sweep(NULL, malloc_fail_nth, malloc_stop_failing);
}

static void fail_nth_device_call(size_t n) {
    sim_fail_nth(SIM_ANY_CALL, n);
}

TEST_WITH(a_stack_survives_each_failed_call_to_the_device, ON_SIM) {
    sweep(extra_stream(), fail_nth_device_call, sim_stop_failing);
}
