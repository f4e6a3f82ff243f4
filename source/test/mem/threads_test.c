/* One pool, and one tensor, under many threads. */
#include <string.h>

#include "test/support/sample.h"

SUITE("mem/threads", ON_ALL);

enum { THREADS = 4 };

static void use_own_stream(void) {
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
}

static void stamp_blocks(size_t index, void *pool) {
    enum { SLOTS = 16 };
    uint8_t *blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    for (size_t round = 0; round < 4000 + SLOTS; round++) {
        size_t slot = round < 4000 ? random_below(SLOTS) : round - 4000;
        uint8_t mark = (uint8_t)(index * SLOTS + slot);
        if (blocks[slot]) {
            CHECK(blocks[slot][0] == mark && memcmp(blocks[slot], blocks[slot] + 1, sizes[slot] - 1) == 0);
            CHECK_OK(xm_free(pool, blocks[slot]));
        }
        if (round >= 4000)
            continue;
        sizes[slot] = 1 + random_below(4000);
        blocks[slot] = xm_alloc(pool, sizes[slot]);
        CHECK_MADE(blocks[slot]);
        memset(blocks[slot], mark, sizes[slot]);
    }
}

TEST_WITH(no_two_threads_get_the_same_bytes, ON_CPU) {
    run_threads(THREADS, stamp_blocks, test_pool());
    CHECK_EQUAL(live_bytes(test_pool()), 0);
    CHECK_EQUAL(live_blocks(test_pool()), 0);
}

static void churn_or_trim(size_t index, void *pool) {
    use_own_stream();
    Sample kept = sample_new(pool, 1000);
    for (int round = 0; round < 60; round++) {
        Sample next = sample_new(pool, 1 + random_below(200 * KIB));
        if (index == 0 && round % 4 == 0)
            CHECK_OK(xm_pool_trim(pool));
        CHECK_SAMPLE(kept);
        sample_rewrite(&kept);
        xm_release(kept.tensor);
        kept = next;
    }
    xm_release(kept.tensor);
}

TEST(threads_fill_and_free_on_their_own_streams_while_one_trims) {
    run_threads(THREADS, churn_or_trim, test_pool());
    CHECK_EQUAL(live_bytes(test_pool()), 0);
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_EQUAL(reserved_bytes(test_pool()), 0);
}

static void read_view_and_clone(size_t index, void *context) {
    (void)index;
    const Sample *shared = context;
    use_own_stream();
    for (int round = 0; round < 40; round++) {
        XScope scope = xm_scope_begin();
        CHECK_SAMPLE(*shared);
        CHECK_HOLDS(xm_slice(shared->tensor, 0, 10, 30, 1), shared->values + 10, 20);

        Sample own = sample_clone(shared);
        random_fill(own.values, 8);
        CHECK_OK(xm_write(xm_slice(own.tensor, 0, 0, 8, 1), own.values, 8));
        CHECK_SAMPLE(own);
        xm_scope_end(scope);
    }
}

TEST(many_threads_read_view_and_clone_one_tensor) {
    Sample shared = sample_new(test_pool(), 3000);
    sample_rewrite_slowly(&shared);
    run_threads(THREADS, read_view_and_clone, &shared);
    CHECK_EQUAL(live_blocks(test_pool()), 1);
}

static void write_own_member(size_t index, void *context) {
    const List *list = context;
    use_own_stream();
    sample_rewrite(&list->samples[index]);
    CHECK_SAMPLE(list->samples[index]);
    xm_release(list->tensors[index]);
}

TEST(threads_write_and_release_clones_of_one_block) {
    for (int round = 0; round < 10; round++) {
        Sample original = sample_new(test_pool(), 20000);
        List clones = samples_with_room(THREADS);
        while (clones.count < THREADS)
            samples_add(&clones, (Sample){xm_detach(xm_clone(original.tensor)), test_buffer(original.bytes),
                                          original.bytes});
        xm_release(original.tensor);
        run_threads(THREADS, write_own_member, &clones);
        CHECK_EQUAL(live_bytes(test_pool()), 0);
    }
}

TEST(threads_write_and_release_members_of_one_packed_block) {
    for (int round = 0; round < 10; round++) {
        List list = samples_new(host_pool(), THREADS, 1, 5000);
        CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
        for (size_t i = 0; i < list.count; i++)
            xm_detach(list.tensors[i]);
        run_threads(THREADS, write_own_member, &list);
        CHECK_EQUAL(live_bytes(test_pool()), 0);
    }
}

static void flush_to_and_fro(size_t index, void *context) {
    XMem *const *pools = context;
    use_own_stream();
    XScope scope = xm_scope_begin();
    List list = samples_new(pools[index], 12, 1, index % 2 == 0 ? 4 * KIB : 600 * KIB);
    for (int round = 0; round < 12; round++) {
        XMem *to = pools[random_below(PLACES)];
        CHECK_OK((round % 3 == 0 ? xm_prefetch : xm_flush)(list.tensors, list.count, to));
        sample_rewrite(&list.samples[random_below(list.count)]);
        if (round % 4 == 3)
            CHECK_LIST(list, to);
    }
    xm_scope_end(scope);
}

TEST(threads_flush_between_the_same_pools_in_opposite_directions) {
    XMem *pools[PLACES] = {host_pool(), pinned_pool(), test_pool(), peer_pool()};
    run_threads(PLACES, flush_to_and_fro, pools);
    for (size_t place = 0; place < PLACES; place++)
        CHECK_EQUAL(live_bytes(pools[place]), 0);
}
