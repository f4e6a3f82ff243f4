/* How pools take memory from the system and give it back: growth, limits, trimming, segments and pinning. */
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("mem/growth", ON_ALL);

static size_t system_calls(const XMem *pool) {
    return xm_pool_stat(pool, XM_SYSTEM_CALLS);
}

static XMem *limited_pool(size_t limit) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit));
}

TEST(neighbours_merge_into_one_free_range) {
    skip_without_ranges();
    enum { BLOCKS = 64 };
    XMem *pool = test_pool();
    void *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = xm_alloc(pool, 256 * KIB);
    size_t calls = system_calls(pool);

    for (size_t i = 0; i < BLOCKS; i++)
        CHECK_OK(xm_free(pool, blocks[i * 37 % BLOCKS]));
    CHECK_OK(xm_free(pool, xm_alloc(pool, 256 * KIB * BLOCKS)));
    CHECK_EQUAL(system_calls(pool), calls);
}

TEST(a_steady_loop_makes_no_system_calls) {
    XMem *pool = test_pool();
    size_t calls = 0;
    for (int round = 0; round < 50; round++) {
        XScope scope = xm_scope_begin();
        for (int64_t i = 1; i <= 10; i++)
            CHECK_MADE(xm_zeros(pool, XM_F32, XM_SHAPE(i, 20000)));
        xm_scope_end(scope);
        if (round == 1)
            calls = system_calls(pool);
    }
    CHECK_EQUAL(system_calls(pool), calls);
}

TEST_WITH(without_a_limit_a_gpu_maps_long_pieces_and_gives_them_back_whole, ON_SIM) {
    skip_without_ranges();
    XMem *pool = extra_pool(test_device(), NULL);
    xm_release(xm_empty(pool, XM_U8, XM_SHAPE(81 * MIB)));
    CHECK_EQUAL(reserved_bytes(pool), 82 * MIB);
    XTensor *front = xm_empty(pool, XM_U8, XM_SHAPE(40 * MIB));
    Sample inside = sample_new(pool, 1000);
    xm_release(front);
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 32 * MIB);
    CHECK_OK(xm_pool_compact(pool));
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 2 * MIB);
    CHECK_SAMPLE(inside);
}

TEST(past_32_large_pages_a_pool_grows_and_shrinks_by_them) {
    skip_without_ranges();
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.large_page = 8 * MIB));
    Sample first = sample_new(pool, 1000);
    CHECK_EQUAL(reserved_bytes(pool), 2 * MIB);
    void *middle = xm_alloc(pool, 267 * MIB);
    Sample last = sample_new(pool, 1000);
    CHECK_EQUAL(reserved_bytes(pool), 272 * MIB);

    CHECK_OK(xm_free(pool, middle));
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 2 * MIB + 8 * MIB);
    CHECK_OK(xm_free(pool, xm_alloc(pool, 259 * MIB)));
    CHECK_EQUAL(reserved_bytes(pool), 272 * MIB);
    CHECK_SAMPLE(first);
    CHECK_SAMPLE(last);
}

TEST(a_pool_of_large_pages_moves_idle_ones_and_keeps_its_limit) {
    skip_without_ranges();
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 150 * MIB, .large_page = 4 * MIB));
    void *lead = xm_alloc(pool, 125 * MIB);
    XTensor *tensors[6] = {0};
    for (size_t round = 0; round < 60; round++) {
        XTensor **tensor = &tensors[random_below(COUNT_OF(tensors))];
        xm_release(*tensor);
        *tensor = xm_empty(pool, XM_U8, XM_SHAPE(random_between(1, 3 * MIB)));
        CHECK_MADE(*tensor);
        CHECK_OK(round % 10 == 0 ? xm_pool_trim(pool) : XM_OK);
    }
    CHECK_OK(xm_free(pool, lead));
    CHECK_OK(xm_free(pool, xm_alloc(pool, 126 * MIB)));
    CHECK(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) <= 150 * MIB);
}

TEST(a_large_page_is_a_power_of_two_of_2_mib_or_more) {
    CHECK_NULL(xm_pool_new(test_device(), XM_POOL_OPTIONS(.large_page = 3 * MIB)), XM_ERR_ARGUMENT,
               "large page");
    CHECK_NULL(xm_pool_new(test_device(), XM_POOL_OPTIONS(.large_page = MIB)), XM_ERR_ARGUMENT, "large page");
}

TEST(a_pool_for_peer_access_takes_segments_and_not_pages) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.peer_access = true));
    Sample sample = sample_new(pool, 3 * MIB);
    CHECK_BETWEEN(reserved_bytes(pool), 3 * MIB, 3 * MIB + 64 * KIB);
    CHECK_SAMPLE(sample);
}

static void check_trim_around_live_data(XMem *pool) {
    Sample first = sample_new(pool, 1000);
    XTensor *middle = xm_zeros(pool, XM_U8, XM_SHAPE(40 * MIB));
    Sample last = sample_new(pool, 3 * MIB);
    CHECK(reserved_bytes(pool) >= 43 * MIB);

    xm_release(middle);
    CHECK_OK(xm_pool_trim(pool));
    CHECK_BETWEEN(reserved_bytes(pool), live_bytes(pool), 10 * MIB);
    CHECK_SAMPLE(first);
    CHECK_SAMPLE(last);

    Sample again = sample_new(pool, 20 * MIB);
    CHECK_SAMPLE(again);
    CHECK_SAMPLE(last);
    xm_release(again.tensor);
    xm_release(first.tensor);
    xm_release(last.tensor);
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 0);
}

TEST(trim_gives_back_the_memory_between_live_blocks) {
    check_trim_around_live_data(test_pool());
}

TEST(trim_waits_for_pending_frees) {
    Sample sample = sample_new(test_pool(), 3 * MIB);
    sample_rewrite_slowly(&sample);
    xm_release(sample.tensor);
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_EQUAL(reserved_bytes(test_pool()), 0);
    CHECK_OK(xm_sync(test_device()));
}

TEST(a_full_pool_says_so_and_changes_nothing) {
    XMem *pool = limited_pool(8 * MIB);
    Sample sample = sample_new(pool, 5 * MIB);

    CHECK_NULL(xm_alloc(pool, 4 * MIB), XM_ERR_NO_MEMORY, "xm_alloc", "4194304", "5242880", "8388608");
    CHECK_NULL(xm_zeros(pool, XM_F32, XM_SHAPE(1024, 1024)), XM_ERR_NO_MEMORY, "xm_zeros", "4194304",
               "8388608");
    CHECK_EQUAL(live_bytes(pool), 5 * MIB);
    CHECK_EQUAL(live_blocks(pool), 1);
    CHECK_SAMPLE(sample);

    CHECK_OK(xm_free(pool, xm_alloc(pool, 3 * MIB)));
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 8 * MIB);
}

TEST(a_limit_below_one_page_still_serves) {
    XMem *pool = limited_pool(64 * KIB);
    Sample sample = sample_new(pool, 60 * KIB);
    CHECK_NULL(xm_alloc(pool, 8 * KIB), XM_ERR_NO_MEMORY, "8192", "65536");
    CHECK_SAMPLE(sample);
    CHECK(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) <= 64 * KIB);
}

TEST_WITH(a_pool_at_its_limit_reclaims_what_other_streams_have_freed, ON_DEVICES) {
    XMem *pool = limited_pool(4 * MIB);
    XStream *streams[] = {extra_stream(), extra_stream()};
    for (size_t round = 0; round < 4; round++) {
        CHECK_OK(xm_stream_set_current(streams[round % 2]));
        Sample sample = sample_new(pool, 3 * MIB);
        CHECK_SAMPLE(sample);
        sample_rewrite_slowly(&sample);
        xm_release(sample.tensor);
    }
}

static void check_cache_yields_to_a_larger_request(XMem *pool) {
    samples_release((List[]){samples_new(pool, 12, MIB, MIB)});
    Sample sample = sample_new(pool, 15 * MIB);
    CHECK_SAMPLE(sample);
    CHECK(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) <= 16 * MIB);
}

TEST(cached_memory_does_not_count_against_a_larger_request) {
    check_cache_yields_to_a_larger_request(limited_pool(16 * MIB));
    check_cache_yields_to_a_larger_request(
        extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 16 * MIB)));
}

TEST_WITH(the_counters_agree_with_the_device, ON_SIM) {
    size_t before = sim_used_bytes(test_device());
    XMem *pool = xm_pool_new(test_device(), NULL);
    List list = samples_new(pool, 10, 1, 3 * MIB);
    CHECK_EQUAL(sim_used_bytes(test_device()) - before, reserved_bytes(pool));
    samples_release(&list);
    CHECK_OK(xm_pool_free(pool));
    CHECK_EQUAL(sim_used_bytes(test_device()), before);
}

TEST_WITH(a_full_device_says_so_and_changes_nothing, ON_SIM) {
    CHECK_OK(xm_pool_trim(xm_pool(test_device())));
    sim_set_quirks((SimQuirks){.capacity = sim_used_bytes(test_device()) + 10 * MIB});
    Sample sample = sample_new(test_pool(), 6 * MIB);
    CHECK_NULL(xm_alloc(test_pool(), 5 * MIB), XM_ERR_NO_MEMORY, "xm_alloc", "5242880");
    CHECK_EQUAL(live_bytes(test_pool()), 6 * MIB);
    CHECK_OK(xm_free(test_pool(), xm_alloc(test_pool(), 4 * MIB)));
    CHECK_SAMPLE(sample);
}

TEST_WITH(a_pool_without_a_range_grows_by_segments, ON_SIM) {
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    check_trim_around_live_data(test_pool());
    check_cache_yields_to_a_larger_request(limited_pool(16 * MIB));

    XMem *coarse = extra_pool(test_device(), XM_POOL_OPTIONS(.step = 64 * KIB));
    CHECK_EQUAL(address_of(sample_new(coarse, 100).tensor) % (64 * KIB), 0);
}

TEST(a_pinned_pool_grows_by_segments) {
    check_trim_around_live_data(pinned_pool());
}

TEST_WITH(pinned_memory_is_not_rounded_up_to_a_power_of_two, ON_DEVICES) {
    XMem *pool = pinned_pool();
    size_t pinned_before = sim_pinned_bytes();
    char *block = xm_alloc(pool, 257 * MIB);
    CHECK_MADE(block);
    block[0] = block[257 * MIB - 1] = 1;
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 257 * MIB, 260 * MIB);
    if (test_backend() == ON_SIM)
        CHECK_BETWEEN(sim_pinned_bytes() - pinned_before, 257 * MIB, 260 * MIB);

    CHECK_OK(xm_free(pool, block));
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 0);
    CHECK(sim_pinned_bytes() <= pinned_before);
}

TEST_WITH(a_pinned_pool_says_why_it_cannot_be_had, ON_SIM) {
    sim_set_quirks((SimQuirks){.refuses_to_pin = true});
    CHECK_NULL(xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED)), XM_ERR_UNSUPPORTED, "xm_pool_new",
               "the simulated system refuses");
}
