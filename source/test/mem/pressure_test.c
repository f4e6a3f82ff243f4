/* Pressure: the figure, the callback, and what a full device does to the other pools on it. */
#include <math.h>

#include "test/sim/sim.h"
#include "test/support/recorder.h"
#include "test/support/sample.h"

SUITE("mem/pressure", ON_ALL);

#define LIMIT (8 * MIB)

static XMem *limited_pool(void) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT));
}

static XTensor *take(XMem *pool, size_t bytes) {
    return xm_empty(pool, XM_U8, XM_SHAPE((int64_t)bytes));
}

/* A user's cache, which gives up one tensor a call: to `refuge` if there is one, and else for good. */
typedef struct {
    List cached;
    size_t evicted;
    XMem *refuge;
    size_t calls, last_bytes;
    XMem *last_pool;
} Cache;

static bool evict(void *payload, XMem *pool, size_t bytes) {
    Cache *cache = payload;
    cache->calls++;
    cache->last_pool = pool;
    cache->last_bytes = bytes;
    if (cache->evicted == cache->cached.count)
        return false;
    XTensor *tensor = cache->cached.tensors[cache->evicted++];
    if (cache->refuge)
        CHECK_OK(flush_one(tensor, cache->refuge));
    else
        xm_release(tensor);
    return true;
}

/* Of tensors of 1 MiB. */
static Cache *cache_new(XMem *pool, size_t count, double threshold) {
    Cache *cache = test_buffer(sizeof *cache);
    cache->cached = samples_new(pool, count, MIB, MIB);
    CHECK_OK(xm_pool_on_pressure(pool, threshold, evict, cache));
    return cache;
}

TEST(pressure_is_the_live_share_of_the_limit) {
    XMem *pool = limited_pool();
    CHECK_NEAR(xm_pool_pressure(pool), 0, 0);
    XTensor *quarter = take(pool, LIMIT / 4);
    CHECK_NEAR(xm_pool_pressure(pool), 0.25, 0);
    CHECK_MADE(take(pool, LIMIT / 4 * 3));
    CHECK_NEAR(xm_pool_pressure(pool), 1, 0);
    xm_release(quarter);
    CHECK_NEAR(xm_pool_pressure(pool), 0.75, 0);
    CHECK_NEAR(xm_pool_pressure(NULL), 0, 0);

    CHECK_MADE(take(test_pool(), MIB));
    CHECK(xm_pool_pressure(test_pool()) > 0 && xm_pool_pressure(test_pool()) < 0.01);
}

TEST(the_callback_hears_of_each_request_that_crosses_the_threshold) {
    XMem *pool = limited_pool();
    Cache *cache = cache_new(pool, 0, 0.5);
    CHECK_MADE(take(pool, LIMIT / 2));
    CHECK_EQUAL(cache->calls, 0);
    for (size_t round = 1; round <= 3; round++) {
        XTensor *crossing = take(pool, 1000);
        CHECK_EQUAL(cache->calls, round);
        CHECK_EQUAL(cache->last_bytes, 1000);
        CHECK(cache->last_pool == pool);
        CHECK_OK(xm_free(pool, xm_alloc(pool, 2000)));
        CHECK_EQUAL(cache->calls, round);
        xm_release(crossing);
    }

    CHECK_OK(xm_pool_on_pressure(pool, 0.5, NULL, NULL));
    CHECK_MADE(take(pool, 1000));
    CHECK_NULL(take(pool, LIMIT), XM_ERR_NO_MEMORY);
    CHECK_EQUAL(cache->calls, 3);
}

TEST(the_callback_is_asked_again_until_the_request_fits) {
    XMem *pool = limited_pool();
    Cache *cache = cache_new(pool, 8, 1);
    Sample sample = sample_new(pool, 3 * MIB);
    CHECK_EQUAL(cache->evicted, 3);
    CHECK_SAMPLE(sample);
    for (size_t i = cache->evicted; i < cache->cached.count; i++)
        CHECK_SAMPLE(cache->cached.samples[i]);
}

TEST(the_callback_may_flush_what_the_pool_holds) {
    XMem *pool = limited_pool();
    Cache *cache = cache_new(pool, 8, 1);
    cache->refuge = pinned_pool();
    queue_slow_work();
    Sample sample = sample_new(pool, LIMIT);
    CHECK_SAMPLE(sample);
    CHECK_LIST(cache->cached, pinned_pool());
}

TEST(the_callback_makes_room_for_a_flush_and_for_the_copy_of_a_clone) {
    XMem *pool = limited_pool();
    Cache *cache = cache_new(pool, 8, 1);
    Sample sample = sample_new(host_pool(), 2 * MIB);
    CHECK_OK(flush_one(sample.tensor, pool));
    Sample clone = sample_clone(&sample);
    sample_rewrite(&clone);
    CHECK_EQUAL(cache->evicted, 4);
    CHECK_SAMPLE(sample);
    CHECK_SAMPLE(clone);
}

TEST(the_request_fails_once_the_callback_frees_nothing_more) {
    XMem *pool = limited_pool();
    Sample kept = sample_new(pool, 6 * MIB);
    Cache *cache = cache_new(pool, 2, 1);
    CHECK_NULL(take(pool, 3 * MIB), XM_ERR_NO_MEMORY, "xm_empty", "3145728", "8388608");
    CHECK_EQUAL(cache->evicted, 2);
    CHECK_EQUAL(cache->calls, 3);
    CHECK_SAMPLE(kept);
}

static bool allocate_and_trim(void *calls, XMem *pool, size_t bytes) {
    CHECK_EQUAL(++*(size_t *)calls, 1);
    CHECK_NULL(xm_alloc(pool, bytes), XM_ERR_NO_MEMORY);
    CHECK_OK(xm_free(pool, xm_alloc(pool, 100)));
    CHECK_OK(xm_pool_trim(pool));
    return false;
}

TEST(the_callbacks_own_requests_do_not_call_it) {
    XMem *pool = limited_pool();
    size_t *calls = test_buffer(sizeof *calls);
    CHECK_MADE(take(pool, MIB));
    CHECK_OK(xm_pool_on_pressure(pool, 1, allocate_and_trim, calls));
    CHECK_NULL(take(pool, LIMIT), XM_ERR_NO_MEMORY, "xm_empty");
    CHECK_EQUAL(*calls, 1);
}

TEST(the_callback_is_asked_before_a_placements_refusal_is_passed_on) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.placement = &recorder->allocator));
    Cache *cache = cache_new(pool, 2, 1);
    recorder->requests_left = 0;
    CHECK_NULL(take(pool, 100), XM_ERR_NO_MEMORY);
    CHECK_EQUAL(cache->evicted, 2);
}

TEST(a_threshold_lies_from_0_to_1) {
    CHECK_FAILS(xm_pool_on_pressure(test_pool(), -0.5, evict, NULL), XM_ERR_ARGUMENT, "-0.5");
    CHECK_FAILS(xm_pool_on_pressure(test_pool(), 1.5, evict, NULL), XM_ERR_ARGUMENT, "1.5");
    CHECK_FAILS(xm_pool_on_pressure(test_pool(), NAN, evict, NULL), XM_ERR_ARGUMENT, "nan");
}

static void check_other_pools_give_way(SimQuirks quirks) {
    sim_set_quirks(quirks);
    CHECK_OK(xm_pool_trim(xm_pool(test_device())));
    XMem *idle = extra_pool(test_device(), NULL);
    XMem *needy = extra_pool(test_device(), NULL);
    Cache *cache = cache_new(needy, 0, 1);
    Sample kept = sample_new(idle, 1000);
    Sample dropped = sample_new(idle, 12 * MIB);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_OK(flush_one(dropped.tensor, pinned_pool()));
    xm_release(take(peer_pool(), 12 * MIB));

    quirks.capacity = sim_used_bytes(test_device()) + 2 * MIB;
    sim_set_quirks(quirks);
    Sample sample = sample_new(needy, 10 * MIB);
    CHECK_EQUAL(cache->calls, 0);
    CHECK_BETWEEN(reserved_bytes(idle), 1000, 6 * MIB);
    CHECK(reserved_bytes(peer_pool()) >= 12 * MIB);
    CHECK_SAMPLE(sample);
    CHECK_SAMPLE(kept);
    CHECK_SAMPLE(dropped);
}

TEST_WITH(on_a_full_device_its_other_pools_give_up_their_caches_first, ON_SIM) {
    check_other_pools_give_way((SimQuirks){0});
}

TEST_WITH(pools_of_segments_give_up_their_caches_too, ON_SIM) {
    check_other_pools_give_way((SimQuirks){.refuses_ranges = true});
}

TEST(a_pool_at_its_own_limit_leaves_the_others_their_caches) {
    xm_release(take(test_pool(), 4 * MIB));
    size_t cached = reserved_bytes(test_pool());
    XMem *pool = limited_pool();
    CHECK_MADE(take(pool, MIB));
    CHECK_NULL(take(pool, LIMIT), XM_ERR_NO_MEMORY);
    CHECK_EQUAL(reserved_bytes(test_pool()), cached);
}
