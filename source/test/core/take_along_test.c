/* Taking along an axis, against a plain loop. */
#include "tensor/layout.h"
#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/take_along", ON_ALL);

/* The element of x that the i-th of the result takes. */
static int64_t source_of(XShape x, int axis, Array indices, XShape result, int64_t i) {
    int64_t length = x.dim[axis];
    int64_t inner = dims_count(x.rank - axis - 1, x.dim + axis + 1);
    int64_t index = (int64_t)creal(indices.at[broadcast_source(indices.shape, result, i)]);
    x.dim[axis] = 1;
    int64_t row = broadcast_source(x, result, i);
    return (row / inner * length + (index + length) % length) * inner + row % inner;
}

static void check_take(XDType dtype, XDType index_dtype, XShape shape, int axis) {
    XShape of_x = shape;
    XShape of_indices = shape;
    for (int other = 0; other < shape.rank; other++)
        if (other != axis && random_below(2))
            (random_below(2) ? &of_x : &of_indices)->dim[other] = 1;
    int64_t length = of_x.dim[axis] = random_between(1, 7);
    Array indices = array_zeros(of_indices);
    for (int64_t i = 0; i < indices.count; i++)
        indices.at[i] =
            (double)random_between(scalar_is_signed_integer(index_dtype) ? -length : 0, length - 1);
    XTensor *view = scattered_view(index_dtype, of_indices);
    CHECK_OK(xm_assign(view, xm_cast(array_to_tensor(XM_F64, indices), index_dtype)));

    XTensor *x = random_view(dtype, of_x);
    Array values = array_of(x);
    Array taken = array_zeros(shape);
    Array slopes = array_zeros(of_x);
    for (int64_t i = 0; i < taken.count; i++) {
        int64_t source = source_of(of_x, axis, indices, shape, i);
        taken.at[i] = values.at[source];
        slopes.at[source] += 2 * values.at[source];
    }
    CHECK_CLOSE(xm_take_along_axis(x, axis - shape.rank, view), taken, 0);
    if (scalar_is_complex(dtype))
        return;
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_backward(tape, xm_sum(xm_square(xm_take_along_axis(x, axis, view)), XM_ALL_AXES), &gradient));
    CHECK_CLOSE(gradient, slopes, 2 * epsilon_of(dtype));
}

TEST(views_that_broadcast_give_their_elements_and_get_their_gradients) {
    for (int i = 0; i < 56; i++) {
        test_context("case %d", i);
        XShape shape = i == 0 ? XM_SHAPE(3, 601) : random_shape(1 + i % 4, i == 1 ? 1 : 4);
        if (i % 11 == 10)
            shape.dim[random_below((size_t)shape.rank)] = 0;
        check_take(i == 0 ? XM_F32 : (XDType)(XM_F8_E5M2 + i % 7), (XDType)(XM_I8 + i % 8), shape,
                   (int)random_below((size_t)shape.rank));
    }
}

TEST(the_places_of_a_sort_take_its_values) {
    XTensor *x = random_view(XM_F32, XM_SHAPE(5, 9, 3));
    CHECK_SAME(xm_take_along_axis(x, 1, xm_argsort(x, 1, XM_RISING)), xm_sort(x, 1, XM_RISING));
}

TEST(an_element_moves_with_all_its_lanes) {
    XTensor *x = xm_from_host(test_pool(), XM_VEC(XM_U8, 3), XM_SHAPE(2), (uint8_t[]){1, 2, 3, 4, 5, 6});
    CHECK_HOLDS(xm_take_along_axis(x, 0, I32(1, 0)), ((uint8_t[]){4, 5, 6, 1, 2, 3}), 6);
}

TEST(an_index_out_of_range_is_an_error_at_once_or_at_the_next_wait) {
    XTensor *x = FLOATS(1, 2, 3);
    XTensor *taken = xm_take_along_axis(x, 0, I32(-3, -4));
    CHECK_FAILS(taken ? xm_sync(test_device()) : xm_last_status(), XM_ERR_ARGUMENT, "xm_take_along_axis",
                "element 1 is -4", "3 elements");
    taken = xm_take_along_axis(xm_zeros(test_pool(), XM_F32, XM_SHAPE(0)), 0, I32(0));
    CHECK_FAILS(taken ? xm_sync(test_device()) : xm_last_status(), XM_ERR_ARGUMENT, "0 elements");
}

TEST(operands_must_fit) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    XTensor *indices = xm_zeros(test_pool(), XM_I32, XM_SHAPE(4, 1));
    CHECK_NULL(xm_take_along_axis(x, 1, indices), XM_ERR_SHAPE, "f32[2, 3]", "i32[4, 1]");
    CHECK_NULL(xm_take_along_axis(x, 1, I32(0)), XM_ERR_SHAPE, "as many axes");
    CHECK_NULL(xm_take_along_axis(x, 2, indices), XM_ERR_ARGUMENT, "axis");
    CHECK_NULL(xm_take_along_axis(x, 0, x), XM_ERR_UNSUPPORTED, "integer indices");
}
