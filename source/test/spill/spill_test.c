/* Spilling on demand. */
#include <string.h>

#include "test/sim/sim.h"
#include "test/spill/support.h"
#include "test/support/by_hand.h"
#include "test/support/folder.h"
#include "test/support/recorder.h"

SUITE("spill/demand", ON_ALL);

static void spill_between(XMem *like, XMem *to) {
    XMemKind kind = like == pinned_pool() ? XM_PINNED : XM_PLAIN;
    XMem *pool =
        extra_pool(xm_pool_dev_id(like), XM_POOL_OPTIONS(.kind = kind, .limit = LIMIT, .spill_to = to));
    List list = samples_new(pool, 20, 1, 2 * PART);
    CHECK(spilled_bytes(pool) > 0);
    CHECK_EQUAL(live_bytes(pool) + spilled_bytes(pool), list.whole_steps);
    CHECK_LIST(list, pool);
    samples_rewrite(&list);
    CHECK_LIST(list, pool);
    CHECK_WITHIN_LIMIT(pool, LIMIT);
    samples_release(&list);
    CHECK_EQUAL(spilled_bytes(pool) + live_bytes(to), 0);
}

TEST(any_pool_spills_to_any_other) {
    for_each_direction(spill_between);
}

TEST(nothing_moves_below_the_limit) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = parts_in(pool, ROOM);
    CHECK_LIST(list, pool);
    CHECK_EQUAL(moved_so_far(pool).out + reserved_bytes(pinned_pool()), 0);
}

TEST(the_longest_unused_goes_first_and_keeps_its_pool_and_device) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = parts_in(pool, ROOM);
    CHECK_SAMPLE(list.samples[0]);
    (void)sample_new(pool, PART);
    CHECK_EQUAL(spilled_bytes(pool), PART);
    CHECK_EQUAL(live_bytes(pinned_pool()), PART);
    CHECK(xm_pool_of(list.tensors[1]) == pool);
    CHECK_EQUAL(xm_dev_id(list.tensors[1]), test_device());
    CHECK_SAMPLE(list.samples[0]);
    CHECK_EQUAL(moved_so_far(pool).misses, 0);
    CHECK_SAMPLE(list.samples[1]);
    CHECK_EQUAL(moved_so_far(pool).misses, 1);
    CHECK_EQUAL(moved_so_far(pool).in, PART);
}

TEST(unchanged_data_is_not_copied_again) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = parts_in(pool, 2 * (size_t)ROOM);
    CHECK_LIST(list, pool);
    Moved before = moved_so_far(pool);
    CHECK_EQUAL(before.out, list.bytes);
    sample_rewrite(&list.samples[3]);
    for (int round = 0; round < 2; round++)
        CHECK_LIST(list, pool);
    CHECK_EQUAL(moved_since(pool, before).out, PART);
}

TEST(small_tensors_travel_in_packed_groups) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = samples_new(pool, 1000, 1000, 1000);
    Traffic before = traffic_now();
    crowd_out(pool);
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_EQUAL(spilled_bytes(pool), list.whole_steps);
    CHECK_BETWEEN(traffic_since(before).transfers[direction_between(pool, pinned_pool())], 1, 20);
    CHECK_LIST(list, pool);
}

TEST(locked_and_raw_memory_stays_put) {
    XMem *pool = pool_spilling_to(host_pool());
    Sample locked = sample_new(pool, PART);
    void *address = xm_lock(locked.tensor, XM_READ_WRITE);
    void *raw = xm_alloc(pool, PART);
    Queue queue = current_queue(test_device());
    raw_fill(queue, raw, 7, PART);
    List list = parts_in(pool, 2 * (size_t)ROOM);
    raw_fill(queue, address, 9, PART);
    CHECK_LIST(list, pool);
    CHECK_RAW(queue, raw, bytes_of(7, PART), PART);
    CHECK_OK(xm_unlock(locked.tensor));
    CHECK_OK(xm_free(pool, raw));
    crowd_out(pool);
    CHECK_HOLDS(locked.tensor, bytes_of(9, PART), PART);
}

TEST(a_write_through_a_lock_outdates_the_spilled_copy) {
    XMem *pool = pool_spilling_to(pinned_pool());
    Sample sample = sample_new(pool, PART);
    crowd_out(pool);
    void *address = xm_lock(sample.tensor, XM_READ_WRITE);
    CHECK_RAW(current_queue(test_device()), address, sample.values, PART);
    raw_fill(current_queue(test_device()), address, 5, PART);
    CHECK_OK(xm_unlock(sample.tensor));
    crowd_out(pool);
    CHECK_HOLDS(sample.tensor, bytes_of(5, PART), PART);
}

TEST(pending_work_on_any_stream_is_waited_for) {
    XMem *pool = pool_spilling_to(pinned_pool());
    Sample sample = sample_new(pool, PART);
    XStream *other = test_backend() == ON_CPU ? NULL : extra_stream();
    sample_rewrite_slowly(&sample);
    if (other)
        CHECK_OK(xm_stream_set_current(other));
    List list = parts_in(pool, ROOM);
    CHECK_SAMPLE(sample);
    CHECK_LIST(list, pool);
}

TEST(views_clones_and_sparse_tensors_come_back) {
    XMem *pool = pool_spilling_to(pinned_pool());
    XTensor *matrix = counting_tensor(pool, XM_SHAPE(2, 2));
    XTensor *turned = xm_transpose(matrix, 0, 1);
    XTensor *clone = xm_clone(matrix);
    XTensor *sparse = xm_sparse(pool, XM_I32, XM_SHAPE(2, 2), 1, (int64_t[]){2}, (int32_t[]){40});
    crowd_out(pool);
    CHECK_EQUAL(spilled_bytes(pool), 2 * STEP);
    XTensor *late_clone = xm_clone(turned);
    CHECK_OK(xm_add_into(matrix, matrix, sparse));
    crowd_out(pool);
    CHECK_I32(turned, 0, 42, 1, 3);
    CHECK_I32(clone, 0, 1, 2, 3);
    CHECK_I32(late_clone, 0, 2, 1, 3);
}

TEST(small_additions_outdate_the_spilled_copy_too) {
    XMem *pool = pool_spilling_to(host_pool());
    XTensor *small = counting_tensor(pool, XM_SHAPE(3));
    crowd_out(pool);
    XTensor *sum = xm_add(small, small);
    CHECK_OK(xm_add_into(small, sum, sum));
    crowd_out(pool);
    CHECK_I32(xm_add(small, sum), 0, 6, 12);
}

TEST(a_locked_clone_is_split_from_data_that_has_been_spilled) {
    XMem *pool = pool_spilling_to(pinned_pool());
    Sample sample = sample_new(pool, PART);
    Sample clone = sample_clone(&sample);
    crowd_out(pool);
    CHECK_MADE(xm_lock(sample.tensor, XM_READ));
    sample_rewrite(&sample);
    CHECK_OK(xm_unlock(sample.tensor));
    crowd_out(pool);
    CHECK_SAMPLE(sample);
    CHECK_SAMPLE(clone);
}

TEST(operands_that_just_fit_are_brought_together) {
    XMem *pool = pool_spilling_to(pinned_pool());
    XShape third = XM_SHAPE((LIMIT / 3 & -STEP) / sizeof(int32_t));
    XTensor *a = counting_tensor(pool, third);
    List list = samples_new(pool, 9, 1, PART);
    XTensor *b = counting_tensor(pool, third);
    CHECK_LIST(list, pool);
    CHECK_I32(xm_slice(xm_add(a, b), 0, 5, 7, 1), 10, 12);
    CHECK_LIST(list, pool);
    CHECK_WITHIN_LIMIT(pool, LIMIT);
}

TEST(operands_that_cannot_fit_are_refused_and_nothing_is_lost) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = samples_new(pool, 2, 3 * PART, 3 * PART);
    CHECK_NULL(xm_add(list.tensors[0], list.tensors[1]), XM_ERR_NO_MEMORY, "xm_add", "own operands",
               "2359296", "2097152");
    CHECK_LIST(list, pool);

    void *raw = xm_alloc(pool, 4 * PART);
    CHECK_FAILS(xm_add_into(list.tensors[0], list.tensors[0], list.tensors[1]), XM_ERR_NO_MEMORY,
                "own operands", "locked or raw");
    CHECK_OK(xm_free(pool, raw));
    CHECK_LIST(list, pool);
    CHECK_NULL(xm_empty(pool, XM_U8, XM_SHAPE(LIMIT + 1)), XM_ERR_NO_MEMORY, "never hold");
}

TEST(workspace_never_goes_to_another_pool) {
    XMem *pool = pool_spilling_to(pinned_pool());
    XTensor *crooked = xm_slice(xm_zeros(pool, XM_F32, XM_SHAPE(512, 1000)), 1, 0, 1000, 2);
    XTensor *column = xm_zeros(pool, XM_F32, XM_SHAPE(500, 2));
    size_t system_calls = xm_pool_stat(xm_pool(test_device()), XM_SYSTEM_CALLS);
    CHECK_NULL(xm_matmul(crooked, column), XM_ERR_NO_MEMORY, "own operands");
    CHECK_EQUAL(xm_pool_stat(xm_pool(test_device()), XM_SYSTEM_CALLS), system_calls);
}

TEST(a_full_spill_pool_is_named_and_its_data_can_still_be_flushed_out) {
    XMem *to = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 2 * PART));
    XMem *pool = pool_spilling_to(to);
    List list = parts_in(pool, ROOM + 2);
    CHECK_NULL(xm_empty(pool, XM_U8, XM_SHAPE(PART)), XM_ERR_NO_MEMORY, "the pool that it spills to");
    CHECK_OK(xm_flush(list.tensors, list.count, host_pool()));
    CHECK_EQUAL(moved_so_far(pool).in + live_bytes(to) + live_bytes(pool), 0);
    CHECK_LIST(list, host_pool());
    CHECK_PACKED(list, STEP);
}

TEST(copies_of_data_that_is_back_make_way_in_the_spill_pool) {
    XMem *pool = pool_spilling_to(extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 3 * PART)));
    List list = parts_in(pool, ROOM + 2);
    for (int round = 0; round < 2; round++)
        CHECK_LIST(list, pool);
}

TEST(the_spill_pool_may_spill_in_its_turn) {
    XMem *middle =
        extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = LIMIT, .spill_to = host_pool()));
    XMem *pool = pool_spilling_to(middle);
    List list = samples_new(pool, 60, 1, PART);
    for (int round = 0; round < 2; round++) {
        samples_rewrite(&list);
        CHECK_LIST(list, pool);
    }
    CHECK(spilled_bytes(middle) > 0);
    CHECK_WITHIN_LIMIT(middle, LIMIT);
}

TEST(pools_of_segments_and_of_a_users_placement_spill_too) {
    const XAllocator *source = &recorder_new(test_pool())->allocator;
    const XAllocator *placement = &recorder_new(test_pool())->allocator;
    XMem *to = host_pool();
    XMem *pools[] = {
        extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = to, .source = source)),
        extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = to, .placement = placement)),
        extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = to, .debug = true))};
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        List list = samples_new(pools[i], 24, PART / 2, PART);
        CHECK_LIST(list, pools[i]);
        CHECK_WITHIN_LIMIT(pools[i], LIMIT);
    }
    CHECK_OK(xm_pool_check(pools[2]));
}

TEST_WITH(without_a_limit_it_spills_when_the_device_is_full, ON_SIM) {
    skip_without_ranges();
    sim_set_quirks((SimQuirks){.capacity = sim_used_bytes(test_device()) + 2 * LIMIT});
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.spill_to = pinned_pool()));
    List list = samples_new(pool, 12, 4 * PART, 4 * PART);
    CHECK(spilled_bytes(pool) > 0);
    CHECK_LIST(list, pool);
}

TEST(a_list_larger_than_the_limit_arrives_spilled) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = samples_with_room(3 * (size_t)ROOM + 1);
    for (size_t i = 0; i < 3 * (size_t)ROOM; i++)
        samples_add(&list, sample_new(i % 4 == 3 ? pool : pool_at(i % 4), i == 5 ? 0 : PART));
    samples_add(&list, sample_clone(&list.samples[0]));
    Sample left_behind = sample_clone(&list.samples[PINNED]);
    CHECK_OK(xm_flush(list.tensors, list.count, pool));
    CHECK_LIST(list, pool);
    samples_rewrite(&list);
    CHECK_LIST(list, pool);
    CHECK_SAMPLE(left_behind);
    CHECK_WITHIN_LIMIT(pool, LIMIT);

    Sample giant = sample_new(host_pool(), LIMIT + 1);
    CHECK_FAILS(flush_one(giant.tensor, pool), XM_ERR_NO_MEMORY, "never hold");
    CHECK(xm_pool_of(giant.tensor) == host_pool());
}

TEST(long_lists_are_copied_saved_loaded_and_mirrored) {
    enum { COUNT = 2 * ROOM };
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = parts_in(pool, COUNT);
    List copies = parts_in(pool, COUNT);
    CHECK_OK(xm_copy_many(copies.tensors, list.tensors, COUNT));

    char texts[COUNT][12];
    const char *names[COUNT];
    for (int i = 0; i < COUNT; i++) {
        (void)snprintf(texts[i], sizeof texts[i], "%d", i);
        names[i] = texts[i];
    }
    const char *path = path_of("spilled.safetensors");
    CHECK_OK(xm_save_safetensors(path, names, copies.tensors, COUNT, NULL));
    CHECK_OK(load_from(path, names, COUNT, pool, copies.tensors));
    CHECK_OK(xm_mirror(copies.tensors, COUNT, host_pool()));
    for (int i = 0; i < COUNT; i++) {
        CHECK(xm_pool_of(copies.tensors[i]) == pool);
        CHECK_BYTES(xm_mirror_address(copies.tensors[i]), list.samples[i].values, PART);
        CHECK_HOLDS(xm_scale(copies.tensors[i], 1), list.samples[i].values, PART);
    }
    CHECK_WITHIN_LIMIT(pool, LIMIT);
}

TEST(a_mirror_in_a_pool_that_spills_comes_back_for_its_address) {
    XMem *host = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = peer_pool()));
    Sample sample = sample_new(test_pool(), PART);
    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    crowd_out(host);
    CHECK_BYTES(xm_mirror_address(sample.tensor), sample.values, PART);
}

TEST(neither_pool_is_freed_while_it_is_needed) {
    XMem *to = xm_pool_new(XM_CPU, NULL);
    XMem *pool = xm_pool_new(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = to));
    Sample sample = sample_new(pool, PART);
    crowd_out(pool);
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "1 tensors", "262144 bytes spilled");
    xm_release(sample.tensor);
    CHECK_FAILS(xm_pool_free(to), XM_ERR_IN_USE, "spills to it");
    CHECK_OK(xm_pool_free(pool));
    CHECK_OK(xm_pool_free(to));
}

TEST(waiting_for_a_copy_counts_as_a_stall) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 8 * LIMIT, .spill_to = pinned_pool()));
    List list = samples_new(pool, 2, 5 * LIMIT, 5 * LIMIT);
    CHECK_LIST(list, pool);
    CHECK_OK(xm_sync(test_device()));
    CHECK(xm_pool_stat(pool, XM_STALL_NANOSECONDS) > 0);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_STALL_NANOSECONDS), 0);
}
