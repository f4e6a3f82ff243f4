/* What the checks against SciPy cannot see of the operations on sparse tensors. */
#include "core/map/entries.h"
#include "core/sparse/arrange.h"

#include <string.h>

#include "tensor/element.h"
#include "test/core/reference.h"
#include "test/core/warm.h"
#include "test/support/sample.h"

SUITE("core/sparse", ON_ALL);

#define AT(...) COUNT_OF(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})
#define VALUE(number) (&(int32_t){number}), sizeof(int32_t)

/* 0 1 0
 * 2 0 3 */
static XTensor *small_matrix(void) {
    return xm_sparse(test_pool(), XM_I32, XM_SHAPE(2, 3), 3, (int64_t[]){1, 3, 5}, (int32_t[]){1, 2, 3});
}

/* ---- into dense tensors ---- */

TEST(entries_of_any_dtype_are_added_to_any_view) {
    enum { ROWS = 5, COLUMNS = 7, ENTRIES = 12 };
    for (size_t round = 0; round < SAMPLE_DTYPES; round++) {
        XDType dtype = sample_dtypes[round];
        test_context("%s", dtype_text(dtype).text);
        size_t size = xm_dtype_size(dtype);
        uint8_t *sums = test_buffer(size * ROWS * COLUMNS);
        uint8_t *values = test_buffer(size * ENTRIES);
        for (size_t i = 0; i < size * ROWS * COLUMNS; i++) /* no such bytes make a NaN */
            sums[i] = (uint8_t)(random_bits() & (dtype_scalar(dtype) == XM_BOOL ? 1 : 0xbf));
        memcpy(values, sums + size, size * ENTRIES);
        XTensor *dense = scattered_view(dtype, XM_SHAPE(ROWS, COLUMNS));
        CHECK_OK(xm_write(dense, sums, size * ROWS * COLUMNS));
        int64_t keys[ENTRIES];
        for (size_t i = 0; i < ENTRIES; i++) {
            keys[i] = 3 * (int64_t)i;
            element_add(dtype, sums + (3 * i % ROWS * COLUMNS + 3 * i / ROWS) * size, values + i * size);
        }
        XTensor *sparse = xm_sparse(test_pool(), dtype, XM_SHAPE(COLUMNS, ROWS), ENTRIES, keys, values);
        CHECK_OK(sparse_add_into(dense, xm_transpose(sparse, 0, 1), 1));
        CHECK_HOLDS(dense, sums, size * ROWS * COLUMNS);
    }
}

TEST(a_factor_scales_floats_and_is_exact_for_integers) {
    const int64_t odd = ((int64_t)1 << 60) + 1;
    XTensor *integers = xm_zeros(test_pool(), XM_I64, XM_SHAPE(2));
    XTensor *large = xm_sparse(test_pool(), XM_I64, XM_SHAPE(2), 1, (int64_t[]){1}, &odd);
    CHECK_OK(sparse_add_into(integers, large, -3));
    CHECK_OK(sparse_add_into(integers, large, 0x1p70));
    CHECK_EQUAL(sparse_add_into(integers, large, 0.5), XM_ERR_ARGUMENT);
    CHECK_HOLDS(integers, ((int64_t[]){0, -3 * odd}), 2 * sizeof odd);

    XTensor *floats = f32_tensor(XM_SHAPE(3), (float[]){1, 2, 3});
    XTensor *clone = xm_clone(floats);
    CHECK_OK(sparse_add_into(
        floats, xm_sparse(test_pool(), XM_F32, XM_SHAPE(3), 1, (int64_t[]){1}, (float[]){3}), -0.5));
    CHECK_SAME(floats, f32_tensor(XM_SHAPE(3), (float[]){1, 0.5F, 3}));
    CHECK_SAME(clone, f32_tensor(XM_SHAPE(3), (float[]){1, 2, 3}));
}

TEST(assigning_needs_no_dense_temporary_and_keeps_the_bits) {
    XTensor *dense = xm_empty(test_pool(), XM_F32, XM_SHAPE(256, 256));
    XTensor *sparse =
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(256, 256), 2, (int64_t[]){1, 700}, (float[]){-0.0F, 2});
    CHECK_OK(xm_assign(dense, xm_transpose(sparse, 0, 1)));
    CHECK_OK(xm_assign(xm_transpose(dense, 0, 1), sparse));
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 256 * KIB, 257 * KIB);
    CHECK_SAME(dense, xm_transpose(sparse, 0, 1));
}

/* ---- products ---- */

TEST(a_product_of_sparse_bf16_is_summed_in_f32) {
    XTensor *one = xm_from_host(test_pool(), XM_BF16, XM_SCALAR, (uint16_t[]){0x3f80});
    XTensor *ones = xm_to_sparse(xm_expand(one, XM_SHAPE(1024)));
    CHECK_NEAR(creal(array_of(xm_matmul(ones, ones)).at[0]), 1024, 0);
}

/* ---- single elements ---- */

TEST(an_entry_is_set_in_all_views_and_in_no_clone) {
    XTensor *matrix = small_matrix();
    XTensor *turned = xm_transpose(matrix, 0, 1);
    XTensor *before = xm_clone(matrix);
    CHECK_OK(xm_set_element(turned, AT(-1, 1), VALUE(9)));
    XTensor *changed = xm_clone(matrix);
    CHECK_OK(xm_mirror(&matrix, 1, pinned_pool()));
    CHECK_OK(xm_set_element(turned, AT(0, 0), VALUE(8)));
    CHECK_OK(xm_set_element(matrix, AT(1, 0), VALUE(0)));
    CHECK_I32(matrix, 8, 1, 0, 0, 0, 9);
    CHECK_I32(turned, 8, 0, 1, 0, 0, 9);
    CHECK_EQUAL(xm_stored_count(turned), 3);
    CHECK_I32(before, 0, 1, 0, 2, 0, 3);
    CHECK_I32(changed, 0, 1, 0, 2, 0, 9);
}

TEST(a_locked_tensor_keeps_its_keys) {
    XTensor *matrix = small_matrix();
    CHECK_OK(xm_lock_sparse(matrix, XM_READ, &(XEntries){0}));
    CHECK_FAILS(xm_set_element(matrix, AT(0, 0), VALUE(5)), XM_ERR_IN_USE, "xm_set_element", "locked");
    CHECK_FAILS(xm_set_element(matrix, AT(0, 1), VALUE(0)), XM_ERR_IN_USE, "locked");
    CHECK_OK(xm_set_element(matrix, AT(0, 1), VALUE(5)));
    CHECK_OK(xm_unlock(matrix));
    CHECK_I32(matrix, 0, 5, 0, 2, 0, 3);
}

TEST(an_element_must_exist_and_fit) {
    XTensor *matrix = small_matrix();
    CHECK_FAILS(xm_get_element(matrix, AT(0, 3), VALUE(0)), XM_ERR_ARGUMENT, "xm_get_element",
                "index 3 in axis 1", "i32[2, 3]");
    CHECK_FAILS(xm_set_element(matrix, AT(INT64_MIN, 0), VALUE(1)), XM_ERR_ARGUMENT, "in axis 0");
    CHECK_FAILS(xm_get_element(matrix, AT(0), VALUE(0)), XM_ERR_SHAPE, "1 numbers", "i32[2, 3]");
    CHECK_FAILS(xm_get_element(matrix, 2, NULL, VALUE(0)), XM_ERR_ARGUMENT, "index is NULL");
    CHECK_FAILS(xm_get_element(matrix, AT(0, 0), &(double){0}, 8), XM_ERR_SHAPE, "4 bytes", "8 given");
    CHECK_FAILS(xm_set_element(matrix, AT(0, 0), NULL, 4), XM_ERR_ARGUMENT, "value is NULL");
    CHECK_FAILS(xm_set_element(xm_expand(I32(1), XM_SHAPE(2)), AT(0), VALUE(1)), XM_ERR_ARGUMENT, "repeats");
    CHECK_I32(matrix, 0, 1, 0, 2, 0, 3);
}

/* ---- CSR ---- */

TEST(only_a_sparse_matrix_has_compressed_rows) {
    XCsr csr = {small_matrix()};
    CHECK_FAILS(xm_to_csr(I32(1), &csr), XM_ERR_UNSUPPORTED, "xm_to_csr", "i32[1]");
    CHECK(!csr.row_starts);
    CHECK_FAILS(xm_to_csr(xm_to_sparse(I32(1)), &csr), XM_ERR_SHAPE, "matrix");
    CHECK_FAILS(xm_to_csr(small_matrix(), NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(xm_to_csr(xm_sparse(test_pool(), XM_I32, XM_SHAPE(INT64_MAX, 1), 0, NULL, NULL), &csr),
                XM_ERR_SHAPE, "overflows");
}

TEST(wrong_compressed_rows_are_refused_at_once) {
    XTensor *starts = I32(0, 1, 3);
    XTensor *columns = I32(1, 0, 2);
    XTensor *values = I32(1, 2, 3);
    CHECK_SAME(xm_from_csr((XCsr){starts, columns, values}, 3), small_matrix());
    CHECK_NULL(xm_from_csr((XCsr){starts, columns, values}, 2), XM_ERR_ARGUMENT, "xm_from_csr", "place 2",
               "the 2 columns");
    CHECK_NULL(xm_from_csr((XCsr){starts, I32(-1, 0, 2), values}, 3), XM_ERR_ARGUMENT, "place 0");
    CHECK_NULL(xm_from_csr((XCsr){starts, I32(1, 2, 2), values}, 3), XM_ERR_ARGUMENT, "place 2");
    CHECK_NULL(xm_from_csr((XCsr){I32(1, 1, 3), columns, values}, 3), XM_ERR_ARGUMENT, "row start 0");
    CHECK_NULL(xm_from_csr((XCsr){I32(0, -9, 3), columns, values}, 3), XM_ERR_ARGUMENT, "row start 1");
    CHECK_NULL(xm_from_csr((XCsr){I32(0, 2, 1, 3), columns, values}, 3), XM_ERR_ARGUMENT, "row start 2");
    CHECK_NULL(xm_from_csr((XCsr){I32(0, 1, 2), columns, values}, 3), XM_ERR_ARGUMENT, "row start 2");
    CHECK_NULL(xm_from_csr((XCsr){I32(0), columns, values}, 3), XM_ERR_ARGUMENT, "row start 0");
    CHECK_NULL(xm_from_csr((XCsr){xm_slice(starts, 0, 0, 0, 1), columns, values}, 3), XM_ERR_SHAPE,
               "no row start");
    CHECK_NULL(xm_from_csr((XCsr){starts, columns, I32(1)}, 3), XM_ERR_SHAPE, "i32[3]", "i32[1]");
    CHECK_NULL(xm_from_csr((XCsr){starts, columns, values}, -1), XM_ERR_SHAPE, "negative");
    CHECK_NULL(xm_from_csr((XCsr){starts, xm_zeros(test_pool(), XM_F32, XM_SHAPE(3)), values}, 3),
               XM_ERR_UNSUPPORTED, "f32[3]");
}

TEST(keys_outside_the_shape_are_named) {
    XTensor *values = I32(1, 2, 3);
    CHECK_NULL(xm_from_coo(I32(0, -1, 6), values, XM_SHAPE(2, 3)), XM_ERR_ARGUMENT, "keys[1]", "[2, 3]");
    CHECK_NULL(xm_from_coo(I32(0, 5, 6), values, XM_SHAPE(2, 3)), XM_ERR_ARGUMENT, "keys[2]");
    CHECK_NULL(xm_from_coo(I32(0, 0, 0), values, XM_SHAPE(0)), XM_ERR_ARGUMENT, "keys[0]");
    CHECK_NULL(xm_from_coo(I32(0), values, XM_SHAPE(2, 3)), XM_ERR_SHAPE, "i32[1]", "i32[3]");
    CHECK_NULL(xm_from_coo(FLOATS(0), I32(1), XM_SHAPE(2)), XM_ERR_UNSUPPORTED, "integer keys");
    CHECK_NULL(xm_gather(small_matrix(), 1, I32(0, 3)), XM_ERR_ARGUMENT, "index at place 1");
    CHECK_OK(xm_sync(test_device()));
}

TEST(many_keys_are_taken_in_order_or_not_and_with_or_without_room) {
    enum { COUNT = 1 << 14 };
    int64_t *keys = test_buffer(COUNT * sizeof *keys);
    int32_t *values = test_buffer(COUNT * sizeof *values);
    for (int32_t i = 0; i < COUNT; i++)
        keys[i] = values[i] = i;
    XTensor *expected = counting_tensor(test_pool(), XM_SHAPE(COUNT));
    CHECK_SAME(xm_sparse(test_pool(), XM_I32, XM_SHAPE(COUNT), COUNT, keys, values), expected);
    CHECK_NULL(xm_sparse(test_pool(), XM_I32, XM_SHAPE(COUNT - 1), COUNT, keys, values), XM_ERR_ARGUMENT,
               "keys[16383] is 16383");
    for (int32_t i = 0; i < COUNT; i++)
        keys[i] = values[i] = i * 5 % COUNT;
    XMem *tight =
        extra_pool(test_device(), XM_POOL_OPTIONS(.limit = (size_t)16 * COUNT, .spill_to = host_pool()));
    CHECK_SAME(xm_sparse(tight, XM_I32, XM_SHAPE(COUNT), COUNT, keys, values), expected);
}

/* ---- results that stay sparse ---- */

TEST(what_is_not_stored_stays_a_positive_zero_in_products_and_quotients) {
    XTensor *x = xm_sparse(test_pool(), XM_F32, XM_SHAPE(4), 1, (int64_t[]){3}, (float[]){2});
    XTensor *wild = FLOATS(INFINITY, NAN, 0, -1);
    const float expected[] = {0, 0, 0, -2};
    CHECK_HOLDS(xm_negate(x), expected, sizeof expected);
    CHECK_HOLDS(xm_multiply(wild, x), expected, sizeof expected);
    CHECK_HOLDS(xm_multiply(x, xm_to_sparse(wild)), expected, sizeof expected);
    CHECK_HOLDS(xm_divide(x, wild), expected, sizeof expected);
    CHECK_SAME(xm_add_scaled(xm_to_sparse(FLOATS(1, 0, 0, 0)), x, INFINITY), FLOATS(1, 0, 0, INFINITY));
    CHECK_OK(xm_multiply_into(wild, wild, x));
    CHECK_HOLDS(wild, expected, sizeof expected);
}

TEST(computed_zeros_stay_stored_until_they_are_dropped) {
    XTensor *x = small_matrix();
    XTensor *some = xm_greater(x, xm_scalar_like(x, 1));
    CHECK_EQUAL(xm_stored_count(xm_subtract(x, xm_clone(x))), 3);
    CHECK_EQUAL(xm_stored_count(some), 3);
    CHECK_EQUAL(xm_stored_count(xm_drop_zeros(some)), 2);
}

TEST(a_sparse_destination_keeps_its_views_its_pool_and_its_clones) {
    XTensor *x = small_matrix();
    XTensor *clone = xm_clone(x);
    XTensor *turned = xm_transpose(x, 0, 1);
    XTensor *row = I32(0, 7);
    CHECK_OK(xm_pool_set_results(extra_pool(test_device(), NULL)));
    CHECK_OK(xm_add_into(turned, turned, row));
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK_I32(x, 0, 1, 0, 9, 7, 10);
    CHECK(xm_stored_count(x) == 4 && xm_pool_of(x) == test_pool());
    CHECK_I32(clone, 0, 1, 0, 2, 0, 3);

    CHECK_OK(xm_lock_sparse(x, XM_READ_WRITE, &(XEntries){0}));
    CHECK_OK(xm_negate_into(turned, turned));
    CHECK_FAILS(xm_assign(x, clone), XM_ERR_IN_USE, "locked");
    CHECK_OK(xm_unlock(x));
    CHECK_I32(x, 0, -1, 0, -9, -7, -10);
    CHECK_OK(xm_fill(x, 0));
    CHECK_EQUAL(xm_stored_count(turned), 0);
}

TEST(lanes_and_tiny_factors_stay_sparse) {
    const XDType pair = XM_VEC(XM_F32, 2);
    XTensor *x = xm_sparse(test_pool(), pair, XM_SHAPE(2), 1, (int64_t[]){1}, (float[]){0x1p100F, -1});
    XTensor *dense = xm_to_dense(x);
    XTensor *bounds[] = {xm_from_host(test_pool(), pair, XM_SCALAR, (float[]){0, -2}),
                         xm_from_host(test_pool(), pair, XM_SCALAR, (float[]){0, 2})};
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        CHECK_EQUAL(xm_is_sparse(xm_maximum(x, bounds[i])), i == 0);
        CHECK_SAME(xm_maximum(x, bounds[i]), xm_maximum(dense, bounds[i]));
    }
    CHECK_SAME(xm_sum(x, XM_ALL_AXES), xm_sum(dense, XM_ALL_AXES));
    CHECK_SAME(xm_dropout(x, 0.5, 3), xm_dropout(dense, 0.5, 3));
    CHECK(xm_is_sparse(xm_affine(x, 0x1p-200, 0)));
    CHECK_OK(xm_scale_into(x, x, 0x1p-200));
    CHECK_HOLDS(x, ((float[]){0, 0, 0x1p-100F, -0.0F}), 4 * sizeof(float));
}

TEST(repeating_too_many_entries_is_refused) {
    XTensor *x = small_matrix();
    XTensor *many = xm_expand(I32(1), XM_SHAPE((int64_t)1 << 58, 2, 3));
    CHECK(!xm_multiply(x, many));
    CHECK_NULL(xm_sparse_matmul(x, xm_to_dense(x)), XM_ERR_UNSUPPORTED, "sparse tensors");
    CHECK_NULL(xm_sparse_matmul(x, xm_unsqueeze(x, 0)), XM_ERR_SHAPE, "matrices");
}

/* The same entries, with more columns after them. */
static XTensor *widened(XTensor *matrix, int64_t width) {
    XCsr csr;
    CHECK_OK(xm_to_csr(matrix, &csr));
    return xm_from_csr(csr, width);
}

/* Small whole numbers, whose sums are exact. Some rows are empty, and the others have up to so many. */
static XTensor *random_rows(int64_t height, int64_t width, int64_t longest) {
    int64_t *keys = test_buffer((size_t)(height * longest) * sizeof *keys);
    float *values = test_buffer((size_t)(height * longest) * sizeof *values);
    size_t count = 0;
    for (int64_t row = 0; row < height; row++) {
        for (int64_t left = random_between(-longest / 2, longest); left > 0; left--) {
            keys[count] = row * width + random_between(0, width - 1);
            values[count++] = (float)random_between(-3, 3);
        }
    }
    return xm_sparse(test_pool(), XM_F32, XM_SHAPE(height, width), count, keys, values);
}

/* Short rows are merged and long ones sorted, except where the host has a bit for each column. */
TEST(a_sparse_product_is_the_same_by_each_method) {
    const int64_t longest[] = {1, 4, 24, 60};
    for (size_t i = 0; i < COUNT_OF(longest); i++) {
        XTensor *a = random_rows(100, 150, longest[i]);
        XTensor *b = random_rows(150, 200, 40);
        XTensor *expected = xm_to_sparse(xm_matmul(a, xm_to_dense(b)));
        for (int64_t width = 200; width < INT64_C(1) << 40; width *= 2000) {
            test_context("rows of %d, and %g columns", (int)longest[i], (double)width);
            CHECK_SAME(widened(xm_drop_zeros(xm_sparse_matmul(a, widened(b, width))), 200), expected);
        }
    }
}

TEST(a_sparse_product_has_the_same_bits_by_each_method) {
    const XDType dtypes[] = {XM_F16, XM_BF16, XM_F32, XM_F64, XM_C64, XM_C128};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        test_context("%s", xm_dtype_name(dtypes[i]));
        XTensor *factors[2];
        for (size_t k = 0; k < COUNT_OF(factors); k++) {
            double parts[40 * 40 * 2];
            for (size_t part = 0; part < COUNT_OF(parts); part++)
                parts[part] = random_unit();
            XTensor *values = xm_from_host(test_pool(), XM_C128, XM_SHAPE(40, 40), parts);
            factors[k] = xm_cast(xm_multiply(xm_cast(random_rows(40, 40, 60), XM_C128), values), dtypes[i]);
        }
        XTensor *by_lists = widened(xm_sparse_matmul(factors[0], widened(factors[1], 1 << 24)), 40);
        CHECK_SAME(xm_sparse_matmul(factors[0], factors[1]), by_lists);
    }
}

/* In f32, 2^24 + 1 is 2^24. */
TEST(a_sparse_product_is_summed_in_f64) {
    XTensor *row = xm_to_sparse(xm_unsqueeze(FLOATS(0x1p24F, 1, 1), 0));
    CHECK_SAME(xm_sparse_matmul(row, xm_to_sparse(xm_full(test_pool(), XM_F32, XM_SHAPE(3, 1), 1))),
               xm_full(test_pool(), XM_F32, XM_SHAPE(1, 1), 0x1p24 + 2));
}

/* A list of all its pairs would take more than the limit. */
TEST(a_sparse_product_has_the_same_bits_under_a_limit) {
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = MIB, .spill_to = host_pool()));
    const int64_t cases[][2] = {{4, 1000}, {60, 100}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        XTensor *factors[] = {xm_tanh(random_rows(80, 64, cases[i][0])),
                              widened(xm_tanh(random_rows(64, 300, cases[i][1])), 1 << 24)};
        XTensor *expected = widened(xm_sparse_matmul(factors[0], factors[1]), 300);
        CHECK_OK(xm_flush(factors, 2, tight));
        CHECK_SAME(xm_to_dense(widened(xm_sparse_matmul(factors[0], factors[1]), 300)), expected);
    }
}

TEST(a_sparse_product_of_bf16_is_rounded_once) {
    XTensor *ones = xm_to_sparse(xm_full(test_pool(), XM_BF16, XM_SHAPE(300, 2), 1));
    CHECK_SAME(xm_sparse_matmul(xm_transpose(ones, 0, 1), ones),
               xm_full(test_pool(), XM_BF16, XM_SHAPE(2, 2), 300));
}

TEST(elements_are_gathered_from_the_longest_vector) {
    XTensor *x = xm_sparse(test_pool(), XM_I32, XM_SHAPE(INT64_MAX), 2, (int64_t[]){3, INT64_MAX - 1},
                           (int32_t[]){1, 2});
    CHECK_I32(xm_gather(x, 0, I32(-1, 0, 3, 3)), 2, 0, 1, 1);
}

TEST(what_takes_no_sparse_result_names_the_remedy) {
    XTensor *x = xm_negate(xm_cast(small_matrix(), XM_F32));
    CHECK_NULL(xm_slice(x, 0, 0, 1, 1), XM_ERR_UNSUPPORTED, "xm_to_dense");
    CHECK_NULL(xm_select(x, 0, 0), XM_ERR_UNSUPPORTED, "xm_to_dense");
    CHECK_NULL(xm_pack(&x, 1), XM_ERR_UNSUPPORTED, "xm_to_dense");
    CHECK_NULL(xm_lock(x, XM_READ), XM_ERR_UNSUPPORTED, "xm_to_dense");
    CHECK_FAILS(xm_fill_uniform(x, 0, 1, 1), XM_ERR_UNSUPPORTED, "xm_to_dense");
}

/* ---- the bus ---- */

static XTensor *huge_matrix(int64_t rows) {
    enum { ENTRIES = 5000 };
    XShape shape = XM_SHAPE(rows, (int64_t)1 << 30);
    int64_t *keys = test_buffer(ENTRIES * sizeof *keys);
    float *values = test_buffer(ENTRIES * sizeof *values);
    for (size_t i = 0; i < ENTRIES; i++) {
        keys[i] = random_between(1, (int64_t)shape_count(shape) - 1);
        values[i] = (float)random_unit();
    }
    return xm_sparse(test_pool(), XM_F32, shape, ENTRIES, keys, values);
}

TEST_WITH(an_element_moves_a_few_bytes, ON_DEVICES) {
    XTensor *matrix = huge_matrix((int64_t)1 << 30);
    float value = 0;
    Traffic before = traffic_now();
    CHECK_OK(xm_set_element(matrix, AT(0, 0), &(float){4}, sizeof value));
    CHECK_EQUAL(traffic_since(before).all_bytes, 16 + sizeof value);
    before = traffic_now();
    CHECK_OK(xm_get_element(matrix, AT(0, 0), &value, sizeof value));
    CHECK_EQUAL(traffic_since(before).all_bytes, 8 + sizeof value);
    CHECK(value == 4);
}

static void multiply_and_convert(XTensor *const *operands) {
    XTensor *wide = operands[0];
    XTensor *small = operands[1];
    XTensor *tall = xm_contiguous(xm_transpose(wide, 0, 1));
    CHECK_MADE(xm_matmul(wide, tall));
    CHECK_OK(xm_to_csr(xm_transpose(tall, 0, 1), &(XCsr){NULL}));
    CHECK_OK(xm_assign(xm_to_dense(small), small));
    CHECK_MADE(xm_sum(xm_multiply(xm_negate(small), xm_to_dense(small)), XM_AXIS(0)));
}

TEST(a_warm_loop_needs_neither_the_system_nor_the_bus) {
    XTensor *operands[] = {huge_matrix(20), xm_transpose(small_matrix(), 0, 1)};
    CHECK_EQUAL(run_warm(multiply_and_convert, operands, 2), 0);
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 0, MIB);
}
