/* Debug pools: poison in freed blocks, and guard bytes behind each block. */
#include <stdlib.h>

#include "test/sim/sim.h"
#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("mem/debug", ON_ALL);

static XMem *debug_pool(void) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.debug = true));
}

static void overrun(char *block, size_t bytes) {
    raw_fill(current_queue(test_device()), block, 0, bytes + 1);
}

static const char *text_of(const void *address) {
    char *text = test_buffer(32);
    snprintf(text, 32, "%p", address);
    return text;
}

TEST(a_correct_program_passes_the_check_and_counts_as_in_any_pool) {
    XMem *pool = debug_pool();
    List list = samples_scattered(pinned_pool(), 30, 1, 1000);
    for (size_t place = 0; place < PLACES; place++) {
        test_context("by way of %s", place_name(place));
        CHECK_OK(xm_flush(list.tensors, list.count, pool_at(place)));
        CHECK_OK(xm_flush(list.tensors, list.count, pool));
        CHECK_EQUAL(live_bytes(pool), list.whole_steps);
        Sample clone = sample_clone(&list.samples[place]);
        sample_rewrite_slowly(&clone);
        CHECK_OK(flush_one(list.tensors[place + 10], host_pool()));
        CHECK_OK(xm_pool_compact(pool));
        CHECK_OK(xm_pool_check(pool));
        CHECK_SAMPLE(clone);
        xm_release(clone.tensor);
    }
    CHECK_OK(xm_flush(list.tensors, list.count, pool));
    CHECK_LIST(list, pool);
    xm_release(xm_pack(list.tensors, list.count));
    CHECK_LIST(list, pool);
    samples_release(&list);
    CHECK_OK(xm_pool_check(pool));
}

TEST(a_freed_block_is_poisoned_behind_the_work_that_uses_it) {
    XMem *pool = debug_pool();
    Sample sample = sample_new(pool, 5000);
    XTensor *copy = xm_empty(test_pool(), XM_U8, XM_SHAPE(5000));
    void *address = xm_lock(sample.tensor, XM_READ);
    CHECK_OK(xm_unlock(sample.tensor));
    queue_slow_work();
    CHECK_OK(copy_one(copy, sample.tensor));
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    xm_release(sample.tensor);

    CHECK_OK(xm_sync(test_device()));
    CHECK_RAW(current_queue(test_device()), address, bytes_of(0xff, 5000), 5000);
    CHECK_HOLDS(copy, sample.values, sample.bytes);
}

TEST(an_overrun_by_one_byte_is_found_in_a_live_block_and_in_a_freed_one) {
    static const size_t sizes[] = {1, 100, STEP, 3 * STEP - 1};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        bool freed = i % 2;
        size_t bytes = sizes[i / 2];
        test_context("a %s block of %zu bytes", freed ? "freed" : "live", bytes);
        XMem *pool = debug_pool();
        char *block = xm_alloc(pool, bytes);
        Sample neighbour = sample_new(pool, 100);
        raw_fill(current_queue(test_device()), block, 0, bytes);
        CHECK_OK(xm_pool_check(pool));

        overrun(block, bytes);
        if (freed)
            CHECK_OK(xm_free(pool, block));
        CHECK_FAILS(xm_pool_check(pool), XM_ERR_ARGUMENT, "xm_pool_check", text_of(block));
        CHECK_SAMPLE(neighbour);
        CHECK_OK(freed ? xm_pool_check(pool) : xm_free(pool, block));
    }
}

TEST(an_overrun_through_a_lock_is_found) {
    XMem *pool = debug_pool();
    XTensor *tensor = xm_zeros(pool, XM_F32, XM_SHAPE(64));
    char *address = xm_lock(tensor, XM_WRITE);
    queue_slow_work();
    overrun(address, 64 * sizeof(float));
    CHECK_OK(xm_unlock(tensor));
    CHECK_FAILS(xm_pool_check(pool), XM_ERR_ARGUMENT, text_of(address));
}

TEST_WITH(guards_that_could_not_be_filled_in_raise_no_alarm, ON_SIM) {
    XMem *pool = debug_pool();
    List list = samples_new(pinned_pool(), 3, 100, 200);
    sim_fail_nth(1U << SIM_KERNEL, 1);
    CHECK_OK(xm_flush(list.tensors, list.count, pool));
    CHECK(sim_stop_failing());
    CHECK_OK(xm_pool_check(pool));
    CHECK_LIST(list, pool);
    samples_release(&list);
    CHECK_OK(xm_pool_check(pool));
}

TEST(other_pools_have_nothing_to_check) {
    CHECK_FAILS(xm_pool_check(test_pool()), XM_ERR_UNSUPPORTED, "xm_pool_check", "debug");
}

TEST_WITH(the_environment_makes_every_pool_a_debug_pool, ON_SIM | FRESH) {
    CHECK_EQUAL(setenv("XMEM_DEBUG", "1", 1), 0);
    XMem *pool = xm_pool(test_device());
    char *block = xm_alloc(pool, 100);
    overrun(block, 100);
    CHECK_OK(xm_free(pool, block));
    CHECK_FAILS(xm_pool_check(pool), XM_ERR_ARGUMENT, text_of(block));
    CHECK_OK(xm_pool_check(host_pool()));
}
