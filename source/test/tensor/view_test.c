#include "test/support/window.h"

SUITE("tensor/view", ON_ALL);

static XTensor *two_by_three(void) {
    return counting_tensor(test_pool(), XM_SHAPE(2, 3));
}

TEST(a_slice_treats_its_bounds_as_python_does) {
    XTensor *digits = counting_tensor(test_pool(), XM_SHAPE(10));
    CHECK_I32(xm_slice(digits, 0, 2, 5, 1), 2, 3, 4);
    CHECK_I32(xm_slice(digits, -1, -3, 99, 1), 7, 8, 9);
    CHECK_I32(xm_slice(digits, 0, -99, -7, 2), 0, 2);
    CHECK_I32(xm_slice(digits, 0, 1, 10, 4), 1, 5, 9);
    CHECK_I32(xm_slice(digits, 0, INT64_MIN, INT64_MAX, INT64_MAX), 0);
    CHECK_SHAPE(xm_slice(digits, 0, 7, 3, 1), XM_SHAPE(0));
    CHECK_SHAPE(xm_slice(digits, 0, 10, 12, 1), XM_SHAPE(0));
    CHECK_I32(xm_slice(two_by_three(), 0, 1, 2, INT64_MAX), 3, 4, 5);
}

TEST(transposing_and_permuting_reorder_axes) {
    CHECK_I32(xm_transpose(two_by_three(), 0, 1), 0, 3, 1, 4, 2, 5);
    CHECK_I32(xm_transpose(two_by_three(), -1, 1), 0, 1, 2, 3, 4, 5);

    XTensor *cube = xm_permute(counting_tensor(test_pool(), XM_SHAPE(2, 1, 3)), 3, (int[]){-1, 0, 1});
    CHECK_SHAPE(cube, XM_SHAPE(3, 2, 1));
    CHECK_I32(cube, 0, 3, 1, 4, 2, 5);
}

TEST(expanding_broadcasts_as_numpy_does) {
    XTensor *column = counting_tensor(test_pool(), XM_SHAPE(2, 1));
    XTensor *expanded = xm_expand(column, XM_SHAPE(2, 2, 3));
    CHECK_I32(expanded, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1);
    CHECK_SHAPE(xm_expand(column, XM_SHAPE(2, 0)), XM_SHAPE(2, 0));

    CHECK_NULL(xm_expand(column, XM_SHAPE(3, 3)), XM_ERR_SHAPE, "xm_expand", "[2, 1]", "[3, 3]");
    CHECK_NULL(xm_expand(column, XM_SHAPE(2)), XM_ERR_SHAPE, "[2, 1]", "[2]");
    CHECK_NULL(xm_expand(column, XM_SHAPE(2, -4)), XM_ERR_SHAPE, "-4");
    CHECK_NULL(xm_expand(column, XM_SHAPE(INT64_MAX, 2, 1)), XM_ERR_SHAPE, "9223372036854775807");
}

TEST(a_view_that_repeats_elements_cannot_be_written) {
    XTensor *row = counting_tensor(test_pool(), XM_SHAPE(2));
    XTensor *rows = xm_expand(row, XM_SHAPE(2, 2));
    const int32_t values[] = {5, 6, 7, 8};
    CHECK_FAILS(xm_write(rows, values, sizeof values), XM_ERR_ARGUMENT, "xm_write");
    CHECK_I32(row, 0, 1);

    CHECK_OK(xm_write(xm_slice(rows, 0, 1, 2, 1), values, sizeof values / 2));
    CHECK_I32(rows, 5, 6, 5, 6);
}

TEST(bad_axes_steps_and_shapes_are_refused) {
    XTensor *matrix = two_by_three();
    CHECK_NULL(xm_slice(matrix, 2, 0, 1, 1), XM_ERR_ARGUMENT, "xm_slice", "2");
    CHECK_NULL(xm_slice(matrix, -3, 0, 1, 1), XM_ERR_ARGUMENT, "-3");
    CHECK_NULL(xm_slice(matrix, 0, 0, 1, 0), XM_ERR_ARGUMENT, "step", "0");
    CHECK_NULL(xm_slice(matrix, 0, 1, 0, -1), XM_ERR_ARGUMENT, "step", "-1");
    CHECK_NULL(xm_slice(counting_tensor(test_pool(), XM_SCALAR), 0, 0, 1, 1), XM_ERR_ARGUMENT, "axis");
    CHECK_NULL(xm_transpose(matrix, 0, 7), XM_ERR_ARGUMENT, "xm_transpose", "7");
    CHECK_NULL(xm_permute(matrix, 2, ((int[]){1, -1})), XM_ERR_ARGUMENT, "xm_permute", "1");
    CHECK_NULL(xm_permute(matrix, 2, ((int[]){0, 5})), XM_ERR_ARGUMENT, "5");
    CHECK_NULL(xm_permute(matrix, 3, ((int[]){0, 1, 2})), XM_ERR_SHAPE, "3");
    CHECK_NULL(xm_permute(matrix, 2, NULL), XM_ERR_ARGUMENT, "xm_permute");
    CHECK_NULL(xm_reshape(matrix, XM_SHAPE(7)), XM_ERR_SHAPE, "xm_reshape", "[2, 3]", "[7]");
    CHECK_NULL(xm_reshape(matrix, XM_SHAPE(-2, -3)), XM_ERR_SHAPE, "-2");
}

TEST(a_reshape_works_out_one_length) {
    XTensor *matrix = two_by_three();
    CHECK_I32(xm_reshape(matrix, XM_SHAPE(-1)), 0, 1, 2, 3, 4, 5);
    CHECK_EQUAL(xm_shape(xm_reshape(matrix, XM_SHAPE(3, -1, 1))).dim[1], 2);
    XTensor *empty = xm_slice(matrix, 0, 0, 0, 1);
    CHECK_EQUAL(xm_shape(xm_reshape(empty, XM_SHAPE(-1, 5))).dim[0], 0);
    CHECK_NULL(xm_reshape(empty, XM_SHAPE(0, -1)), XM_ERR_SHAPE, "no length", "[0, -1]");
    CHECK_NULL(xm_reshape(matrix, XM_SHAPE(4, -1)), XM_ERR_SHAPE, "6 elements", "[4, -1]");
    CHECK_NULL(xm_reshape(matrix, XM_SHAPE(-1, -1)), XM_ERR_SHAPE, "only one");
    CHECK_NULL(xm_reshape(matrix, XM_SHAPE(-1, -6)), XM_ERR_SHAPE, "-6");
    CHECK_NULL(xm_reshape(matrix, XM_SHAPE(INT64_MAX, 2, -1)), XM_ERR_SHAPE, "xm_reshape");
}

TEST(views_take_no_memory_and_keep_their_source_alive) {
    XTensor *matrix = two_by_three();
    XTensor *flat = xm_reshape(matrix, XM_SHAPE(6));
    XTensor *evens = xm_slice(flat, 0, 0, 6, 2);
    XTensor *same = xm_contiguous(matrix);
    CHECK_EQUAL(live_bytes(test_pool()), STEP);

    xm_release(same);
    xm_release(matrix);
    xm_release(flat);
    xm_release(sample_new(test_pool(), STEP).tensor);
    CHECK_I32(evens, 0, 2, 4);
    xm_release(evens);
    CHECK_EQUAL(live_bytes(test_pool()), 0);
}

TEST(contiguous_is_a_view_where_it_can_be_and_else_a_copy) {
    XTensor *matrix = two_by_three();
    XTensor *row = xm_contiguous(xm_slice(matrix, 0, 1, 2, 1));
    XTensor *turned = xm_contiguous(xm_transpose(matrix, 0, 1));
    CHECK(xm_pool_of(turned) == test_pool());
    CHECK_EQUAL(live_blocks(test_pool()), 2);

    CHECK_OK(xm_write(row, (int32_t[]){7, 8, 9}, 3 * sizeof(int32_t)));
    CHECK_I32(matrix, 0, 1, 2, 7, 8, 9);
    CHECK_I32(xm_reshape(turned, XM_SHAPE(6)), 0, 3, 1, 4, 2, 5);
}

static Sample random_sample(size_t most) {
    return sample_of(test_pool(), sample_dtypes[random_below(SAMPLE_DTYPES)], any_shape(most));
}

TEST(random_views_read_and_write_the_elements_of_the_model) {
    for (int round = 0; round < 300; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        Sample sample = random_sample(2000);
        Window whole = window_whole(sample.tensor);
        Window view = window_random(&whole);
        CHECK_WINDOW(view, sample.values);
        CHECK_HOLDS(xm_contiguous(view.tensor), window_read(&view, sample.values), window_bytes(&view));

        uint8_t *values = test_buffer(window_bytes(&view));
        random_fill(values, window_bytes(&view));
        CHECK_OK(xm_write(view.tensor, values, window_bytes(&view)));
        window_write(&view, sample.values, values);
        CHECK_SAMPLE(sample);
        xm_scope_end(scope);
    }
}

static Window randomly_expanded(const Window *window) {
    XShape shape = {.rank = window->shape.rank + 1, .dim = {random_between(1, 3)}};
    for (int axis = 0; axis < window->shape.rank; axis++)
        shape.dim[axis + 1] = window->shape.dim[axis] == 1 ? random_between(1, 3) : window->shape.dim[axis];
    return window_expand(window, shape);
}

TEST_WITH(a_reshape_succeeds_exactly_where_strides_can_show_it, ON_CPU) {
    int refusals = 0;
    for (int round = 0; round < 3000; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        Sample sample = sample_of(test_pool(), XM_U16, any_shape(300));
        Window view = window_whole(sample.tensor);
        view = window_random(&view);
        if (round % 4 == 0)
            view = randomly_expanded(&view);

        XShape shape = window_other_shape(&view);
        if (window_can_reshape(&view, shape)) {
            view = window_reshape(&view, shape);
            CHECK_WINDOW(view, sample.values);
        } else {
            CHECK_NULL(xm_reshape(view.tensor, shape), XM_ERR_SHAPE, "xm_reshape");
            refusals++;
        }
        xm_scope_end(scope);
    }
    CHECK_BETWEEN(refusals, 300, 2700);
}

TEST(a_large_transpose_is_right_in_every_tile) {
    const XDType dtypes[] = {XM_U8, XM_F32, XM_C128, XM_VEC(XM_U8, 3)};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        Sample sample = sample_of(test_pool(), dtypes[i], XM_SHAPE(3, 517, 263));
        Window whole = window_whole(sample.tensor);
        Window turned = window_permute(&whole, (int[]){0, 2, 1});
        CHECK_WINDOW(turned, sample.values);
    }
}
