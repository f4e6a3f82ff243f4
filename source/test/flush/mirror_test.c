#include "test/support/sample.h"

SUITE("flush/mirror", ON_ALL);

static XMem *host;

static void with_each_host_pool(void (*body)(void)) {
    for (size_t place = PAGEABLE; place <= PINNED; place++) {
        test_context("mirrors in %s", place_name(place));
        host = pool_at(place);
        XScope scope = xm_scope_begin();
        body();
        xm_scope_end(scope);
        CHECK_EQUAL(live_bytes(host), 0);
    }
}

/* A test whose body runs with `host` as the pageable pool and as the pinned one. */
#define MIRROR_TEST(name)                    \
    static void name##_in_host(void);        \
    TEST(name) {                             \
        with_each_host_pool(name##_in_host); \
    }                                        \
    static void name##_in_host(void)

static Sample mirrored_sample(size_t bytes) {
    Sample sample = sample_new(test_pool(), bytes);
    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    return sample;
}

static uint64_t bytes_over_the_bus(Traffic before) {
    Traffic traffic = traffic_since(before);
    return traffic.bytes[XM_HOST_TO_GPU] + traffic.bytes[XM_GPU_TO_HOST];
}

MIRROR_TEST(a_mirror_is_counted_in_its_pool_until_it_is_dropped) {
    List list = samples_new(test_pool(), 10, 1, 5000);
    CHECK_OK(xm_mirror(list.tensors, list.count, host));
    CHECK_OK(xm_mirror(list.tensors, list.count, host));
    CHECK_EQUAL(live_bytes(host), list.whole_steps);
    CHECK_EQUAL(live_bytes(test_pool()), list.whole_steps);
    CHECK_FAILS(xm_pool_free(host), XM_ERR_IN_USE, "xm_pool_free");
    for (size_t i = 0; i < list.count; i++)
        CHECK_BYTES(xm_mirror_address(list.tensors[i]), list.samples[i].values, list.samples[i].bytes);

    CHECK_OK(xm_unmirror(list.tensors, 4));
    CHECK_EQUAL(live_blocks(host), 6);
    CHECK_NULL(xm_mirror_address(list.tensors[0]), XM_ERR_ARGUMENT, "xm_mirror_address", "mirror");
    CHECK_OK(xm_unmirror(list.tensors, list.count));
    CHECK_EQUAL(live_bytes(host), 0);
    CHECK_LIST(list, test_pool());
}

MIRROR_TEST(weights_that_are_only_read_only_ever_travel_up) {
    List list = samples_new(host, 10, 1, 50 * KIB);
    uintptr_t home = address_of(list.tensors[3]);
    for (int round = 0; round < 3; round++) {
        CHECK_OK(xm_mirror(list.tensors, list.count, host));
        CHECK_OK((round == 1 ? xm_prefetch : xm_flush)(list.tensors, list.count, test_pool()));
        CHECK_EQUAL(live_bytes(host), list.whole_steps);
        CHECK_EQUAL((uintptr_t)xm_mirror_address(list.tensors[3]), home);
        CHECK_OK(xm_sync(XM_CPU));

        Traffic before = traffic_now();
        CHECK_OK((round == 2 ? xm_prefetch : xm_flush)(list.tensors, list.count, host));
        CHECK_OK(xm_sync(XM_CPU));
        CHECK_EQUAL(traffic_since(before).all_bytes, 0);
        CHECK_EQUAL(address_of(list.tensors[3]), home);
        CHECK_EQUAL(live_bytes(test_pool()), 0);
        CHECK_LIST(list, host);
    }
}

MIRROR_TEST(a_mirror_lasts_through_any_number_of_flushes) {
    Sample sample = mirrored_sample(5000);
    const void *mirror = xm_mirror_address(sample.tensor);
    XMem *const stops[] = {peer_pool(), host, test_pool(), host, peer_pool()};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        CHECK_OK(flush_one(sample.tensor, stops[i]));
        CHECK(xm_mirror_address(sample.tensor) == mirror);
        CHECK_EQUAL(live_blocks(host), 1);
    }
    CHECK_SAMPLE(sample);
}

MIRROR_TEST(only_written_tensors_travel_down) {
    List list = samples_new(test_pool(), 5, 1, 5000);
    CHECK_OK(xm_mirror(list.tensors, list.count, host));
    sample_rewrite(&list.samples[2]);
    CHECK_EQUAL(live_blocks(host), 4);

    Traffic before = traffic_now();
    CHECK_OK(xm_flush(list.tensors, list.count, host));
    CHECK_EQUAL(traffic_since(before).all_bytes, list.samples[2].bytes);
    CHECK_EQUAL(live_bytes(host), list.whole_steps);
    CHECK_LIST(list, host);
}

MIRROR_TEST(a_read_uses_the_mirror) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    XTensor *sparse = xm_to_sparse(matrix);
    XTensor *turned = xm_transpose(matrix, 0, 1);
    CHECK_OK(xm_mirror((XTensor *[]){turned, sparse}, 2, host));

    Traffic before = traffic_now();
    CHECK_I32(matrix, 0, 1, 2, 3, 4, 5);
    CHECK_I32(turned, 0, 3, 1, 4, 2, 5);
    CHECK_I32(sparse, 0, 1, 2, 3, 4, 5);
    CHECK_EQUAL(bytes_over_the_bus(before), 0);

    CHECK_BYTES(xm_mirror_address(xm_slice(matrix, 0, 1, 2, 1)), ((int32_t[]){3, 4, 5}), 3 * sizeof(int32_t));
    CHECK_NULL(xm_mirror_address(turned), XM_ERR_UNSUPPORTED, "xm_mirror_address");
    CHECK_NULL(xm_mirror_address(sparse), XM_ERR_UNSUPPORTED, "xm_mirror_address");
}

MIRROR_TEST(every_kind_of_write_drops_the_mirror_and_no_read_does) {
    Sample sample = mirrored_sample(1000);
    CHECK(address_of(sample.tensor));
    CHECK_OK(copy_one(xm_empty(peer_pool(), XM_U8, XM_SHAPE(1000)), sample.tensor));
    CHECK_EQUAL(live_blocks(host), 1);

    sample.values[5]++;
    CHECK_OK(xm_write(xm_slice(sample.tensor, 0, 5, 6, 1), &sample.values[5], 1));
    CHECK_EQUAL(live_blocks(host), 0);
    CHECK_SAMPLE(sample);

    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    sample_rewrite_slowly(&sample);
    CHECK_EQUAL(live_blocks(host), 0);
    CHECK_SAMPLE(sample);

    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    CHECK_MADE(xm_lock(sample.tensor, XM_WRITE));
    CHECK_EQUAL(live_blocks(host), 0);
    CHECK_OK(xm_unlock(sample.tensor));
}

MIRROR_TEST(data_written_where_it_lies_leaves_no_mirror_behind) {
    Sample sample = sample_new(host, 1000);
    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    sample_rewrite(&sample);
    CHECK_EQUAL(live_blocks(host), 1);
    CHECK_OK(flush_one(sample.tensor, test_pool()));
    CHECK_EQUAL(live_blocks(host), 0);
    CHECK_SAMPLE(sample);
}

MIRROR_TEST(a_mirror_waits_for_the_work_before_it) {
    Sample sample = sample_new(test_pool(), 100 * KIB);
    sample_rewrite_slowly(&sample);
    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    CHECK_BYTES(xm_mirror_address(sample.tensor), sample.values, sample.bytes);

    sample_rewrite_slowly(&sample);
    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    CHECK_OK(flush_one(sample.tensor, host));
    CHECK_SAMPLE(sample);
}

MIRROR_TEST(a_mirror_that_is_taken_over_is_not_written_under_its_upload) {
    Sample sample = sample_new(host, 100 * KIB);
    CHECK_OK(xm_mirror(&sample.tensor, 1, host));
    queue_slow_work();
    CHECK_OK(flush_one(sample.tensor, test_pool()));
    XTensor *on_gpu = xm_clone(sample.tensor);
    CHECK_OK(flush_one(sample.tensor, host));
    CHECK_OK(xm_write(sample.tensor, test_buffer(sample.bytes), sample.bytes));
    CHECK_HOLDS(on_gpu, sample.values, sample.bytes);
}

MIRROR_TEST(a_write_to_a_clone_leaves_the_originals_mirror_true) {
    XTensor *original = counting_tensor(host, XM_SHAPE(2));
    XTensor *left_behind = xm_clone(original);
    CHECK_OK(xm_mirror(&original, 1, host));
    CHECK_OK(flush_one(original, test_pool()));
    XTensor *clones[] = {left_behind, xm_clone(original)};
    for (size_t i = 0; i < COUNT_OF(clones); i++) {
        CHECK_OK(xm_write(clones[i], (int32_t[]){7, 8}, 2 * sizeof(int32_t)));
        CHECK_I32(clones[i], 7, 8);
        CHECK_BYTES(xm_mirror_address(original), ((int32_t[]){0, 1}), 2 * sizeof(int32_t));
    }
}

MIRROR_TEST(data_locked_for_writing_is_not_mirrored) {
    List list = samples_new(test_pool(), 2, 1, 1000);
    CHECK_MADE(xm_lock(list.tensors[1], XM_READ_WRITE));
    CHECK_FAILS(xm_mirror(list.tensors, 2, host), XM_ERR_IN_USE, "xm_mirror", "locked");
    CHECK_EQUAL(live_bytes(host), 0);
    CHECK_OK(xm_unlock(list.tensors[1]));

    CHECK_MADE(xm_lock(list.tensors[1], XM_READ));
    CHECK_OK(xm_mirror(list.tensors, 2, host));
    CHECK_OK(xm_unlock(list.tensors[1]));
    CHECK_EQUAL(live_blocks(host), 2);
}

TEST(a_mirror_in_another_pool_replaces_the_first) {
    host = host_pool();
    Sample sample = mirrored_sample(1000);
    CHECK_OK(xm_mirror(&sample.tensor, 1, pinned_pool()));
    CHECK_EQUAL(live_blocks(host_pool()), 0);
    CHECK_EQUAL(live_blocks(pinned_pool()), 1);
    CHECK_BYTES(xm_mirror_address(sample.tensor), sample.values, sample.bytes);
}

TEST(a_full_pool_takes_no_mirror) {
    XMem *small = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 2 * MIB));
    List list = samples_new(test_pool(), 3, MIB, MIB);
    CHECK_FAILS(xm_mirror(list.tensors, list.count, small), XM_ERR_NO_MEMORY, "xm_mirror", "3145728",
                "2097152");
    CHECK_EQUAL(live_bytes(small), 0);
    CHECK_LIST(list, test_pool());
}

TEST_WITH(a_mirror_lies_on_the_host, ON_DEVICES) {
    Sample sample = sample_new(host_pool(), 100);
    CHECK_FAILS(xm_mirror(&sample.tensor, 1, test_pool()), XM_ERR_ARGUMENT, "xm_mirror", "gpu");
}
