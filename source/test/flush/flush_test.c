/* What xm_flush promises. xm_prefetch promises the same, so each test tries both. */
#include "test/support/window.h"

SUITE("flush/flush", ON_ALL);

static XStatus (*move)(XTensor *const *tensors, size_t count, XMem *to);

static void with_both_calls(void (*body)(XMem *from, XMem *to)) {
    move = xm_flush;
    for_each_direction(body);
    move = xm_prefetch;
    for_each_direction(body);
}

/* A test whose body runs in every direction, with `move` as each of the two calls. */
#define MOVE_TEST(name)                               \
    static void name##_between(XMem *from, XMem *to); \
    TEST(name) {                                      \
        with_both_calls(name##_between);              \
    }                                                 \
    static void name##_between(XMem *from, XMem *to)

MOVE_TEST(a_list_lands_in_one_block_in_its_own_order) {
    List list = samples_scattered(from, 30, 1, 3000);
    Traffic before = traffic_now();
    CHECK_OK(move(list.tensors, list.count, to));
    CHECK_EQUAL(live_bytes(from), 0);
    CHECK_EQUAL(live_blocks(from), 0);
    CHECK_EQUAL(live_bytes(to), list.whole_steps);
    CHECK_EQUAL(live_blocks(to), list.count);

    CHECK_OK(xm_sync(XM_CPU));
    Traffic traffic = traffic_since(before);
    CHECK_EQUAL(traffic.bytes[direction_between(from, to)], list.bytes);
    CHECK_EQUAL(traffic.all_bytes, list.bytes);
    CHECK_PACKED(list, STEP);
    CHECK_LIST(list, to);
}

MOVE_TEST(data_that_is_already_there_stays_where_it_is) {
    Sample resident = sample_new(to, 1000);
    List movers = samples_new(from, 2, 1, 1000);
    uintptr_t address = address_of(resident.tensor);
    XTensor *tensors[] = {movers.tensors[0], resident.tensor, movers.tensors[1]};
    CHECK_OK(move(tensors, COUNT_OF(tensors), to));
    CHECK_EQUAL(address_of(resident.tensor), address);
    CHECK_PACKED(movers, STEP);

    Traffic before = traffic_now();
    CHECK_OK(move(tensors, COUNT_OF(tensors), to));
    CHECK_EQUAL(traffic_since(before).all_bytes, 0);
    CHECK_SAMPLE(resident);
    CHECK_LIST(movers, to);
}

MOVE_TEST(a_matrix_and_its_views_move_once_and_stay_one) {
    XTensor *matrix = counting_tensor(from, XM_SHAPE(2, 3));
    XTensor *turned = xm_transpose(matrix, 0, 1);
    XTensor *right = xm_slice(matrix, 1, 1, 3, 1);
    XTensor *unlisted = xm_reshape(matrix, XM_SHAPE(6));
    Traffic before = traffic_now();
    CHECK_OK(move((XTensor *[]){right, matrix, turned, matrix}, 4, to));
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_EQUAL(traffic_since(before).all_bytes, 6 * sizeof(int32_t));
    CHECK_EQUAL(live_blocks(to), 1);
    CHECK(xm_pool_of(unlisted) == to);

    CHECK_OK(xm_write(right, (int32_t[]){6, 7, 8, 9}, 4 * sizeof(int32_t)));
    CHECK_I32(matrix, 0, 6, 7, 3, 8, 9);
    CHECK_I32(turned, 0, 3, 6, 8, 7, 9);
    CHECK_I32(unlisted, 0, 6, 7, 3, 8, 9);
}

MOVE_TEST(a_view_takes_all_of_its_source_along) {
    Sample sample = sample_new(from, 3000);
    XTensor *part = xm_slice(sample.tensor, 0, 1001, 1004, 1);
    CHECK_OK(move(&part, 1, to));
    CHECK(xm_pool_of(sample.tensor) == to);
    CHECK_HOLDS(part, sample.values + 1001, 3);
    CHECK_SAMPLE(sample);
}

MOVE_TEST(a_clone_that_is_not_listed_stays_behind) {
    XTensor *original = counting_tensor(from, XM_SHAPE(3));
    XTensor *clone = xm_clone(original);
    CHECK_OK(move(&original, 1, to));
    CHECK(xm_pool_of(clone) == from);
    CHECK_EQUAL(live_bytes(from), STEP);

    CHECK_OK(xm_write(clone, (int32_t[]){7, 8, 9}, 3 * sizeof(int32_t)));
    CHECK_I32(clone, 7, 8, 9);
    CHECK_I32(original, 0, 1, 2);
}

MOVE_TEST(clones_that_move_together_stay_independent) {
    XTensor *pair[] = {counting_tensor(from, XM_SHAPE(3)), NULL};
    pair[1] = xm_clone(pair[0]);
    CHECK_OK(move(pair, 2, to));
    CHECK_EQUAL(live_bytes(from), 0);
    CHECK_OK(xm_write(pair[0], (int32_t[]){7, 8, 9}, 3 * sizeof(int32_t)));
    CHECK_I32(pair[0], 7, 8, 9);
    CHECK_I32(pair[1], 0, 1, 2);
}

MOVE_TEST(an_empty_list_a_scalar_and_no_elements_all_move) {
    CHECK_OK(move(NULL, 0, to));
    XTensor *hollow = xm_empty(from, XM_F32, XM_SHAPE(5, 0));
    CHECK_OK(move(&hollow, 1, to));
    CHECK(xm_pool_of(hollow) == to);
    CHECK_EQUAL(live_blocks(to), 0);

    Sample scalar = sample_of(from, XM_F64, XM_SCALAR);
    XTensor *tensors[] = {xm_clone(hollow), xm_empty(from, XM_U8, XM_SHAPE(0)), scalar.tensor,
                          xm_empty(from, XM_F32, XM_SHAPE(5, 0))};
    CHECK_OK(move(tensors, COUNT_OF(tensors), to));
    CHECK_SHAPE(scalar.tensor, XM_SCALAR);
    CHECK_SHAPE(tensors[3], XM_SHAPE(5, 0));
    CHECK(xm_pool_of(tensors[3]) == to);
    CHECK_EQUAL(live_blocks(to), 1);
    CHECK_SAMPLE(scalar);
}

MOVE_TEST(every_dtype_moves_whole) {
    List list = samples_with_room(SAMPLE_DTYPES);
    for (size_t i = 0; i < SAMPLE_DTYPES; i++)
        samples_add(&list, sample_of(from, sample_dtypes[i], any_shape(100)));
    CHECK_OK(move(list.tensors, list.count, to));
    CHECK_LIST(list, to);
    CHECK_PACKED(list, STEP);
}

MOVE_TEST(only_the_stored_entries_of_a_sparse_tensor_travel) {
    enum { SIDE = 100 };
    const int64_t keys[] = {9999, 5, 70, 0};
    const int32_t values[] = {4, 2, 3, 1};
    int32_t *dense = test_buffer(sizeof(int32_t[SIDE][SIDE]));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        dense[keys[i]] = values[i];
    Sample labels = sample_new(from, 100);
    XTensor *batch[] = {xm_sparse(from, XM_I32, XM_SHAPE(SIDE, SIDE), 4, keys, values), labels.tensor};

    Traffic before = traffic_now();
    CHECK_OK(move(batch, 2, to));
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_EQUAL(traffic_since(before).all_bytes, sizeof keys + sizeof values + labels.bytes);
    CHECK(xm_is_sparse(batch[0]) && xm_pool_of(batch[0]) == to);
    CHECK_HOLDS(xm_to_dense(batch[0]), dense, sizeof(int32_t[SIDE][SIDE]));
    CHECK_SAMPLE(labels);
}

MOVE_TEST(locked_data_keeps_the_whole_list_from_moving) {
    List list = samples_new(from, 3, 1, 1000);
    XTensor *view = xm_slice(list.tensors[2], 0, 0, 1, 1);
    CHECK_MADE(xm_lock(view, XM_READ));
    CHECK_FAILS(move(list.tensors, list.count, to), XM_ERR_IN_USE,
                move == xm_flush ? "xm_flush" : "xm_prefetch", "tensor 2", "locked");
    CHECK_EQUAL(live_bytes(to), 0);
    CHECK_EQUAL(live_bytes(from), list.whole_steps);
    CHECK_LIST(list, from);

    CHECK_OK(move(list.tensors, list.count, from));
    CHECK_OK(xm_unlock(view));
    CHECK_OK(move(list.tensors, list.count, to));
    CHECK_LIST(list, to);
}

MOVE_TEST(the_clone_of_locked_data_is_free_to_move) {
    Sample sample = sample_new(from, 1000);
    XTensor *clone = xm_clone(sample.tensor);
    void *address = xm_lock(sample.tensor, XM_READ);
    CHECK_OK(move(&clone, 1, to));
    CHECK_EQUAL(address_of(sample.tensor), (uintptr_t)address);
    CHECK_OK(xm_unlock(sample.tensor));
    CHECK_HOLDS(clone, sample.values, sample.bytes);
}

MOVE_TEST(each_member_frees_its_own_bytes_and_no_others) {
    List list = samples_new(from, 8, 1, 2000);
    CHECK_OK(move(list.tensors, list.count, to));
    while (list.count > 0) {
        size_t leaver = random_below(list.count--);
        size_t bytes = list.samples[leaver].bytes;
        xm_release(list.tensors[leaver]);
        list.samples[leaver] = list.samples[list.count];
        list.tensors[leaver] = list.tensors[list.count];
        list.whole_steps -= round_up(bytes, STEP);
        CHECK_EQUAL(live_bytes(to), list.whole_steps);
        CHECK_EQUAL(live_blocks(to), list.count);

        xm_release(sample_new(to, bytes).tensor);
        CHECK_LIST(list, to);
    }
}

MOVE_TEST(part_of_a_packed_block_moves_on_without_the_rest) {
    List list = samples_new(from, 12, 1, 2000);
    CHECK_OK(move(list.tensors, list.count, to));
    List halves[] = {samples_with_room(list.count), samples_with_room(list.count)};
    for (size_t i = 0; i < list.count; i++)
        samples_add(&halves[i / 2 % 2], list.samples[i]);

    CHECK_OK(move(halves[0].tensors, halves[0].count, from));
    CHECK_EQUAL(live_bytes(to), halves[1].whole_steps);
    CHECK_LIST(halves[0], from);
    CHECK_LIST(halves[1], to);
}

TEST(sources_may_lie_in_any_pools) {
    for (size_t to = 0; to < 2 * (size_t)PLACES; to++) {
        test_context("to %s", place_name(to % PLACES));
        List list = samples_with_room(60);
        while (list.count < 60)
            samples_add(&list, sample_new(pool_at(random_below(PLACES)),
                                          1 + random_below(list.count % 8 ? KIB : MIB)));
        CHECK_OK((to < PLACES ? xm_flush : xm_prefetch)(list.tensors, list.count, pool_at(to % PLACES)));
        CHECK_EQUAL(live_bytes(pool_at(to % PLACES)), list.whole_steps);
        CHECK_LIST(list, pool_at(to % PLACES));
        samples_release(&list);
    }
}

TEST(members_are_aligned_to_the_step_of_each_pool_that_they_reach) {
    const size_t steps[] = {4 * KIB, 16, 64, 16, 1024};
    List list = samples_new(host_pool(), 20, 1, 600);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        XMem *pool = i % 2 ? extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .step = steps[i]))
                           : extra_pool(test_device(), XM_POOL_OPTIONS(.step = steps[i]));
        CHECK_OK(xm_flush(list.tensors, list.count, pool));
        CHECK_PACKED(list, steps[i]);
        CHECK_LIST(list, pool);
    }
}

TEST(a_matrix_packed_between_odd_sizes_can_be_multiplied) {
    enum { SIDE = 512, BF16_ONE = 0x3f80 };
    uint16_t(*shift)[SIDE] = test_buffer(sizeof(uint16_t[SIDE][SIDE]));
    uint16_t(*square)[SIDE] = test_buffer(sizeof(uint16_t[SIDE][SIDE]));
    for (size_t row = 0; row < SIDE; row++)
        shift[row][(row + 1) % SIDE] = square[row][(row + 2) % SIDE] = BF16_ONE;

    XMem *host = host_pool();
    List list = samples_with_room(4);
    samples_add(&list, sample_of(host, XM_U8, XM_SHAPE(1)));
    samples_add(&list, sample_of(host, XM_BF16, XM_SHAPE(3)));
    samples_add(&list, (Sample){xm_from_host(host, XM_BF16, XM_SHAPE(SIDE, SIDE), shift), (uint8_t *)shift,
                                sizeof(uint16_t[SIDE][SIDE])});
    samples_add(&list, sample_of(host, XM_F64, XM_SHAPE(1)));
    CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
    CHECK_PACKED(list, STEP);
    CHECK_HOLDS(xm_matmul(list.tensors[2], list.tensors[2]), square, sizeof(uint16_t[SIDE][SIDE]));
    CHECK_LIST(list, test_pool());
}

TEST(a_full_pool_takes_none_of_the_list) {
    XMem *small = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * MIB));
    Sample resident = sample_new(small, MIB);
    List list = samples_new(pinned_pool(), 7, MIB / 2, MIB / 2);
    Traffic before = traffic_now();
    CHECK_FAILS(xm_flush(list.tensors, 7, small), XM_ERR_NO_MEMORY, "xm_flush", "3670016", "1048576",
                "4194304");
    CHECK_FAILS(xm_prefetch(list.tensors, 7, small), XM_ERR_NO_MEMORY, "xm_prefetch", "3670016");
    CHECK_EQUAL(traffic_since(before).all_bytes, 0);
    CHECK_EQUAL(live_bytes(small), MIB);
    CHECK_LIST(list, pinned_pool());

    xm_release(resident.tensor);
    CHECK_OK(xm_flush(list.tensors, list.count, small));
    CHECK_LIST(list, small);
}

TEST(a_missing_list_or_an_unknown_direction_is_refused) {
    CHECK_FAILS(xm_flush(NULL, 2, test_pool()), XM_ERR_ARGUMENT, "xm_flush", "NULL");
    CHECK_NULL(xm_bytes_moved((XDirection)44), XM_ERR_ARGUMENT, "xm_bytes_moved", "44");
    CHECK_NULL(xm_transfer_count((XDirection)-1), XM_ERR_ARGUMENT, "xm_transfer_count", "-1");
}
