/* Running sums, against a plain loop. */
#include "tensor/layout.h"
#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/cumsum", ON_ALL);

static Array running_sums(Array x, int axis, bool from_the_end) {
    int64_t inner = dims_count(x.shape.rank - axis - 1, x.shape.dim + axis + 1);
    int64_t length = x.shape.dim[axis];
    for (int64_t k = 0; k < x.count; k++) {
        int64_t i = from_the_end ? x.count - 1 - k : k;
        if (k / inner % length > 0)
            x.at[i] += x.at[from_the_end ? i + inner : i - inner];
    }
    return x;
}

/* The gradient is that of the dot product with x's own values. */
static void check_floats(XTensor *x, int axis) {
    XDType dtype = xm_dtype(x);
    double tolerance = fmax(0.51 * epsilon_of(dtype), 1e-11);
    CHECK_CLOSE(xm_cumsum(x, axis - xm_shape(x).rank), running_sums(array_of(x), axis, false), tolerance);
    if (scalar_is_complex(dtype))
        return;
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_backward(tape, xm_sum(xm_multiply(xm_cumsum(x, axis), xm_stop_gradient(x)), XM_ALL_AXES),
                         &gradient));
    CHECK_CLOSE(gradient, running_sums(array_of(x), axis, true), tolerance);
}

TEST(any_view_of_floats_sums_along_any_axis) {
    for (int i = 0; i < 48; i++) {
        test_context("case %d", i);
        XShape shape = random_shape(1 + i % 3, i % 3 == 2 ? 9 : 40);
        int axis = (int)random_below((size_t)shape.rank);
        if (i % 13 == 12)
            shape.dim[random_below((size_t)shape.rank)] = 0;
        check_floats(random_view((XDType)(XM_F8_E4M3 + i % 8), shape), axis);
    }
}

/* Along the rows and across them, in one stretch and in many. The last has stretches of stretches. */
TEST(long_rows_go_in_stretches) {
    static const int64_t shapes[][3] = {{3, 1001, 1}, {300, 3, 1}, {1, 9001, 1},
                                        {2, 8193, 2}, {2, 400, 9}, {1, 32900, 8}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        test_context("case %zu", i);
        XShape shape = XM_SHAPE(shapes[i][0], shapes[i][1], shapes[i][2]);
        XDType dtype = i % 2 ? XM_F32 : XM_BF16;
        if (i + 1 < COUNT_OF(shapes))
            check_floats(array_to_tensor(dtype, array_random(dtype, shape)), 1);
        XTensor *counts =
            xm_reshape(xm_range(test_pool(), XM_I64, 1, (double)shape.dim[1] + 1, 1), XM_SHAPE(-1, 1));
        CHECK_SAME(xm_cumsum(xm_full(test_pool(), XM_BOOL, shape, 1), 1), xm_expand(counts, shape));
    }
}

TEST(integers_widen_as_in_a_sum_and_wrap) {
    for (XDType dtype = XM_I8; dtype <= XM_U64; dtype++) {
        test_context("%s", xm_dtype_name(dtype));
        XTensor *sums = xm_cumsum(xm_cast(I32(100, 100, -1), dtype), 0);
        XTensor *total = xm_sum(xm_cast(I32(100, 100, -1), dtype), XM_ALL_AXES);
        CHECK_EQUAL(xm_dtype(sums), xm_dtype(total));
        CHECK_SAME(xm_slice(sums, 0, 0, 2, 1), VECTOR(XM_I64, int64_t, 100, 200));
        CHECK_SAME(xm_select(sums, 0, 2), total);
    }
    CHECK_SAME(xm_cumsum(VECTOR(XM_I64, int64_t, INT64_MAX, 1), 0),
               VECTOR(XM_I64, int64_t, INT64_MAX, INT64_MIN));
    XTensor *lanes = xm_from_host(test_pool(), XM_VEC(XM_I16, 2), XM_SHAPE(2), (int16_t[]){1, 2, 10, -20});
    CHECK_HOLDS(xm_cumsum(lanes, 0), ((int64_t[]){1, 2, 11, -18}), 4 * sizeof(int64_t));
}

TEST(what_is_not_finite_spoils_only_the_sums_after_it) {
    CHECK_CLOSE(xm_cumsum(FLOATS(1, 2, 3, 4, INFINITY, 5, NAN, 6, 7), 0),
                ((Array){XM_SHAPE(9), 9, (Value[]){1, 3, 6, 10, INFINITY, INFINITY, NAN, NAN, NAN}}), 0);
}

TEST(it_takes_an_axis_that_the_tensor_has) {
    CHECK_NULL(xm_cumsum(FLOATS(1), 1), XM_ERR_ARGUMENT, "xm_cumsum", "axis");
    CHECK_NULL(xm_cumsum(xm_zeros(test_pool(), XM_F32, XM_SCALAR), 0), XM_ERR_ARGUMENT, "axis");
}
