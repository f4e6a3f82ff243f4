/* Calls on lists change all of their tensors or none, however little room the tiers have. */
#include <sched.h>
#include <stdatomic.h>

#include "test/spill/support.h"

SUITE("spill/reserve", ON_ALL);

enum { COUNT = 3 * ROOM / 2, FLOATS = PART / sizeof(float), MOST_RAW = 64 };
typedef enum { SGD, ADAMW, COPY, STRIDED_COPY, CLIP, BACKWARD, CALLS } ListCall;

typedef struct {
    XMem *pool;
    XTensor *written[COUNT], *read[COUNT], *means[COUNT], *squares[COUNT];
    XTape *tape;
    XTensor *loss;
} Lists;

static XTensor *part_of(XMem *pool, float value) {
    XTensor *part = xm_full(pool, XM_F32, XM_SHAPE(FLOATS), value);
    CHECK_MADE(part);
    return part;
}

/* The first of each list are made last, so that they are in the pool and have no backing. */
static Lists lists_new(XMem *pool, ListCall call) {
    Lists lists = {pool};
    for (size_t i = COUNT; i-- > 0;)
        lists.read[i] = part_of(pool, 2);
    if (call == BACKWARD) {
        lists.tape = xm_tape_begin(lists.read, COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            XTensor *sum = xm_sum(lists.read[i], XM_ALL_AXES);
            lists.loss = lists.loss ? xm_add(lists.loss, sum) : sum;
        }
    }
    for (size_t i = COUNT; i-- > 0;) {
        lists.written[i] = part_of(pool, 1);
        if (call == ADAMW) {
            lists.means[i] = part_of(pool, 0);
            lists.squares[i] = part_of(pool, 0);
        }
        if (call == STRIDED_COPY && i % 2 == 1)
            lists.read[i] = xm_slice(lists.read[i], 0, 0, 1, 1);
    }
    return lists;
}

static XStatus run(Lists *lists, ListCall call) {
    switch (call) {
    case SGD:
        return xm_sgd(lists->written, lists->read, NULL, COUNT, (XSgd){.rate = 1});
    case ADAMW:
        return xm_adamw(lists->written, lists->read, lists->means, lists->squares, COUNT, 1,
                        (XAdamW){.rate = 1, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8});
    case CLIP:
        return xm_clip_norm(lists->written, COUNT, 1) ? XM_OK : xm_last_status();
    case BACKWARD:
        return xm_backward(lists->tape, lists->loss, lists->written);
    default:
        return xm_copy_many(lists->written, lists->read, COUNT);
    }
}

static void check_all_or_none(const Lists *lists, XStatus status) {
    CHECK_THAT(status == XM_OK || status == XM_ERR_NO_MEMORY, "the call gives %s", xm_status_name(status));
    size_t changed = 0;
    for (size_t i = 0; i < COUNT; i++) {
        float last = 0;
        CHECK_OK(xm_read(xm_slice(lists->written[i], 0, -1, FLOATS, 1), &last, sizeof last));
        changed += last != 1;
    }
    CHECK_EQUAL(changed, status == XM_OK ? COUNT : 0);
}

/* Another user of the last tier takes all of it but `spare` parts. */
static XStatus run_with_spare(XMem *last, XMem *pool, ListCall call, size_t spare) {
    test_context("call %d with %zu parts to spare", call, spare);
    XScope scope = xm_scope_begin();
    Lists lists = lists_new(pool, call);
    void *raw[MOST_RAW];
    size_t count = 0;
    while (count < MOST_RAW && (raw[count] = xm_alloc(last, PART)))
        count++;
    CHECK(count < MOST_RAW && count >= spare);
    for (; spare > 0; spare--)
        CHECK_OK(xm_free(last, raw[--count]));
    XStatus status = run(&lists, call);
    while (count > 0)
        CHECK_OK(xm_free(last, raw[--count]));
    check_all_or_none(&lists, status);
    xm_scope_end(scope);
    return status;
}

static void sweep_spare_room(XMem *last, XMem *pool, size_t enough) {
    for (ListCall call = 0; call < CALLS; call++) {
        CHECK(run_with_spare(last, pool, call, 0) == XM_ERR_NO_MEMORY);
        for (size_t spare = 1; spare <= 5; spare++)
            (void)run_with_spare(last, pool, call, spare);
        CHECK_OK(run_with_spare(last, pool, call, enough));
    }
}

TEST(a_list_call_changes_all_or_none_as_the_pool_that_it_spills_to_runs_full) {
    XMem *to = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = MOST_RAW * PART));
    sweep_spare_room(to, pool_spilling_to(to), COUNT + ROOM / 2);
}

TEST(a_list_call_changes_all_or_none_as_a_third_tier_runs_full) {
    XMem *last = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = MOST_RAW * PART));
    XMem *middle = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT / 2, .spill_to = last));
    sweep_spare_room(last, pool_spilling_to(middle), COUNT + ROOM);
}

TEST(a_list_call_takes_no_more_backing_than_one_step_needs) {
    XMem *to = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = MOST_RAW * PART));
    CHECK_OK(run_with_spare(to, pool_spilling_to(to), SGD, 2));
}

TEST(a_list_call_on_data_that_is_all_there_takes_no_backing) {
    XMem *pool = pool_spilling_to(host_pool());
    XTensor *parts[ROOM];
    for (size_t i = 0; i < ROOM; i++)
        parts[i] = part_of(pool, 1);
    CHECK_OK(xm_sgd(parts, parts + ROOM / 2, NULL, ROOM / 2, (XSgd){.rate = 1}));
    CHECK_EQUAL(live_bytes(host_pool()), 0);
}

/* Once written, such data needs a backing of its own. */
TEST(weights_whose_backings_are_their_mirrors_change_all_or_none) {
    XMem *to = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = (2 * COUNT + 1) * PART));
    Lists lists = lists_new(to, SGD);
    CHECK_OK(xm_mirror(lists.written, COUNT, to));
    XMem *pool = pool_spilling_to(to);
    CHECK_OK(xm_flush(lists.written, COUNT, pool));
    CHECK_OK(xm_flush(lists.read, COUNT, pool));
    XStatus status = run(&lists, SGD);
    CHECK_OK(xm_flush(lists.written, COUNT, host_pool()));
    check_all_or_none(&lists, status);
}

typedef struct {
    Lists lists;
    atomic_bool has_ended;
    XStatus status;
} Contest;

/* The second thread keeps taking what room it can get, with data that has no backing. */
static void update_or_crowd(size_t index, void *context) {
    Contest *contest = context;
    if (index == 0) {
        contest->status = run(&contest->lists, SGD);
        contest->has_ended = true;
        return;
    }
    XScope scope = xm_scope_begin();
    while (!contest->has_ended)
        if (!xm_empty(contest->lists.pool, XM_U8, XM_SHAPE(PART)))
            sched_yield();
    xm_scope_end(scope);
}

TEST(another_thread_cannot_take_the_room_of_a_list_call) {
    XMem *to = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = (2 * COUNT - 1) * PART));
    XMem *pool = pool_spilling_to(to);
    for (int round = 0; round < 20; round++) {
        XScope scope = xm_scope_begin();
        Contest contest = {lists_new(pool, SGD)};
        run_threads(2, update_or_crowd, &contest);
        check_all_or_none(&contest.lists, contest.status);
        xm_scope_end(scope);
    }
}

TEST(a_list_may_lie_in_many_pools_that_spill) {
    enum { POOLS = 20, PAIRS = 3 * POOLS };
    XTensor *to[PAIRS];
    XTensor *from[PAIRS];
    for (size_t i = 0; i < PAIRS; i++) {
        XMem *pool = i < POOLS ? pool_spilling_to(host_pool()) : xm_pool_of(to[i - POOLS]);
        to[i] = xm_zeros(pool, XM_F32, XM_SCALAR);
        from[i] = xm_full(host_pool(), XM_F32, XM_SCALAR, (double)i);
        crowd_out(pool);
    }
    CHECK_OK(xm_copy_many(to, from, PAIRS));
    for (size_t i = 0; i < PAIRS; i++) {
        float value = -1;
        CHECK_OK(xm_read(to[i], &value, sizeof value));
        CHECK(value == (float)i);
    }
}

/* The middle tier is full, and what it can send away without more room below is just the first operand. */
TEST(an_operand_in_a_lower_tier_leaves_room_to_evict_from_the_upper) {
    XMem *last = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = MOST_RAW * PART));
    XMem *middle = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = last));
    XMem *pool = pool_spilling_to(middle);
    XTensor *lower = part_of(middle, 1);
    XTensor *upper = part_of(pool, 2);
    XTensor *victim = xm_empty(pool, XM_U8, XM_SHAPE(PART));
    crowd_out(pool);
    CHECK_OK(xm_fill(victim, 3));
    crowd_out(middle);
    CHECK_OK(xm_fill(lower, 1));
    for (size_t i = 1; i < ROOM; i++) {
        part_of(middle, 0);
        part_of(pool, 0);
    }
    void *raw[MOST_RAW];
    size_t count = 0;
    while (count < MOST_RAW && (raw[count] = xm_alloc(last, PART)))
        count++;
    CHECK_OK(xm_copy_many(&lower, &upper, 1));
    float first = 0;
    CHECK_OK(xm_read(xm_slice(lower, 0, 0, 1, 1), &first, sizeof first));
    CHECK(first == 2);
    while (count > 0)
        CHECK_OK(xm_free(last, raw[--count]));
}

typedef struct {
    XMem *pools[2];
    XTensor *tensors[2];
    XStatus status[2];
    atomic_int requests;
} Trade;

/* By now the flush holds its source. */
static bool await_the_other(void *context, XMem *pool, size_t bytes) {
    Trade *trade = context;
    (void)pool;
    (void)bytes;
    for (trade->requests++; trade->requests < 2;)
        sched_yield();
    return false;
}

static void flush_across(size_t index, void *context) {
    Trade *trade = context;
    trade->status[index] = xm_flush(&trade->tensors[index], 1, trade->pools[1 - index]);
}

TEST(two_flushes_that_each_need_the_room_of_the_others_source_both_succeed) {
    Trade trade = {0};
    for (size_t i = 0; i < 2; i++) {
        trade.pools[i] = pool_spilling_to(host_pool());
        CHECK_MADE(trade.tensors[i] = xm_zeros(trade.pools[i], XM_U8, XM_SHAPE(LIMIT - 2 * PART)));
        CHECK_OK(xm_pool_on_pressure(trade.pools[i], 0.9, await_the_other, &trade));
    }
    run_threads(2, flush_across, &trade);
    for (size_t i = 0; i < 2; i++) {
        CHECK_OK(trade.status[i]);
        CHECK(xm_pool_of(trade.tensors[i]) == trade.pools[1 - i]);
    }
}
