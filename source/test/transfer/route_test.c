/* Lists of every build, so that each route carries some, in every direction. */
#include <string.h>

#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("transfer/route", ON_ALL);

/* Out as it lies, back as that has packed it, and out again beside the computation, written in between. */
static void check_round_trips(const List *list, XMem *from, XMem *to) {
    CHECK_OK(xm_flush(list->tensors, list->count, to));
    sample_rewrite(&list->samples[list->count / 2]);
    CHECK_OK(xm_flush(list->tensors, list->count, from));
    sample_rewrite(&list->samples[0]);
    CHECK_OK(xm_prefetch(list->tensors, list->count, to));
    CHECK_LIST(*list, to);
}

static void move_few_small(XMem *from, XMem *to) {
    List list = samples_scattered(from, 5, 1, 300);
    check_round_trips(&list, from, to);
}

TEST(a_few_small_tensors) {
    for_each_direction(move_few_small);
}

static void move_many_small(XMem *from, XMem *to) {
    List list = samples_scattered(from, 2500, 1, 2000);
    check_round_trips(&list, from, to);
}

TEST(thousands_of_small_tensors) {
    for_each_direction(move_many_small);
}

static void move_mixed_sizes(XMem *from, XMem *to) {
    const size_t sizes[] = {1,       4 * MIB + 1,   17,          64 * KIB, MIB - 1, 15, 16,
                            2 * MIB, 300 * KIB + 7, 9 * MIB - 3, 4};
    List list = samples_with_room(COUNT_OF(sizes));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        samples_add(&list, sample_new(from, sizes[i]));
    check_round_trips(&list, from, to);
}

TEST(large_tensors_among_small_ones) {
    for_each_direction(move_mixed_sizes);
}

static void move_each_size(XMem *from, XMem *to) {
    for (size_t bytes = 1; bytes <= 2 * MIB; bytes *= 2) {
        XScope scope = xm_scope_begin();
        List list = samples_scattered(from, 3, bytes, bytes + 1);
        check_round_trips(&list, from, to);
        xm_scope_end(scope);
    }
}

TEST(every_size_at_which_a_route_may_change) {
    for_each_direction(move_each_size);
}

/* Runs of bytes at every alignment on both sides, whose neighbours must stay as they are. */
static void copy_unaligned(XMem *from, XMem *to, size_t count, size_t longest) {
    size_t pitch = longest + 40;
    Sample source = sample_new(from, count * pitch);
    Sample target = sample_new(to, count * pitch);
    XTensor **src = test_buffer(count * sizeof(XTensor *));
    XTensor **dst = test_buffer(count * sizeof(XTensor *));
    for (size_t i = 0; i < count; i++) {
        size_t bytes = 1 + random_below(longest);
        size_t read_at = random_below(count) * pitch + random_below(32);
        size_t write_at = i * pitch + random_below(32);
        src[i] = xm_slice(source.tensor, 0, (int64_t)read_at, (int64_t)(read_at + bytes), 1);
        dst[i] = xm_slice(target.tensor, 0, (int64_t)write_at, (int64_t)(write_at + bytes), 1);
        memcpy(target.values + write_at, source.values + read_at, bytes);
    }
    CHECK_OK(xm_copy_many(dst, src, count));
    CHECK_SAMPLE(target);
}

static void copy_unaligned_of_each_length(XMem *from, XMem *to) {
    copy_unaligned(from, to, 3, 100);
    copy_unaligned(from, to, 3000, 70);
    copy_unaligned(from, to, 100, 40 * KIB);
    copy_unaligned(from, to, 3, 3 * MIB);
}

TEST(runs_at_any_alignment) {
    for_each_direction(copy_unaligned_of_each_length);
}

/* The bytes between neighbouring runs are live data here, and no padding that a transfer may carry along. */
static void copy_every_other_run(XMem *from, XMem *to) {
    enum { RUNS = 200, PITCH = 256, RUN = 250 };
    Sample source = sample_new(from, (size_t)RUNS * PITCH);
    Sample target = sample_new(to, (size_t)RUNS * PITCH);
    XTensor *src[RUNS];
    XTensor *dst[RUNS];
    for (int64_t i = 0; i < RUNS; i++) {
        src[i] = xm_slice(source.tensor, 0, i * PITCH, i * PITCH + RUN, 1);
        dst[i] = xm_slice(target.tensor, 0, i * PITCH, i * PITCH + RUN, 1);
        memcpy(target.values + i * PITCH, source.values + i * PITCH, RUN);
    }
    CHECK_OK(xm_copy_many(dst, src, RUNS));
    CHECK_SAMPLE(target);
}

TEST(runs_that_nearly_touch) {
    for_each_direction(copy_every_other_run);
}

TEST(between_two_pools_of_one_device) {
    XMem *neighbour = extra_pool(test_device(), NULL);
    move_many_small(test_pool(), neighbour);
    move_mixed_sizes(test_pool(), neighbour);
    copy_unaligned_of_each_length(test_pool(), neighbour);
    copy_unaligned_of_each_length(test_pool(), test_pool());
}

TEST_WITH(between_pools_of_segments, ON_SIM) {
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    for_each_direction(move_mixed_sizes);
}

/* ---- how many transfers a list takes ---- */

static uint64_t transfers_of_flush(const List *list, XMem *to) {
    XDirection direction = direction_between(xm_pool_of(list->tensors[0]), to);
    Traffic before = traffic_now();
    CHECK_OK(xm_flush(list->tensors, list->count, to));
    CHECK_OK(xm_sync(XM_CPU));
    Traffic traffic = traffic_since(before);
    CHECK_EQUAL(traffic.bytes[direction], list->bytes);
    return traffic.transfers[direction];
}

TEST_WITH(a_packed_pinned_list_is_one_transfer_each_way, ON_DEVICES) {
    List list = samples_new(host_pool(), 300, 1, 50 * KIB);
    CHECK_OK(xm_flush(list.tensors, list.count, pinned_pool()));
    CHECK_EQUAL(transfers_of_flush(&list, test_pool()), 1);
    CHECK_EQUAL(transfers_of_flush(&list, pinned_pool()), 1);
    CHECK_LIST(list, pinned_pool());
}

TEST_WITH(scattered_pinned_pieces_share_their_transfers, ON_DEVICES) {
    List list = samples_scattered(pinned_pool(), 1000, 1, 8 * KIB);
    CHECK_BETWEEN(transfers_of_flush(&list, test_pool()), 1, 16);
    CHECK_LIST(list, test_pool());
}

TEST(a_small_pageable_list_is_one_transfer_each_way) {
    List list = samples_scattered(host_pool(), 20, 1, 1000);
    CHECK_EQUAL(transfers_of_flush(&list, test_pool()), 1);
    CHECK_EQUAL(transfers_of_flush(&list, host_pool()), 1);
    CHECK_LIST(list, host_pool());
}

TEST_WITH(reads_and_writes_count_as_traffic, ON_DEVICES) {
    Traffic before = traffic_now();
    Sample sample = sample_new(test_pool(), 1001);
    sample_rewrite(&sample);
    CHECK_SAMPLE(sample);
    Traffic traffic = traffic_since(before);
    CHECK_EQUAL(traffic.bytes[XM_HOST_TO_GPU], 2002);
    CHECK_EQUAL(traffic.bytes[XM_GPU_TO_HOST], 1001);
    CHECK_EQUAL(traffic.all_bytes, 3003);
}

/* ---- staging ---- */

TEST_WITH(a_pageable_list_larger_than_the_staging_memory, HEAVY) {
    List list = samples_scattered(host_pool(), 40, 3 * MIB, 5 * MIB);
    CHECK(list.bytes > 128 * MIB);
    check_round_trips(&list, host_pool(), test_pool());
    CHECK_OK(xm_prefetch(list.tensors, list.count, host_pool()));
    CHECK_LIST(list, host_pool());
    if (test_backend() == ON_SIM)
        CHECK_BETWEEN(sim_pinned_bytes(), 1, 128 * MIB);
}

/* Each leaves the bus idle for a moment. */
TEST_WITH(a_long_pageable_list_takes_few_transfers, HEAVY) {
    List list = samples_scattered(host_pool(), 80, MIB, MIB);
    Traffic before = traffic_now();
    CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
    CHECK_OK(xm_flush(list.tensors, list.count, host_pool()));
    Traffic traffic = traffic_since(before);
    CHECK_BETWEEN(traffic.transfers[direction_between(host_pool(), test_pool())], 1, 24);
    CHECK_BETWEEN(traffic.transfers[direction_between(test_pool(), host_pool())], 1, 24);
    CHECK_LIST(list, host_pool());
}

TEST_WITH(a_flush_works_where_memory_cannot_be_pinned, ON_SIM | FRESH) {
    sim_set_quirks((SimQuirks){.refuses_to_pin = true});
    XMem *host = host_pool();
    XMem *const pairs[][2] = {{host, test_pool()}, {test_pool(), host}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        move_few_small(pairs[i][0], pairs[i][1]);
        move_mixed_sizes(pairs[i][0], pairs[i][1]);
        copy_unaligned_of_each_length(pairs[i][0], pairs[i][1]);
    }

    /* Each transfer tries to pin anew, so a long list is written and read on the host alone. */
    List list = samples_scattered(host, 2500, 1, 2000);
    CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
    check_round_trips(&list, test_pool(), host);
    CHECK_EQUAL(sim_pinned_bytes(), 0);
}

/* ---- past 32 bits ---- */

/* Each mebibyte starts with its own number, and goes on with the same random bytes. */
static uint8_t *numbered_page(uint8_t *page, uint64_t number) {
    return memcpy(page, &number, sizeof number);
}

/* Trims the pool that the tensors leave. */
static void move_gibibytes(XTensor *tensors[4], XMem *to) {
    XMem *from = xm_pool_of(tensors[0]);
    Traffic before = traffic_now();
    CHECK_OK(xm_flush(tensors, 4, to));
    CHECK_OK(xm_pool_trim(from));
    CHECK_EQUAL(traffic_since(before).bytes[direction_between(from, to)], 4608 * MIB + 1001);
    CHECK_EQUAL(live_bytes(to), 4608 * MIB + 1024);
    CHECK_EQUAL(address_of(tensors[3]) - address_of(tensors[0]), 4608 * MIB);
}

/* One test has both routes, since fresh memory is most of its cost. */
TEST_WITH(three_tensors_of_one_and_a_half_gibibytes_and_a_small_one, ON_DEVICES | HEAVY) {
    enum { PAGES = 1536 };
    uint8_t *page = test_buffer(MIB);
    random_fill(page, MIB);
    Sample small = sample_new(host_pool(), 1001);
    XTensor *tensors[] = {NULL, NULL, NULL, small.tensor};
    for (size_t i = 0; i < 3; i++) {
        tensors[i] = xm_empty(host_pool(), XM_U8, XM_SHAPE(PAGES, MIB));
        uint8_t *data = xm_lock(tensors[i], XM_WRITE);
        CHECK_MADE(data);
        for (size_t at = 0; at < PAGES; at++)
            memcpy(data + at * MIB, numbered_page(page, i * PAGES + at), MIB);
        CHECK_OK(xm_unlock(tensors[i]));
    }

    move_gibibytes(tensors, extra_pool(XM_CPU, NULL));
    move_gibibytes(tensors, test_pool());
    CHECK_SAMPLE(small);

    uint8_t *seen = test_buffer(MIB);
    for (int64_t number = 0; number < 3 * (int64_t)PAGES; number++) {
        XTensor *row = xm_slice(tensors[number / PAGES], 0, number % PAGES, number % PAGES + 1, 1);
        CHECK_OK(xm_read(row, seen, MIB));
        CHECK_BYTES(seen, numbered_page(page, (uint64_t)number), MIB);
    }
}

TEST_WITH(a_flush_passes_a_queued_prefetch_by_a_kernel, ON_SIM) {
    List list = samples_new(test_pool(), 3, 4096, 4096);
    sample_rewrite_slowly(&list.samples[0]);
    CHECK_OK(xm_prefetch(list.tensors, 1, pinned_pool()));
    size_t kernels = sim_call_count(SIM_GATHER);
    CHECK_OK(flush_one(list.tensors[1], pinned_pool()));
    CHECK_EQUAL(sim_call_count(SIM_GATHER), kernels + 1);
    CHECK_OK(xm_sync(test_device()));
    CHECK_OK(flush_one(list.tensors[2], pinned_pool()));
    CHECK_EQUAL(sim_call_count(SIM_GATHER), kernels + 1);
    CHECK_LIST(list, pinned_pool());
}
