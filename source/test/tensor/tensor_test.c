/* Making, reading and writing dense tensors. */
#include <string.h>

#include "test/support/sample.h"

SUITE("tensor/tensor", ON_ALL);

TEST(a_tensor_of_any_dtype_keeps_its_bytes) {
    XShape shape = XM_SHAPE(3, 7, 5);
    for (size_t i = 0; i < SAMPLE_DTYPES; i++) {
        XDType dtype = sample_dtypes[i];
        test_context("dtype %#x", dtype);
        Sample sample = sample_of(test_pool(), dtype, shape);
        CHECK_EQUAL(xm_dtype(sample.tensor), dtype);
        CHECK_EQUAL(xm_dev_id(sample.tensor), test_device());
        CHECK(xm_pool_of(sample.tensor) == test_pool());
        CHECK_SHAPE(sample.tensor, shape);
        CHECK_EQUAL(xm_element_count(sample.tensor), 105);
        CHECK_EQUAL(live_bytes(test_pool()), round_up(sample.bytes, STEP));
        CHECK_SAMPLE(sample);

        sample_rewrite(&sample);
        CHECK_SAMPLE(sample);
        xm_release(sample.tensor);
    }
}

TEST(zeros_are_zero_in_memory_that_was_used) {
    const size_t sizes[] = {1, 3, 255, 4097, 5 * MIB + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        xm_release(sample_new(test_pool(), sizes[i]).tensor);
        XTensor *zeros = xm_zeros(test_pool(), XM_U8, XM_SHAPE((int64_t)sizes[i]));
        CHECK_HOLDS(zeros, test_buffer(sizes[i]), sizes[i]);
        xm_release(zeros);
    }
}

TEST(a_scalar_has_one_element) {
    Sample scalar = sample_of(test_pool(), XM_F64, XM_SCALAR);
    CHECK_SHAPE(scalar.tensor, XM_SCALAR);
    CHECK_EQUAL(xm_element_count(scalar.tensor), 1);
    CHECK_SAMPLE(scalar);
}

TEST(a_tensor_without_elements_takes_no_block) {
    XTensor *hollow = xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 0, 3));
    CHECK_SHAPE(hollow, XM_SHAPE(5, 0, 3));
    CHECK_EQUAL(xm_element_count(hollow), 0);
    CHECK_OK(xm_write(hollow, NULL, 0));
    CHECK_OK(xm_read(hollow, NULL, 0));
    CHECK_SHAPE(xm_contiguous(xm_transpose(xm_clone(hollow), 0, 2)), XM_SHAPE(3, 0, 5));
    CHECK_MADE(xm_from_host(test_pool(), XM_F32, XM_SHAPE(0), NULL));
    CHECK_EQUAL(live_blocks(test_pool()), 0);
}

TEST(the_highest_rank_and_the_widest_element_work) {
    XShape shape = {.rank = XM_MAX_RANK};
    for (int axis = 0; axis < XM_MAX_RANK; axis++)
        shape.dim[axis] = 1;
    shape.dim[0] = 2;
    shape.dim[XM_MAX_RANK - 1] = 3;
    CHECK_I32(xm_transpose(counting_tensor(test_pool(), shape), 0, -1), 0, 3, 1, 4, 2, 5);

    Sample wide = sample_of(test_pool(), XM_VEC(XM_U16, 65536), XM_SHAPE(3));
    CHECK_EQUAL(wide.bytes, 384 * KIB);
    CHECK_HOLDS(xm_slice(wide.tensor, 0, 2, 3, 1), wide.values + 256 * KIB, 128 * KIB);
}

TEST(the_callers_buffer_is_free_when_the_call_returns) {
    const size_t sizes[] = {100, 100 * KIB, 9 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t bytes = sizes[i];
        uint8_t *expected = test_buffer(bytes);
        uint8_t *buffer = xm_alloc(pinned_pool(), bytes);
        CHECK_MADE(buffer);

        random_fill(expected, bytes);
        queue_slow_work();
        XTensor *tensor =
            xm_from_host(test_pool(), XM_U8, XM_SHAPE((int64_t)bytes), memcpy(buffer, expected, bytes));
        memset(buffer, 0, bytes);
        CHECK_HOLDS(tensor, expected, bytes);

        random_fill(expected, bytes);
        queue_slow_work();
        CHECK_OK(xm_write(tensor, memcpy(buffer, expected, bytes), bytes));
        memset(buffer, 0, bytes);
        CHECK_OK(xm_read(tensor, buffer, bytes));
        CHECK_BYTES(buffer, expected, bytes);
        CHECK_OK(xm_free(pinned_pool(), buffer));
    }
}

TEST(the_callers_buffer_needs_no_alignment) {
    XTensor *view = xm_transpose(counting_tensor(test_pool(), XM_SHAPE(2, 2)), 0, 1);
    const int32_t values[] = {5, 6, 7, 8};
    char *odd = (char *)test_buffer(sizeof values + 1) + 1;
    CHECK_OK(xm_write(view, memcpy(odd, values, sizeof values), sizeof values));
    CHECK_OK(xm_read(view, memset(odd, 0, sizeof values), sizeof values));
    CHECK_BYTES(odd, values, sizeof values);
}

TEST(a_wrong_byte_count_is_refused) {
    Sample sample = sample_of(test_pool(), XM_F32, XM_SHAPE(5, 7));
    uint8_t buffer[200] = {0};
    CHECK_FAILS(xm_write(sample.tensor, buffer, 139), XM_ERR_SHAPE, "xm_write", "139", "140");
    CHECK_FAILS(xm_write(sample.tensor, buffer, 144), XM_ERR_SHAPE, "144", "140");
    CHECK_FAILS(xm_read(sample.tensor, buffer, 136), XM_ERR_SHAPE, "xm_read", "136", "140");
    CHECK_FAILS(xm_read(sample.tensor, buffer, 200), XM_ERR_SHAPE, "200", "140");
    CHECK_BYTES(buffer, test_buffer(sizeof buffer), sizeof buffer);
    CHECK_SAMPLE(sample);
}

TEST(a_missing_buffer_is_refused) {
    Sample sample = sample_new(test_pool(), 8);
    CHECK_FAILS(xm_read(sample.tensor, NULL, 8), XM_ERR_ARGUMENT, "xm_read", "NULL");
    CHECK_FAILS(xm_write(sample.tensor, NULL, 8), XM_ERR_ARGUMENT, "xm_write", "NULL");
    CHECK_NULL(xm_from_host(test_pool(), XM_U8, XM_SHAPE(8), NULL), XM_ERR_ARGUMENT, "xm_from_host", "NULL");
    CHECK_EQUAL(live_blocks(test_pool()), 1);
}

TEST(a_bad_shape_is_refused) {
    XMem *pool = test_pool();
    CHECK_NULL(xm_empty(pool, XM_F32, XM_SHAPE(3, -2)), XM_ERR_SHAPE, "xm_empty", "-2");
    CHECK_NULL(xm_zeros(pool, XM_F32, XM_SHAPE(-3, -4)), XM_ERR_SHAPE, "xm_zeros", "-3");
    CHECK_NULL(xm_empty(pool, XM_F32, XM_SHAPE(0, -5)), XM_ERR_SHAPE, "-5");
    CHECK_NULL(xm_from_host(pool, XM_U8, XM_SHAPE(INT64_MIN), ""), XM_ERR_SHAPE, "-9223372036854775808");
    CHECK_NULL(xm_empty(pool, XM_F32, (XShape){.rank = XM_MAX_RANK + 1}), XM_ERR_SHAPE, "33");
    CHECK_NULL(xm_empty(pool, XM_F32, (XShape){.rank = -1}), XM_ERR_SHAPE, "-1");
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 0);
}

TEST(a_size_that_overflows_is_refused) {
    XMem *pool = test_pool();
    const int64_t big = (int64_t)1 << 32;
    CHECK_NULL(xm_empty(pool, XM_U8, XM_SHAPE(big, big)), XM_ERR_SHAPE, "xm_empty",
               "[4294967296, 4294967296]");
    CHECK_NULL(xm_empty(pool, XM_U8, XM_SHAPE(big + 1, big)), XM_ERR_SHAPE, "4294967297");
    CHECK_NULL(xm_zeros(pool, XM_F64, XM_SHAPE(big, big / 8)), XM_ERR_SHAPE, "xm_zeros", "536870912");
    CHECK_NULL(xm_empty(pool, XM_VEC(XM_U8, 65536), XM_SHAPE(big, 65536)), XM_ERR_SHAPE, "65536");
    CHECK_NULL(xm_empty(pool, XM_U8, XM_SHAPE(INT64_MAX)), XM_ERR_NO_MEMORY, "9223372036854775807");
    CHECK_NULL(xm_empty(pool, XM_F32, XM_SHAPE(99999, 99999, 99999)), XM_ERR_NO_MEMORY, "3999880001");
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 0);
}

TEST(an_unknown_dtype_is_refused) {
    XMem *pool = test_pool();
    CHECK_NULL(xm_empty(pool, 0, XM_SHAPE(4)), XM_ERR_ARGUMENT, "xm_empty", "dtype");
    CHECK_NULL(xm_zeros(pool, XM_F6_E3M2 + 1, XM_SHAPE(4)), XM_ERR_ARGUMENT, "xm_zeros", "25");
    CHECK_NULL(xm_from_host(pool, 99, XM_SHAPE(0), ""), XM_ERR_ARGUMENT, "xm_from_host", "99");
    CHECK_NULL(xm_sparse(pool, XM_VEC(99, 4), XM_SHAPE(4), 0, NULL, NULL), XM_ERR_ARGUMENT, "xm_sparse",
               "dtype");
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 0);
}

TEST_WITH(a_tensor_reaches_past_four_gibibytes, HEAVY) {
    enum { ROWS = 65536, COLUMNS = 16385 };
    XTensor *matrix = xm_empty(test_pool(), XM_F32, XM_SHAPE(ROWS, COLUMNS));
    CHECK_MADE(matrix);
    CHECK_EQUAL(live_bytes(test_pool()), 4 * GIB + 256 * KIB);
    CHECK_BETWEEN(reserved_bytes(test_pool()), 4 * GIB, 4 * GIB + 64 * MIB);

    /* Were an offset cut to 32 bits, the last rows would land on the first. */
    XTensor *head = xm_slice(matrix, 0, 0, 8, 1);
    XTensor *tail = xm_slice(matrix, 0, -8, ROWS, 1);
    Sample first = sample_of(host_pool(), XM_F32, XM_SHAPE(8, COLUMNS));
    Sample last = sample_of(host_pool(), XM_F32, XM_SHAPE(8, COLUMNS));
    CHECK_OK(xm_write(head, first.values, first.bytes));
    CHECK_OK(copy_one(tail, last.tensor));
    CHECK_HOLDS(head, first.values, first.bytes);
    CHECK_HOLDS(tail, last.values, last.bytes);

    uint8_t corners[2 * sizeof(float)];
    memcpy(corners, first.values + (COLUMNS - 1) * sizeof(float), sizeof(float));
    memcpy(corners + sizeof(float), last.values + last.bytes - sizeof(float), sizeof(float));
    CHECK_HOLDS(xm_slice(xm_slice(matrix, 0, 0, ROWS, ROWS - 1), 1, -1, COLUMNS, 1), corners, sizeof corners);
}
