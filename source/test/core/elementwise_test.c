#include "tensor/element.h"
#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/elementwise", ON_ALL);

static const XDType FLOATS[] = {XM_F8_E4M3, XM_F8_E5M2, XM_F16, XM_BF16, XM_F32, XM_F64};

static void check_add(XDType dtype, XShape shape, XShape other) {
    XTensor *a = random_view(dtype, shape);
    XTensor *b = random_view(dtype, other);
    Array expected = array_of(a);
    Array terms = array_of(b);
    for (int64_t i = 0; i < expected.count; i++)
        expected.at[i] += terms.at[broadcast_source(other, shape, i)];
    CHECK_CLOSE(xm_add(a, b), expected, epsilon_of(dtype) / 2);
    CHECK_CLOSE(xm_add(b, a), expected, epsilon_of(dtype) / 2);
}

TEST(add_broadcasts_views_of_floats_and_complex_numbers) {
    for (XDType dtype = XM_F8_E4M3; dtype <= XM_C128; dtype++) {
        for (int round = 0; round < 15; round++) {
            test_context("%s, round %d", xm_dtype_name(dtype), round);
            XShape shape = random_shape(round % 5, 6);
            check_add(dtype, shape, random_broadcast_source(shape));
        }
    }
}

TEST(add_spans_many_runs_and_threads) {
    check_add(XM_F32, XM_SHAPE(301, 777), XM_SHAPE(777));
    check_add(XM_BF16, XM_SHAPE(3, 40001), XM_SHAPE(3, 1));
}

TEST(add_broadcasts_both_sides_at_once) {
    XTensor *column = f32_tensor(XM_SHAPE(2, 1), (float[]){10, 20});
    XTensor *row = f32_tensor(XM_SHAPE(3), (float[]){1, 2, 3});
    CHECK_SAME(xm_add(column, row), f32_tensor(XM_SHAPE(2, 3), (float[]){11, 12, 13, 21, 22, 23}));
}

TEST(add_takes_integers_and_booleans_lane_by_lane) {
    enum { ROWS = 5, COLUMNS = 7 };
    for (XDType scalar = XM_BOOL; scalar <= XM_U64; scalar++) {
        for (int lanes = 1; lanes <= 3; lanes += 2) {
            XDType dtype = XM_VEC(scalar, lanes);
            test_context("%s", dtype_text(dtype).text);
            size_t size = xm_dtype_size(dtype);
            unsigned char *bytes = test_buffer(size * (ROWS + 1) * COLUMNS);
            for (size_t i = 0; i < size * (ROWS + 1) * COLUMNS; i++)
                bytes[i] = (unsigned char)random_below(scalar == XM_BOOL ? 2 : 256);
            const unsigned char *row = bytes + size * ROWS * COLUMNS;
            XTensor *matrix = scattered_view(dtype, XM_SHAPE(ROWS, COLUMNS));
            CHECK_OK(xm_write(matrix, bytes, size * ROWS * COLUMNS));
            XTensor *sum = xm_add(matrix, xm_from_host(test_pool(), dtype, XM_SHAPE(COLUMNS), row));
            for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++)
                element_add(dtype, bytes + i * size, row + i % COLUMNS * size);
            CHECK_HOLDS(sum, bytes, size * ROWS * COLUMNS);
        }
    }
}

TEST(add_keeps_empty_shapes_and_the_highest_rank) {
    XTensor *empty = xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 0));
    CHECK_SAME(xm_add(empty, xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 1))), empty);
    XShape shape = random_shape(XM_MAX_RANK, 1);
    shape.dim[3] = shape.dim[XM_MAX_RANK - 1] = 2;
    XTensor *deep = array_to_tensor(XM_C64, array_random(XM_C64, shape));
    Array doubled = array_of(deep);
    for (int64_t i = 0; i < doubled.count; i++)
        doubled.at[i] *= 2;
    CHECK_CLOSE(xm_add(deep, deep), doubled, 0);
}

TEST(a_result_lies_in_the_first_pool) {
    XMem *other = extra_pool(test_device(), NULL);
    XTensor *here = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 2));
    XTensor *there = xm_zeros(other, XM_F32, XM_SHAPE(2, 2));
    CHECK(xm_pool_of(xm_add(here, there)) == test_pool());
    CHECK(xm_pool_of(xm_matmul(there, here)) == other);
}

TEST(activations_match_their_definitions) {
    for (size_t round = 0; round < 4 * COUNT_OF(FLOATS); round++) {
        XDType dtype = FLOATS[round % COUNT_OF(FLOATS)];
        test_context("%s, round %zu", xm_dtype_name(dtype), round);
        XTensor *x = random_view(dtype, random_shape((int)random_below(4), 7));
        Array rectified = array_of(x);
        Array squashed = array_of(x);
        for (int64_t i = 0; i < squashed.count; i++) {
            rectified.at[i] = fmax(creal(rectified.at[i]), 0);
            squashed.at[i] = tanh(creal(squashed.at[i]));
        }
        CHECK_CLOSE(xm_relu(x), rectified, 0);
        CHECK_CLOSE(xm_tanh(x), squashed, 2 * epsilon_of(dtype));
    }
}

TEST(activations_keep_nan_and_take_infinity) {
    XTensor *x = f32_tensor(XM_SHAPE(3), (float[]){NAN, INFINITY, -INFINITY});
    CHECK_CLOSE(xm_relu(x), ((Array){XM_SHAPE(3), 3, (Value[]){NAN, INFINITY, 0}}), 0);
    CHECK_CLOSE(xm_tanh(x), ((Array){XM_SHAPE(3), 3, (Value[]){NAN, 1, -1}}), 0);
}

static void check_sum(XDType dtype, XShape shape, XShape target) {
    XTensor *x = random_view(dtype, shape);
    Array terms = array_of(x);
    Array expected = array_zeros(target);
    for (int64_t i = 0; i < terms.count; i++)
        expected.at[broadcast_source(target, shape, i)] += terms.at[i];
    CHECK_CLOSE(xm_sum_to(x, target), expected, epsilon_of(dtype) + 64 * epsilon_of(scalar_wide(dtype)));
}

TEST(sum_to_undoes_any_broadcast) {
    for (XDType dtype = XM_F8_E4M3; dtype <= XM_C128; dtype++) {
        for (int round = 0; round < 15; round++) {
            test_context("%s, round %d", xm_dtype_name(dtype), round);
            XShape shape = random_shape(round % 5, 6);
            check_sum(dtype, shape, random_broadcast_source(shape));
        }
    }
}

TEST(sum_to_takes_long_rows_and_columns) {
    check_sum(XM_F32, XM_SHAPE(700, 300), XM_SHAPE(300));
    check_sum(XM_F32, XM_SHAPE(700, 300), XM_SHAPE(700, 1));
    check_sum(XM_F16, XM_SHAPE(700, 300), XM_SCALAR);
}

TEST(sum_to_loses_no_small_terms_and_sums_nothing_to_zero) {
    XTensor *ones = xm_expand(array_to_tensor(XM_BF16, (Array){XM_SCALAR, 1, (Value[]){1}}), XM_SHAPE(4096));
    CHECK_CLOSE(xm_sum_to(ones, XM_SCALAR), ((Array){XM_SCALAR, 1, (Value[]){4096}}), 0);
    CHECK_CLOSE(xm_sum_to(xm_zeros(test_pool(), XM_F32, XM_SHAPE(0, 3)), XM_SHAPE(3)),
                array_zeros(XM_SHAPE(3)), 0);
}

TEST(mismatches_name_both_operands) {
    XTensor *a = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    CHECK_NULL(xm_add(a, xm_zeros(test_pool(), XM_F32, XM_SHAPE(4))), XM_ERR_SHAPE, "xm_add", "f32[2, 3]",
               "f32[4]");
    CHECK_NULL(xm_add(a, xm_zeros(test_pool(), XM_I32, XM_SHAPE(3))), XM_ERR_ARGUMENT, "dtypes", "f32[2, 3]",
               "i32[3]");
    CHECK_NULL(xm_sum_to(a, XM_SHAPE(2)), XM_ERR_SHAPE, "[2]", "f32[2, 3]");
    CHECK_NULL(xm_sum_to(a, XM_SHAPE(1, 2, 3)), XM_ERR_SHAPE, "[1, 2, 3]", "f32[2, 3]");
    CHECK_NULL(xm_sum_to(a, XM_SHAPE(-3)), XM_ERR_SHAPE, "-3");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_add(a, xm_zeros(host_pool(), XM_F32, XM_SHAPE(3))), XM_ERR_ARGUMENT, "on gpu",
                   "on cpu");
}

TEST(other_dtypes_are_refused) {
    XTensor *integers = xm_zeros(test_pool(), XM_I32, XM_SHAPE(3));
    CHECK_NULL(xm_relu(integers), XM_ERR_UNSUPPORTED, "xm_relu", "i32[3]");
    CHECK_NULL(xm_sum_to(integers, XM_SCALAR), XM_ERR_UNSUPPORTED, "i32[3]");
    CHECK_NULL(xm_tanh(xm_zeros(test_pool(), XM_C64, XM_SHAPE(3))), XM_ERR_UNSUPPORTED, "c64[3]");
}

TEST(a_chain_keeps_its_first_failure) {
    XTensor *a = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    CHECK_NULL(xm_sum_to(xm_relu(xm_add(a, xm_matmul(a, a))), XM_SCALAR), XM_ERR_SHAPE, "xm_matmul");
}
