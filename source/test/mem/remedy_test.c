/* Requests that only one of a pool's later remedies can serve, and those that none should try. */
#include "test/harness.h"
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("mem/remedy", ON_SIM);

static Sample sample_of_bytes(XMem *pool, size_t bytes) {
    return sample_of(pool, XM_U8, XM_SHAPE((int64_t)bytes));
}

static XTensor *take(XMem *pool, size_t bytes) {
    return xm_empty(pool, XM_U8, XM_SHAPE((int64_t)bytes));
}

TEST(a_neighbours_cache_goes_though_compaction_finds_no_memory) {
    sim_set_quirks((SimQuirks){.capacity = 64 * MIB});
    XTensor *hole = take(test_pool(), 4 * MIB);
    Sample kept = sample_of_bytes(test_pool(), 4 * MIB);
    xm_release(hole);
    CHECK_OK(xm_pool_trim(test_pool()));
    XMem *neighbour = extra_pool(test_device(), NULL);
    xm_release(take(neighbour, 60 * MIB));
    CHECK_EQUAL(xm_pool_stat(neighbour, XM_RESERVED_BYTES), 60 * MIB);

    CHECK_MADE(take(test_pool(), 8 * MIB));
    CHECK_EQUAL(xm_pool_stat(neighbour, XM_RESERVED_BYTES), 0);
    CHECK_SAMPLE(kept);
}

TEST(a_neighbour_is_compacted_when_its_gaps_fill_the_device) {
    enum { COUNT = 32 };
    sim_set_quirks((SimQuirks){.capacity = COUNT * MIB});
    XMem *neighbour = extra_pool(test_device(), NULL);
    Sample samples[COUNT];
    for (int i = 0; i < COUNT; i++)
        samples[i] = sample_of_bytes(neighbour, MIB);
    for (int i = 0; i < COUNT; i += 2)
        xm_release(samples[i].tensor);

    CHECK_MADE(take(test_pool(), 8 * MIB));
    for (int i = 1; i < COUNT; i += 2)
        CHECK_SAMPLE(samples[i]);
}

TEST(a_pool_of_segments_finds_the_one_fit_behind_many_near_ones) {
    enum { COUNT = 12 };
    const size_t near = 64 * KIB;
    const size_t fit = near + KIB;
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = MIB));
    void *gaps[COUNT];
    void *walls[COUNT + 1];
    for (int i = 0; i < COUNT; i++) {
        gaps[i] = xm_alloc(pool, i == 0 ? fit : near);
        walls[i] = xm_alloc(pool, 1);
    }
    walls[COUNT] = xm_alloc(pool, MIB - xm_pool_stat(pool, XM_LIVE_BYTES));
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(xm_free(pool, gaps[i]));

    CHECK(xm_alloc(pool, fit) == gaps[0]);
    CHECK_OK(xm_free(pool, gaps[0]));
    for (int i = 0; i <= COUNT; i++)
        CHECK_OK(xm_free(pool, walls[i]));
}

TEST(segments_that_are_over_half_full_shrink) {
    enum { COUNT = 9 };
    const size_t limit = 200 * MIB;
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit));
    XTensor *first_tenants[COUNT];
    Sample samples[COUNT];
    for (int i = 0; i < COUNT; i++)
        first_tenants[i] = take(pool, 20 * MIB);
    for (int i = 0; i < COUNT; i++) {
        xm_release(first_tenants[i]);
        samples[i] = sample_of_bytes(pool, 11 * MIB);
    }

    CHECK_MADE(take(pool, 90 * MIB));
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 189 * MIB, limit);
    for (int i = 0; i < COUNT; i++)
        CHECK_SAMPLE(samples[i]);
}

typedef struct {
    XTensor *tensors[2];
    size_t count;
} Cache;

static bool evict(void *payload, XMem *pool, size_t bytes) {
    (void)pool;
    (void)bytes;
    Cache *cache = payload;
    if (cache->count == 0)
        return false;
    xm_release(cache->tensors[--cache->count]);
    return true;
}

static Cache *cache_of_a_tensor_and_its_view(XMem *pool, size_t bytes) {
    Cache *cache = test_buffer(sizeof *cache);
    XTensor *tensor = take(pool, bytes);
    *cache = (Cache){{tensor, xm_slice(tensor, 0, 0, 5, 1)}, 2};
    CHECK_OK(xm_pool_on_pressure(pool, 0.9, evict, cache));
    return cache;
}

TEST_WITH(the_callback_is_asked_again_after_an_eviction_that_frees_no_bytes, ON_ALL) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 8 * MIB));
    Cache *cache = cache_of_a_tensor_and_its_view(pool, 8 * MIB);
    CHECK_MADE(take(pool, MIB));
    CHECK_EQUAL(cache->count, 0);
}

TEST_WITH(a_request_past_the_limit_leaves_the_users_cache_alone, ON_ALL) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 8 * MIB));
    Cache *cache = cache_of_a_tensor_and_its_view(pool, MIB);
    CHECK_NULL(take(pool, 9 * MIB), XM_ERR_NO_MEMORY, "never hold more than 8388608");
    CHECK_EQUAL(cache->count, 2);
}

TEST(a_failure_names_the_whole_pages_of_a_limit) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 200000000));
    CHECK_NULL(take(pool, 199500000), XM_ERR_NO_MEMORY, "limit of 200000000",
               "never hold more than 199229440");
    CHECK_MADE(take(pool, 199229440));
}
