#include "tensor/scalar.h"
#include "test/core/reference.h"
#include "test/core/warm.h"
#include "test/support/sample.h"

SUITE("core/reduce", ON_ALL);

#define CHECK_VALUES(tensor, Type, ...) \
    CHECK_HOLDS(tensor, ((const Type[]){__VA_ARGS__}), sizeof((const Type[]){__VA_ARGS__}))

static XTensor *sample_variance(const XTensor *x, XAxes axes) {
    return xm_variance(x, axes, 1);
}

static XTensor *(*const REDUCTIONS[])(const XTensor *, XAxes) = {xm_sum, xm_mean,   sample_variance, xm_max,
                                                                 xm_min, xm_argmax, xm_argmin};

static XTensor *uniform(XMem *pool, XDType dtype, XShape shape) {
    XTensor *x = xm_empty(pool, dtype, shape);
    CHECK_OK(xm_fill_uniform(x, -1, 1, random_bits()));
    return x;
}

/* The same values as f64 on the host, where NumPy vouches for the operations. */
static XTensor *exact_on_host(const XTensor *x) {
    Array values = array_of(x);
    double *reals = test_buffer((size_t)values.count * sizeof *reals);
    for (int64_t i = 0; i < values.count; i++)
        reals[i] = creal(values.at[i]);
    return xm_from_host(host_pool(), XM_F64, values.shape, reals);
}

static void check_agrees(const XTensor *actual, const XTensor *expected, double slack) {
    CHECK_MADE(actual);
    if (xm_dtype(actual) == XM_I64)
        CHECK_SAME(actual, expected);
    else
        CHECK_CLOSE(actual, array_of(expected),
                    epsilon_of(xm_dtype(actual)) + slack * epsilon_of(scalar_wide(xm_dtype(actual))));
}

TEST(axes_are_dropped_or_kept) {
    XTensor *x = counting_tensor(test_pool(), XM_SHAPE(2, 3, 2));
    CHECK_VALUES(xm_sum(x, XM_AXIS(0) | XM_AXIS(-1)), int64_t, 14, 22, 30);
    CHECK_VALUES(xm_mean(x, XM_ALL_AXES), double, 5.5);
    CHECK_VALUES(xm_max(x, XM_AXIS(1) | XM_AXIS(-2)), int32_t, 4, 5, 10, 11);
    CHECK_VALUES(xm_argmax(x, XM_AXIS(0) | XM_AXIS(2)), int64_t, 3, 3, 3);
    CHECK_SHAPE(xm_sum(x, XM_AXIS(1)), XM_SHAPE(2, 2));
    CHECK_SHAPE(xm_sum(x, XM_AXIS(1) | XM_KEEP_AXES), XM_SHAPE(2, 1, 2));
    CHECK_SHAPE(xm_min(x, XM_ALL_AXES), XM_SCALAR);
    CHECK_SHAPE(xm_min(x, XM_ALL_AXES | XM_KEEP_AXES), XM_SHAPE(1, 1, 1));
    CHECK_SAME(xm_max(x, 0), x);
}

TEST(the_greatest_rank_has_room_for_lanes) {
    XShape shape = {XM_MAX_RANK};
    for (int axis = 0; axis < XM_MAX_RANK; axis++)
        shape.dim[axis] = axis == 4 || axis == 31 ? 2 : 1;
    XTensor *x = xm_from_host(test_pool(), XM_VEC(XM_U8, 2), shape, (uint8_t[]){1, 2, 3, 4, 5, 6, 7, 8});
    CHECK_VALUES(xm_sum(x, XM_AXIS(31)), uint64_t, 4, 6, 12, 14);
    CHECK_VALUES(xm_sum(x, XM_AXIS(-28)), uint64_t, 6, 8, 10, 12);
    CHECK_VALUES(xm_sum(x, XM_ALL_AXES), uint64_t, 16, 20);
}

TEST(every_float_agrees_with_f64_on_the_host) {
    const XShape shapes[] = {XM_SHAPE(40, 64), XM_SHAPE(700, 5), XM_SHAPE(3, 1001)};
    for (XDType dtype = XM_F8_E4M3; dtype <= XM_F64; dtype++) {
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            XTensor *x = uniform(test_pool(), dtype, shapes[i]);
            XTensor *exact = exact_on_host(x);
            for (int axis = 0; axis < 2; axis++) {
                test_context("%s, shape %zu, axis %d", xm_dtype_name(dtype), i, axis);
                for (size_t k = 0; k < COUNT_OF(REDUCTIONS); k++)
                    check_agrees(REDUCTIONS[k](x, XM_AXIS(axis)), REDUCTIONS[k](exact, XM_AXIS(axis)), 256);
                check_agrees(xm_softmax(x, axis), xm_softmax(exact, axis), 16);
                check_agrees(xm_log_softmax(x, axis), xm_log_softmax(exact, axis), 16);
            }
            XTensor *weight = xm_select(x, 0, 1);
            XTensor *bias = xm_select(x, 0, 2);
            check_agrees(xm_layer_norm(x, weight, bias, 0.1),
                         xm_layer_norm(exact, exact_on_host(weight), exact_on_host(bias), 0.1), 16);
        }
    }
}

/* In bf16 itself, a sum of ones would stop at 256. */
TEST(small_floats_accumulate_in_a_wide_type) {
    XTensor *one = xm_from_host(test_pool(), XM_BF16, XM_SCALAR, (uint16_t[]){bf16_from_float(1)});
    XTensor *ones = xm_expand(one, XM_SHAPE(1 << 18, 2));
    CHECK_VALUES(xm_sum(ones, XM_AXIS(0)), uint16_t, bf16_from_float(1 << 18), bf16_from_float(1 << 18));
    CHECK_VALUES(xm_sum(xm_contiguous(ones), XM_ALL_AXES), uint16_t, bf16_from_float(1 << 19));
}

/* The bytes of one tensor, as another dtype and shape. */
static XTensor *retyped(const XTensor *x, XDType dtype, XShape shape) {
    size_t bytes = shape_count(shape) * xm_dtype_size(dtype);
    void *values = test_buffer(bytes);
    CHECK_OK(xm_read(x, values, bytes));
    return xm_from_host(test_pool(), dtype, shape, values);
}

TEST(lanes_are_one_more_axis) {
    XDType vector = XM_VEC(XM_F32, 3);
    XTensor *plain = uniform(test_pool(), XM_F32, XM_SHAPE(5, 70, 3));
    XTensor *x = retyped(plain, vector, XM_SHAPE(5, 70));
    for (size_t k = 0; k < COUNT_OF(REDUCTIONS); k++) {
        XTensor *expected = REDUCTIONS[k](plain, XM_AXIS(1));
        XTensor *actual = REDUCTIONS[k](x, XM_AXIS(-1));
        CHECK_EQUAL(xm_dtype(actual), XM_VEC(xm_dtype(expected), 3));
        CHECK_SAME(retyped(actual, xm_dtype(expected), XM_SHAPE(5, 3)), expected);
    }
    CHECK_SAME(retyped(xm_softmax(x, -1), XM_F32, XM_SHAPE(5, 70, 3)), xm_softmax(plain, 1));

    XTensor *normed = xm_layer_norm(x, xm_select(x, 0, 0), xm_select(x, 0, 1), 1e-5);
    for (int lane = 0; lane < 3; lane++) {
        XTensor *own = xm_select(plain, 2, lane);
        check_agrees(xm_select(retyped(normed, XM_F32, XM_SHAPE(5, 70, 3)), 2, lane),
                     xm_layer_norm(own, xm_select(own, 0, 0), xm_select(own, 0, 1), 1e-5), 16);
    }
}

TEST(a_variance_of_too_few_terms_is_not_finite) {
    XTensor *x = f32_tensor(XM_SHAPE(2, 2), (float[]){1, 3, 4, 4});
    CHECK_VALUES(xm_variance(x, XM_AXIS(1), 1.5), float, 4, 0);
    Array beyond = array_of(xm_variance(x, XM_AXIS(1), 3));
    CHECK(creal(beyond.at[0]) == INFINITY && isnan(creal(beyond.at[1])));
}

TEST(results_do_not_depend_on_where_the_data_lies) {
    XTensor *x = uniform(test_pool(), XM_F32, XM_SHAPE(500, 1001));
    XTensor *moved = xm_slice(xm_empty(test_pool(), XM_F32, XM_SHAPE(504, 1001)), 0, 4, 504, 1);
    CHECK_OK(xm_assign(moved, x));
    const XAxes sets[] = {XM_AXIS(0), XM_AXIS(1), XM_ALL_AXES};
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        CHECK_SAME(xm_sum(moved, sets[i]), xm_sum(x, sets[i]));
        CHECK_SAME(xm_variance(moved, sets[i], 0), xm_variance(x, sets[i], 0));
    }
    CHECK_SAME(xm_softmax(moved, 1), xm_softmax(x, 1));
    CHECK_SAME(xm_standardize(moved, 0), xm_standardize(x, 0));
}

static void compute_all(XTensor *const *operands) {
    XTensor *x = operands[0];
    const XTensor *labels = operands[1];
    for (size_t k = 0; k < COUNT_OF(REDUCTIONS); k++) {
        CHECK_MADE(REDUCTIONS[k](x, XM_AXIS(1)));
        CHECK_MADE(REDUCTIONS[k](x, XM_AXIS(0) | XM_AXIS(2)));
    }
    XTensor *row = xm_select(xm_select(x, 0, 0), 0, 0);
    CHECK_MADE(xm_layer_norm(xm_log_softmax(xm_softmax(x, 1), -1), row, row, 1e-5));
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_backward(tape, xm_sum(xm_cross_entropy(x, labels), XM_ALL_AXES), &(XTensor *){NULL}));
}

TEST(a_warm_loop_takes_no_memory_and_moves_nothing) {
    XTensor *operands[] = {uniform(test_pool(), XM_F32, XM_SHAPE(6, 20, 100)),
                           xm_zeros(test_pool(), XM_I32, XM_SHAPE(6, 20))};
    CHECK_EQUAL(run_warm(compute_all, operands, 1), 0);
}

TEST_WITH(a_tensor_may_have_over_two_billion_elements, ON_GPU | HEAVY) {
    const int64_t rows = ((int64_t)1 << 21) + 1;
    XTensor *x = xm_zeros(test_pool(), XM_BF16, XM_SHAPE(rows, 1024));
    if (!x)
        test_skip("the GPU has too little memory");
    uint16_t large = bf16_from_float(512);
    XTensor *last = xm_select(x, 0, -1);
    CHECK_OK(xm_write(xm_select(last, 0, 1000), &large, sizeof large));
    CHECK_VALUES(xm_sum(x, XM_ALL_AXES), uint16_t, large);
    CHECK_VALUES(xm_argmax(x, XM_ALL_AXES), int64_t, (rows - 1) * 1024 + 1000);
    CHECK_VALUES(xm_select(xm_argmax(x, XM_AXIS(0)), 0, 1000), int64_t, rows - 1);
    CHECK_VALUES(xm_select(xm_argmax(x, XM_AXIS(1)), 0, -1), int64_t, 1000);
    CHECK_VALUES(xm_select(xm_max(xm_reshape(x, XM_SHAPE(rows * 256, 4)), XM_AXIS(1)), 0, -6), uint16_t,
                 large);
    CHECK_SAME(xm_select(xm_softmax(x, 1), 0, -1), xm_softmax(last, 0));
}

TEST(bad_reductions_are_refused) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    XTensor *complex_x = xm_zeros(test_pool(), XM_C64, XM_SHAPE(2));
    CHECK_NULL(xm_sum(x, XM_AXIS(2)), XM_ERR_ARGUMENT, "no axis 2", "f32[2, 3]");
    CHECK_NULL(xm_mean(x, XM_AXIS(0) | XM_AXIS(-3)), XM_ERR_ARGUMENT, "no axis -3");
    CHECK_NULL(xm_sum(x, 1), XM_ERR_ARGUMENT, "XM_AXIS");
    CHECK_NULL(xm_sum(x, (XAxes)-1), XM_ERR_ARGUMENT, "XM_AXIS");
    CHECK_NULL(xm_sum(x, XM_AXIS(32)), XM_ERR_ARGUMENT, "from -28 to 31");
    CHECK_NULL(xm_sum(x, XM_AXIS(-29)), XM_ERR_ARGUMENT, "from -28 to 31");
    CHECK_NULL(xm_max(complex_x, XM_ALL_AXES), XM_ERR_UNSUPPORTED, "real numbers", "c64[2]");
    CHECK_NULL(xm_variance(complex_x, XM_ALL_AXES, 0), XM_ERR_UNSUPPORTED, "real numbers");
    CHECK_NULL(xm_variance(x, XM_ALL_AXES, NAN), XM_ERR_ARGUMENT, "correction");
    CHECK_NULL(xm_argmin(xm_slice(x, 1, 0, 0, 1), XM_AXIS(1)), XM_ERR_SHAPE, "f32[2, 0]", "no least");
    CHECK_NULL(xm_mean(xm_sum(x, XM_AXIS(5)), XM_ALL_AXES), XM_ERR_ARGUMENT, "no axis 5");
}

TEST(bad_rows_are_refused) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    XTensor *row = xm_select(x, 0, 0);
    CHECK_NULL(xm_softmax(x, -3), XM_ERR_ARGUMENT, "no axis -3");
    CHECK_NULL(xm_log_softmax(counting_tensor(test_pool(), XM_SHAPE(3)), 0), XM_ERR_UNSUPPORTED, "i32[3]");
    CHECK_NULL(xm_standardize(xm_select(row, 0, 0), 0), XM_ERR_ARGUMENT, "rank 0");
    CHECK_NULL(xm_standardize(x, -1), XM_ERR_ARGUMENT, "epsilon is -1");
    CHECK_NULL(xm_layer_norm(x, x, row, 0), XM_ERR_SHAPE, "weight", "f32[2, 3]");
    CHECK_NULL(xm_layer_norm(x, row, xm_select(x, 1, 0), 0), XM_ERR_SHAPE, "bias", "f32[2, 3]", "f32[2]");
    CHECK_NULL(xm_layer_norm(x, row, xm_zeros(test_pool(), XM_F64, XM_SHAPE(3)), 0), XM_ERR_ARGUMENT,
               "dtypes");
    CHECK_NULL(xm_layer_norm(x, xm_select(x, 0, 9), row, 0), XM_ERR_ARGUMENT, "no index 9");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_layer_norm(x, xm_zeros(host_pool(), XM_F32, XM_SHAPE(3)), row, 0), XM_ERR_ARGUMENT,
                   "on gpu", "on cpu");
}

TEST(a_pool_needs_room_for_the_result_alone) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4096));
    XTensor *x = xm_full(test_pool(), XM_F32, XM_SHAPE(100, 2, 1000), 1);
    CHECK_OK(xm_pool_set_results(pool));
    XTensor *places = xm_argmax(x, XM_AXIS(0) | XM_AXIS(2));
    XTensor *variances = xm_variance(x, XM_AXIS(0) | XM_AXIS(2), 0);
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK_VALUES(places, int64_t, 0, 0);
    CHECK_VALUES(variances, float, 0, 0);
}
