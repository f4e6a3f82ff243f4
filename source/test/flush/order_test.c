/* Flushes and prefetches against work that is still running, before and after them. */
#include <string.h>

#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("flush/order", ON_DEVICES);

typedef XStatus Move(XTensor *const *tensors, size_t count, XMem *to);

/* Each call, with a size that the caller copies alone and one that takes the workers or a DMA of its own. */
static void for_each_call_and_size(void (*body)(Move *move, size_t bytes, XMem *other)) {
    for (size_t i = 0; i < 4; i++) {
        for (size_t place = 0; place < PLACES; place++) {
            if (place == DEVICE)
                continue;
            Move *move = i % 2 ? xm_prefetch : xm_flush;
            size_t bytes = i / 2 ? 5 * MIB + 1 : 3000;
            test_context("%s of %zu bytes with %s", i % 2 ? "xm_prefetch" : "xm_flush", bytes,
                         place_name(place));
            XScope scope = xm_scope_begin();
            body(move, bytes, pool_at(place));
            xm_scope_end(scope);
        }
    }
}

/* A test whose body runs for each of those, with `other` as each pool but the one under test. */
#define ORDER_TEST(name)                                            \
    static void name##_with(Move *move, size_t bytes, XMem *other); \
    TEST(name) {                                                    \
        for_each_call_and_size(name##_with);                        \
    }                                                               \
    static void name##_with(Move *move, size_t bytes, XMem *other)

ORDER_TEST(a_download_brings_what_slow_work_writes) {
    Sample sample = sample_new(test_pool(), bytes);
    sample_rewrite_slowly(&sample);
    CHECK_OK(move(&sample.tensor, 1, other));
    CHECK_SAMPLE(sample);
}

ORDER_TEST(a_download_waits_for_a_write_on_another_stream) {
    Sample sample = sample_new(test_pool(), bytes);
    sample_rewrite_slowly(&sample);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_OK(move(&sample.tensor, 1, other));
    CHECK_SAMPLE(sample);
}

ORDER_TEST(an_upload_does_not_see_a_later_write_to_its_source) {
    Sample sample = sample_new(other, bytes);
    XTensor *left_behind = xm_clone(sample.tensor);
    queue_slow_work();
    CHECK_OK(move(&sample.tensor, 1, test_pool()));
    CHECK_OK(xm_write(left_behind, test_buffer(bytes), bytes));
    CHECK_HOLDS(left_behind, test_buffer(bytes), bytes);
    CHECK_SAMPLE(sample);
}

ORDER_TEST(a_source_is_reused_only_after_its_copy_has_ended) {
    Sample sample = sample_new(other, bytes);
    queue_slow_work();
    CHECK_OK(move(&sample.tensor, 1, test_pool()));
    Sample successor = sample_new(other, bytes);
    CHECK_SAMPLE(successor);
    CHECK_OK(move(&sample.tensor, 1, other));
    successor = sample_new(test_pool(), bytes);
    CHECK_SAMPLE(successor);
    CHECK_SAMPLE(sample);
}

ORDER_TEST(a_destination_is_written_only_after_its_last_reader) {
    Sample predecessor = sample_new(test_pool(), bytes);
    Sample copy = sample_new(test_pool(), bytes);
    Sample sample = sample_new(other, bytes);
    queue_slow_work();
    CHECK_OK(copy_one(copy.tensor, predecessor.tensor));
    xm_release(predecessor.tensor);

    CHECK_OK(move(&sample.tensor, 1, test_pool()));
    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_SAMPLE(sample);
    CHECK_HOLDS(copy.tensor, predecessor.values, bytes);
}

ORDER_TEST(data_can_be_released_and_its_pools_trimmed_on_the_way) {
    Sample sample = sample_new(other, bytes);
    queue_slow_work();
    CHECK_OK(move(&sample.tensor, 1, test_pool()));
    xm_release(sample.tensor);
    Sample successor = sample_new(test_pool(), bytes);
    CHECK_OK(xm_pool_trim(other));
    CHECK_EQUAL(reserved_bytes(other), 0);
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_SAMPLE(successor);
}

ORDER_TEST(data_can_turn_round_on_the_way) {
    Sample sample = sample_new(other, bytes);
    queue_slow_work();
    for (int round = 0; round < 3; round++) {
        CHECK_OK(move(&sample.tensor, 1, test_pool()));
        CHECK_OK(move(&sample.tensor, 1, other));
    }
    CHECK_SAMPLE(sample);
}

TEST(an_upload_of_ones_is_not_spoilt_through_a_lock_on_its_source) {
    enum { COUNT = 1 << 18 };
    float *ones = test_buffer(COUNT * sizeof *ones);
    for (size_t i = 0; i < COUNT; i++)
        ones[i] = 1;
    XTensor *source = xm_from_host(pinned_pool(), XM_F32, XM_SHAPE(COUNT), ones);
    XTensor *on_gpu = xm_empty(test_pool(), XM_F32, XM_SHAPE(COUNT));
    queue_slow_work();
    CHECK_OK(copy_one(on_gpu, source));

    float *values = xm_lock(source, XM_WRITE);
    CHECK_MADE(values);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = -1;
    CHECK_OK(xm_unlock(source));
    CHECK_HOLDS(on_gpu, ones, COUNT * sizeof *ones);
}

TEST(a_raw_host_block_is_ready_at_once) {
    Sample sample = sample_new(pinned_pool(), MIB);
    queue_slow_work();
    CHECK_OK(flush_one(sample.tensor, test_pool()));
    void *block = xm_alloc(pinned_pool(), MIB);
    CHECK_MADE(block);
    memset(block, 0, MIB);
    CHECK_OK(xm_free(pinned_pool(), block));
    CHECK_SAMPLE(sample);
}

TEST(a_producer_that_runs_ahead_does_not_grow_its_pool_without_bound) {
    XMem *pinned = extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 8 * MIB));
    List list = samples_with_room(20);
    queue_slow_work();
    while (list.count < 20) {
        samples_add(&list, sample_new(pinned, MIB));
        CHECK_OK(flush_one(list.tensors[list.count - 1], test_pool()));
    }
    CHECK_LIST(list, test_pool());
}

/* ---- what does not wait, which only the simulated device can show ---- */

TEST_WITH(a_flush_of_pinned_memory_returns_before_its_copy_has_run, ON_SIM) {
    List list = samples_new(pinned_pool(), 4, MIB, MIB);
    size_t syncs = sim_call_count(SIM_SYNC) + sim_call_count(SIM_DEVICE_SYNC);
    CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
    CHECK(sim_pending_work() > 0);
    CHECK_EQUAL(sim_call_count(SIM_SYNC) + sim_call_count(SIM_DEVICE_SYNC), syncs);
    CHECK_LIST(list, test_pool());
}

TEST_WITH(only_a_use_of_the_tensor_waits_for_its_prefetch, ON_SIM) {
    Sample sample = sample_new(pinned_pool(), MIB);
    Sample bystander = sample_new(test_pool(), 100);
    CHECK_OK(xm_prefetch(&sample.tensor, 1, test_pool()));
    sample_rewrite(&bystander);
    CHECK_SAMPLE(bystander);
    CHECK_OK(xm_stream_sync(xm_stream_current(test_device())));
    CHECK(sim_pending_work() > 0);

    CHECK_SAMPLE(sample);
    CHECK_EQUAL(sim_pending_work(), 0);
}

TEST_WITH(a_steady_loop_never_waits_for_the_whole_device, ON_SIM) {
    List list = samples_new(host_pool(), 10, 1, 100 * KIB);
    size_t syncs = sim_call_count(SIM_DEVICE_SYNC);
    for (size_t round = 0; round < 40; round++) {
        CHECK_OK((round % 3 ? xm_flush : xm_prefetch)(list.tensors, list.count, pool_at(round * 5 % PLACES)));
        samples_rewrite(&list);
    }
    CHECK_EQUAL(sim_call_count(SIM_DEVICE_SYNC), syncs);
    CHECK_LIST(list, pool_at(39 * 5 % PLACES));
}
