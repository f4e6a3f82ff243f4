#include <math.h>

#include "tensor/sparse.h"
#include "test/support/window.h"

SUITE("tensor/sparse", ON_ALL);

/* [[0, 7, 0], [8, 0, 9]] */
static XTensor *small_matrix(void) {
    XTensor *sparse =
        xm_sparse(test_pool(), XM_I32, XM_SHAPE(2, 3), 3, (int64_t[]){5, 1, 3}, (int32_t[]){9, 7, 8});
    CHECK_MADE(sparse);
    return sparse;
}

TEST(a_sparse_tensor_reads_as_its_dense_value) {
    XTensor *sparse = small_matrix();
    CHECK(xm_is_sparse(sparse));
    CHECK_EQUAL(xm_stored_count(sparse), 3);
    CHECK_EQUAL(xm_element_count(sparse), 6);
    CHECK_EQUAL(live_blocks(test_pool()), 1);
    CHECK_I32(sparse, 0, 7, 0, 8, 0, 9);

    XTensor *dense = xm_to_dense(sparse);
    CHECK(!xm_is_sparse(dense));
    CHECK(xm_pool_of(dense) == test_pool());
    CHECK_EQUAL(xm_stored_count(dense), 6);
    CHECK_I32(dense, 0, 7, 0, 8, 0, 9);
}

TEST(shuffled_and_repeated_entries_sum_to_the_dense_result) {
    for (int round = 0; round < 40; round++) {
        test_context("round %d", round);
        XShape shape = any_shape(5000);
        size_t count = random_below(round % 8 == 0 ? 20000 : 200);
        int64_t *keys = test_buffer(count * sizeof *keys);
        float *values = test_buffer(count * sizeof *values);
        float *dense = test_buffer(shape_count(shape) * sizeof *dense);
        int64_t distinct = 0;
        for (size_t i = 0; i < count; i++) {
            keys[i] = (int64_t)random_below(shape_count(shape));
            values[i] = (float)random_between(1, 9);
            distinct += dense[keys[i]] == 0;
            dense[keys[i]] += values[i];
        }

        XTensor *sparse = xm_sparse(test_pool(), XM_F32, shape, count, keys, values);
        CHECK_SHAPE(sparse, shape);
        CHECK_EQUAL(xm_stored_count(sparse), distinct);
        CHECK_HOLDS(sparse, dense, shape_count(shape) * sizeof *dense);
        CHECK_HOLDS(xm_to_dense(sparse), dense, shape_count(shape) * sizeof *dense);
    }
}

TEST(repeated_booleans_take_or_and_repeated_vectors_add_by_lane) {
    const int64_t keys[] = {2, 2, 0, 2};
    XTensor *flags =
        xm_sparse(test_pool(), XM_BOOL, XM_SHAPE(3), 4, keys, (bool[]){true, true, false, false});
    CHECK_HOLDS(flags, ((bool[]){false, false, true}), 3);

    const int32_t pairs[] = {1, 10, 2, 20, 3, 30, 4, 40};
    CHECK_I32(xm_sparse(test_pool(), XM_VEC(XM_I32, 2), XM_SHAPE(3), 4, keys, pairs), 3, 30, 0, 0, 7, 70);
}

TEST(a_key_outside_the_shape_is_refused) {
    XMem *pool = test_pool();
    const float values[] = {1, 2};
    CHECK_NULL(xm_sparse(pool, XM_F32, XM_SHAPE(7, 9), 2, ((int64_t[]){0, 63}), values), XM_ERR_ARGUMENT,
               "xm_sparse", "63");
    CHECK_NULL(xm_sparse(pool, XM_F32, XM_SHAPE(7, 9), 2, ((int64_t[]){-4, 5}), values), XM_ERR_ARGUMENT,
               "-4");
    CHECK_NULL(xm_sparse(pool, XM_F32, XM_SHAPE(7, 0), 1, (int64_t[]){0}, values), XM_ERR_ARGUMENT, "[7, 0]");
    CHECK_NULL(xm_sparse(pool, XM_F32, XM_SHAPE(7, -9), 0, NULL, NULL), XM_ERR_SHAPE, "-9");
    CHECK_NULL(xm_sparse(pool, XM_F32, XM_SHAPE(7), 1, NULL, values), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(xm_sparse(pool, XM_F32, XM_SHAPE(7), 1, (int64_t[]){0}, NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_EQUAL(live_blocks(pool), 0);
}

TEST(no_entries_are_all_zeros) {
    XTensor *sparse = xm_sparse(test_pool(), XM_I32, XM_SHAPE(3), 0, NULL, NULL);
    CHECK(xm_is_sparse(sparse));
    CHECK_I32(sparse, 0, 0, 0);
    CHECK_I32(xm_to_dense(sparse), 0, 0, 0);
    CHECK_OK(flush_one(sparse, host_pool()));
    CHECK_I32(sparse, 0, 0, 0);

    XTensor *converted = xm_to_sparse(xm_zeros(test_pool(), XM_F32, XM_SHAPE(100)));
    CHECK(xm_is_sparse(converted));
    CHECK_EQUAL(xm_stored_count(converted), 0);
}

TEST(a_vast_sparse_tensor_takes_room_for_its_entries_alone) {
    const int64_t side = (int64_t)1 << 28;
    XTensor *vast = xm_sparse(test_pool(), XM_F32, XM_SHAPE(side, side), 2, (int64_t[]){side * side - 1, 0},
                              (float[]){1, 2});
    CHECK_EQUAL(xm_stored_count(vast), 2);
    CHECK_EQUAL(live_bytes(test_pool()), STEP);
    CHECK_NULL(xm_to_dense(vast), XM_ERR_NO_MEMORY, "xm_to_dense");
}

TEST(every_dtype_survives_the_way_to_sparse_and_back) {
    enum { COUNT = 1500 };
    for (size_t i = 0; i < SAMPLE_DTYPES; i++) {
        XDType dtype = sample_dtypes[i];
        test_context("dtype %#x", dtype);
        size_t size = xm_dtype_size(dtype);
        uint8_t *values = test_buffer(COUNT * size);
        int64_t stored = 0;
        /* A byte of 1 anywhere in an element makes it a valid value other than zero, in every dtype. */
        for (size_t at = random_below(5); at < COUNT; at += 1 + random_below(5), stored++)
            values[at * size + random_below(size)] = 1;

        XTensor *sparse = xm_to_sparse(xm_from_host(test_pool(), dtype, XM_SHAPE(30, 50), values));
        CHECK(xm_is_sparse(sparse));
        CHECK_EQUAL(xm_stored_count(sparse), stored);
        CHECK_HOLDS(sparse, values, COUNT * size);
        CHECK_HOLDS(xm_to_dense(sparse), values, COUNT * size);
    }
}

TEST(minus_zero_is_not_stored_and_nan_is) {
    const float values[] = {-0.0F, NAN, 0, 1e-45F};
    CHECK_EQUAL(xm_stored_count(xm_to_sparse(xm_from_host(test_pool(), XM_F32, XM_SHAPE(4), values))), 2);
}

TEST(a_view_converts_in_its_own_order) {
    XTensor *turned = xm_transpose(counting_tensor(test_pool(), XM_SHAPE(2, 3)), 0, 1);
    XTensor *sparse = xm_to_sparse(turned);
    CHECK_SHAPE(sparse, XM_SHAPE(3, 2));
    CHECK_EQUAL(xm_stored_count(sparse), 5);
    CHECK_I32(sparse, 0, 3, 1, 4, 2, 5);
}

TEST(converting_to_the_same_layout_gives_a_clone) {
    XTensor *sparse = small_matrix();
    XTensor *dense = counting_tensor(test_pool(), XM_SHAPE(6));
    XTensor *clones[] = {xm_to_sparse(sparse), xm_to_dense(dense)};
    CHECK_EQUAL(live_blocks(test_pool()), 2);

    const int32_t values[] = {1, 0, 0, 0, 0, 2};
    for (size_t i = 0; i < COUNT_OF(clones); i++) {
        CHECK_OK(xm_write(clones[i], values, sizeof values));
        CHECK_HOLDS(clones[i], values, sizeof values);
    }
    CHECK_I32(sparse, 0, 7, 0, 8, 0, 9);
    CHECK_I32(dense, 0, 1, 2, 3, 4, 5);
}

TEST(a_write_stores_what_is_not_zero_and_views_follow) {
    XTensor *sparse = small_matrix();
    XTensor *turned = xm_transpose(sparse, 0, 1);
    CHECK(xm_is_sparse(turned));
    CHECK_I32(turned, 0, 8, 7, 0, 0, 9);

    CHECK_OK(xm_write(turned, (int32_t[]){1, 2, 3, 0, 5, 6}, 6 * sizeof(int32_t)));
    CHECK_EQUAL(xm_stored_count(sparse), 5);
    CHECK_I32(sparse, 1, 3, 5, 2, 0, 6);

    CHECK_OK(xm_write(sparse, (int32_t[6]){0}, 6 * sizeof(int32_t)));
    CHECK_EQUAL(xm_stored_count(turned), 0);
    CHECK_I32(turned, 0, 0, 0, 0, 0, 0);
    CHECK_EQUAL(live_bytes(test_pool()), 0);
}

TEST(a_sparse_tensor_is_not_sliced_or_expanded) {
    CHECK_NULL(xm_slice(small_matrix(), 0, 0, 1, 1), XM_ERR_UNSUPPORTED, "xm_slice", "sparse");
    CHECK_NULL(xm_expand(small_matrix(), XM_SHAPE(2, 2, 3)), XM_ERR_UNSUPPORTED, "xm_expand", "sparse");
}

TEST(permuted_and_reshaped_views_match_the_model) {
    for (int round = 0; round < 60; round++) {
        test_context("round %d", round);
        XShape shape = XM_SHAPE(random_between(1, 6), random_between(1, 6), random_between(1, 6));
        int16_t *values = test_buffer(shape_count(shape) * sizeof *values);
        for (size_t i = 0; i < shape_count(shape); i++)
            values[i] = (int16_t)(random_below(3) == 0 ? i + 1 : 0);

        Window view = window_whole(xm_to_sparse(xm_from_host(test_pool(), XM_I16, shape, values)));
        int first = round % 3;
        view =
            window_permute(&view, (int[]){first, (first + 1 + round % 2) % 3, (first + 2 - round % 2) % 3});
        XShape other = window_other_shape(&view);
        if (window_can_reshape(&view, other))
            view = window_reshape(&view, other);

        const uint8_t *expected = window_read(&view, (uint8_t *)values);
        XTensor *ordered = xm_contiguous(view.tensor);
        CHECK(xm_is_sparse(ordered));
        CHECK_HOLDS(view.tensor, expected, window_bytes(&view));
        CHECK_HOLDS(xm_to_dense(view.tensor), expected, window_bytes(&view));
        CHECK_HOLDS(xm_reshape(ordered, XM_SHAPE((int64_t)view.count)), expected, window_bytes(&view));
    }
}

TEST(a_permuted_view_can_be_sorted_without_kernels) {
    XTensor *matrix =
        xm_sparse(test_pool(), XM_I32, XM_SHAPE(2, 3), 3, (int64_t[]){1, 2, 3}, (int32_t[]){7, 8, 9});
    XTensor *sorted = DELIVER(sparse_sorted_on_host(xm_transpose(matrix, 0, 1), test_pool()));
    CHECK_SHAPE(sorted, XM_SHAPE(3, 2));
    CHECK_I32(sorted, 0, 9, 7, 0, 8, 0);
    CHECK_OK(flush_one(sorted, host_pool()));
    XEntries entries;
    CHECK_OK(xm_lock_sparse(sorted, XM_READ, &entries));
    CHECK_BYTES(entries.keys, ((int64_t[]){1, 2, 4}), 3 * sizeof(int64_t));
    CHECK_OK(xm_unlock(sorted));
}

TEST(values_with_one_key_are_summed_before_they_are_rounded) {
    enum { COUNT = 4096 };
    const XDType dtypes[] = {XM_BF16, XM_F16, XM_VEC(XM_BF16, 2)};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        size_t size = xm_dtype_size(dtypes[i]);
        void *ones = test_buffer(COUNT * size);
        void *sum = test_buffer(size);
        CHECK_OK(xm_read(xm_full(host_pool(), dtypes[i], XM_SHAPE(COUNT), 1), ones, COUNT * size));
        CHECK_OK(xm_read(xm_full(host_pool(), dtypes[i], XM_SCALAR, COUNT), sum, size));
        const int64_t *keys = test_buffer(COUNT * sizeof *keys);
        CHECK_HOLDS(xm_sparse(test_pool(), dtypes[i], XM_SHAPE(1), COUNT, keys, ones), sum, size);
    }
}

TEST(values_with_one_key_are_refused_in_a_dtype_that_is_only_stored) {
    CHECK_NULL(xm_sparse(test_pool(), XM_F8_E8M0, XM_SHAPE(3), 2, (int64_t[]){1, 1}, "\x7f\x7f"),
               XM_ERR_UNSUPPORTED, "xm_sparse");
}
