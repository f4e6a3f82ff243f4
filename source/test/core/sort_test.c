/* What the checks against NumPy cannot see of xmem/sort.h. */
#include "tensor/scalar.h"
#include "test/core/reference.h"
#include "test/core/warm.h"
#include "test/support/sample.h"

SUITE("core/sort", ON_ALL);

static bool comes_before(double a, double b, XOrder order) {
    if (isnan(a) || isnan(b))
        return !isnan(a);
    return order == XM_RISING ? a < b : a > b;
}

static void check_sorted(Sample row, XOrder order) {
    XDType dtype = xm_dtype(row.tensor);
    size_t size = xm_dtype_size(dtype);
    size_t length = row.bytes / size;
    int64_t *places = test_buffer(length * sizeof *places);
    uint8_t *expected = test_buffer(row.bytes);
    CHECK_OK(xm_read(xm_argsort(row.tensor, 0, order), places, length * sizeof *places));
    for (size_t i = 0; i < length; i++) {
        CHECK_BETWEEN(places[i], 0, length - 1);
        memcpy(expected + i * size, row.values + (size_t)places[i] * size, size);
        if (i == 0)
            continue;
        double a = load_f64(dtype, row.values, places[i - 1]);
        double b = load_f64(dtype, row.values, places[i]);
        CHECK(comes_before(a, b, order) || (!comes_before(b, a, order) && places[i - 1] < places[i]));
    }
    CHECK_HOLDS(xm_sort(row.tensor, 0, order), expected, row.bytes);
}

TEST(floats_of_any_bits_are_sorted_stably_and_keep_them) {
    const int64_t lengths[] = {50, 1000, 5000};
    for (XDType dtype = XM_F8_E4M3; dtype <= XM_F64; dtype++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            test_context("%s, length %zu", xm_dtype_name(dtype), i);
            Sample row = sample_of(test_pool(), dtype, XM_SHAPE(lengths[i]));
            check_sorted(row, XM_RISING);
            check_sorted(row, XM_FALLING);
        }
    }
}

TEST(nan_is_last_in_a_sort_and_greatest_in_a_top_k) {
    XTensor *row = f32_tensor(XM_SHAPE(4), (float[]){1, NAN, INFINITY, 2});
    CHECK_SAME(xm_sort(row, 0, XM_FALLING), f32_tensor(XM_SHAPE(4), (float[]){INFINITY, 2, 1, NAN}));
    CHECK_SAME(xm_top_k(row, 0, 2, XM_FALLING, NULL), f32_tensor(XM_SHAPE(2), (float[]){NAN, INFINITY}));
    CHECK_SAME(xm_top_k(row, 0, 3, XM_RISING, NULL), f32_tensor(XM_SHAPE(3), (float[]){1, 2, INFINITY}));
}

TEST(what_cannot_be_sorted_is_named) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    CHECK_NULL(xm_sort(matrix, 2, XM_RISING), XM_ERR_ARGUMENT, "xm_sort", "no axis 2");
    CHECK_NULL(xm_sort(matrix, 0, (XOrder)7), XM_ERR_ARGUMENT, "order is 7");
    CHECK_NULL(xm_sort(xm_zeros(test_pool(), XM_F32, XM_SCALAR), 0, XM_RISING), XM_ERR_ARGUMENT, "rank 0");
    CHECK_NULL(xm_sort(xm_zeros(test_pool(), XM_C64, XM_SHAPE(2)), 0, XM_RISING), XM_ERR_UNSUPPORTED,
               "c64[2]");
    CHECK_NULL(xm_sort(xm_zeros(test_pool(), XM_VEC(XM_U8, 4), XM_SHAPE(2)), 0, XM_RISING),
               XM_ERR_UNSUPPORTED, "u8x4[2]");
    XTensor *indices = matrix;
    CHECK_NULL(xm_top_k(matrix, -1, 4, XM_FALLING, &indices), XM_ERR_ARGUMENT, "xm_top_k", "4 elements",
               "i32[2, 3]");
    CHECK(!indices);
    CHECK_NULL(xm_top_k(matrix, 0, -1, XM_FALLING, NULL), XM_ERR_ARGUMENT, "-1 elements");
    XTensor *endless = xm_expand(xm_zeros(test_pool(), XM_U8, XM_SCALAR), XM_SHAPE(INT64_MAX));
    CHECK_NULL(xm_argsort(endless, 0, XM_RISING), XM_ERR_SHAPE, "overflows");
}

static void sort_all_ways(XTensor *const *matrix) {
    XTensor *indices = NULL;
    CHECK_MADE(xm_top_k(xm_sort(*matrix, 0, XM_RISING), 0, 9, XM_FALLING, &indices));
    CHECK_MADE(xm_argsort(indices, 1, XM_RISING));
}

TEST(a_warm_loop_needs_neither_the_system_nor_the_bus) {
    XTensor *matrix = random_view(XM_F32, XM_SHAPE(9000, 3));
    CHECK_EQUAL(run_warm(sort_all_ways, &matrix, 2), 0);
}
