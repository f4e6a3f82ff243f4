/* Seeded random loops under a limit, against plain copies of the values: on many streams, on many threads,
 * and with faults. A loop repeats a random program, so that it is learnt, and changes it now and then. */
#include <string.h>

#include "test/sim/sim.h"
#include "test/spill/support.h"

SUITE("spill/sequence", ON_ALL);

enum { SLOTS = 24, PROGRAM_LENGTH = 40, STREAMS = 2, THREADS = 4 };

/* A tensor's elements all have one value, so that the model costs nothing. */
typedef struct {
    XMem *pool;
    XStream *streams[STREAMS];
    int64_t width;
    XTensor *tensors[SLOTS];
    int64_t values[SLOTS];
    bool has_faults;
} Loop;

typedef struct {
    size_t action, to, from;
} Line;

/* Either way the model stays in step: a failed call has changed nothing. */
static bool succeeded(const Loop *loop, XStatus status) {
    if (!loop->has_faults)
        CHECK_OK(status);
    return status == XM_OK;
}

static void replace(Loop *loop, size_t slot, XTensor *tensor, int64_t value) {
    if (!succeeded(loop, tensor ? XM_OK : xm_last_status()))
        return;
    xm_release(loop->tensors[slot]);
    loop->tensors[slot] = xm_detach(tensor);
    loop->values[slot] = value;
}

static void check_slot(const Loop *loop, size_t slot) {
    XTensor *spread = xm_slice(loop->tensors[slot], 0, 0, loop->width, (loop->width - 1) / 3);
    int64_t values[4];
    if (succeeded(loop, xm_read(spread, values, sizeof values)))
        for (size_t i = 0; i < COUNT_OF(values); i++)
            CHECK_EQUAL(values[i], loop->values[slot]);
    xm_release(spread);
}

static void run_line(Loop *loop, Line line) {
    XTensor *to = loop->tensors[line.to];
    XTensor *from = loop->tensors[line.from];
    int64_t difference = (int64_t)((uint64_t)loop->values[line.to] - (uint64_t)loop->values[line.from]);
    switch (line.action) {
    case 0:
    case 1:
        if (succeeded(loop, xm_affine_into(to, from, 1, 3)))
            loop->values[line.to] = loop->values[line.from] + 3;
        break;
    case 2:
    case 3:
        replace(loop, line.to, xm_subtract(to, from), difference);
        break;
    case 4:
        replace(loop, line.to, xm_clone(from), loop->values[line.from]);
        break;
    case 5:
        if (succeeded(loop, xm_prefetch(&to, 1, pool_at(line.from % 2))))
            while (!succeeded(loop, flush_one(to, loop->pool)))
                continue;
        break;
    case 6:
        if (xm_lock(to, XM_READ))
            CHECK_OK(xm_unlock(to));
        break;
    case 7:
        if (loop->streams[0])
            (void)succeeded(loop, xm_stream_set_current(loop->streams[line.to % STREAMS]));
        break;
    default:
        check_slot(loop, line.to);
    }
}

static Line any_line(void) {
    return (Line){random_below(9), random_below(SLOTS), random_below(SLOTS)};
}

static void plan_fault(void) {
    if (test_backend() == ON_SIM && random_below(2) == 0)
        sim_fail_nth(SIM_ANY_CALL & ~(1U << SIM_KERNEL), 1 + random_below(8));
    else
        malloc_fail_nth(1 + random_below(4));
}

static size_t end_fault(void) {
    return (size_t)malloc_stop_failing() + (test_backend() == ON_SIM && sim_stop_failing());
}

/* Returns the faults that it met. */
static size_t run_loop(Loop *loop, int passes, bool steps, bool with_faults) {
    size_t faults = 0;
    Line program[PROGRAM_LENGTH];
    for (size_t i = 0; i < PROGRAM_LENGTH; i++)
        program[i] = any_line();
    for (size_t slot = 0; slot < SLOTS; slot++)
        replace(loop, slot, xm_full(loop->pool, XM_I64, XM_SHAPE(loop->width), (double)slot), (int64_t)slot);
    for (int pass = 0; pass < passes; pass++) {
        if (random_below(3) == 0)
            program[random_below(PROGRAM_LENGTH)] = any_line();
        for (size_t i = 0; i <= PROGRAM_LENGTH; i++) {
            loop->has_faults = with_faults && random_below(4) == 0;
            if (loop->has_faults)
                plan_fault();
            if (i < PROGRAM_LENGTH)
                run_line(loop, program[i]);
            else if (steps)
                (void)succeeded(loop, xm_pool_step(loop->pool));
            faults += loop->has_faults ? end_fault() : 0;
        }
    }
    loop->has_faults = false;
    for (size_t slot = 0; slot < SLOTS; slot++) {
        check_slot(loop, slot);
        xm_release(loop->tensors[slot]);
    }
    return faults;
}

static Loop loop_new(XMem *pool, size_t bytes) {
    (void)host_pool();
    (void)pinned_pool();
    Loop loop = {pool, .width = (int64_t)(bytes / sizeof(int64_t) / 3 * 3 + 1)};
    for (size_t i = 0; test_backend() != ON_CPU && i < STREAMS; i++)
        loop.streams[i] = extra_stream();
    return loop;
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
        (void)run_loop(&loop, 6, true, false);
        check_spilled(loop.pool, LIMIT);
    }
}

TEST(no_fault_loses_data) {
    const size_t limit = 64 * KIB;
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit, .spill_to = pinned_pool()));
    Loop loop = loop_new(pool, limit / 10);
    CHECK(run_loop(&loop, 150, true, true) > 0);
    check_spilled(pool, limit);
}

static void run_own_loop(size_t index, void *loops) {
    (void)run_loop((Loop *)loops + index, 12, index == 0, false);
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(xm_stream_default(test_device())));
}

/* The pool holds the operands of one call, and not those of two. */
TEST(threads_take_turns_in_a_pool_that_is_just_large_enough) {
    const size_t limit = 64 * KIB;
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit, .spill_to = pinned_pool()));
    Loop loops[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        loops[i] = loop_new(pool, limit / 4);
    run_threads(THREADS, run_own_loop, loops);
    check_spilled(pool, limit);
}
