#include <string.h>

#include "core/index.h"
#include "test/core/reference.h"
#include "test/sim/sim.h"
#include "test/support/window.h"

SUITE("core/assign", ON_ALL);

static size_t peak_bytes(void) {
    return xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES);
}

/* A view into a new sample, of a shape that broadcasts to the given one, and its bytes when it has. */
static XTensor *random_source(XDType dtype, XShape shape, const uint8_t **broadcast) {
    XShape own = shape;
    for (int axis = 0; axis < own.rank; axis++)
        own.dim[axis] = random_below(4) == 0 ? 1 : own.dim[axis];
    Sample sample;
    Window source = window_into_sample(test_pool(), dtype, own, &sample);
    Window expanded = window_expand(&source, shape);
    *broadcast = window_read(&expanded, sample.values);
    return source.tensor;
}

TEST(any_view_takes_any_source_that_broadcasts) {
    for (size_t round = 0; round < (size_t)4 * SAMPLE_DTYPES; round++) {
        XDType dtype = sample_dtypes[round % SAMPLE_DTYPES];
        test_context("round %zu", round);
        XScope scope = xm_scope_begin();
        Sample whole;
        Window dst = window_into_sample(test_pool(), dtype, any_shape(200), &whole);
        const uint8_t *values = NULL;
        CHECK_OK(xm_assign(dst.tensor, random_source(dtype, dst.shape, &values)));
        window_write(&dst, whole.values, values);
        CHECK_SAMPLE(whole);
        xm_scope_end(scope);
    }
}

TEST(an_overlapping_source_is_read_as_it_was) {
    XTensor *row = counting_tensor(test_pool(), XM_SHAPE(6));
    CHECK_OK(xm_assign(xm_slice(row, 0, 1, 6, 1), xm_slice(row, 0, 0, 5, 1)));
    CHECK_I32(row, 0, 0, 1, 2, 3, 4);
    CHECK_OK(xm_assign(row, row));
    CHECK_I32(row, 0, 0, 1, 2, 3, 4);
    XTensor *square = counting_tensor(test_pool(), XM_SHAPE(3, 3));
    CHECK_OK(xm_assign(square, xm_transpose(square, 0, 1)));
    CHECK_I32(square, 0, 3, 6, 1, 4, 7, 2, 5, 8);
    CHECK_EQUAL(live_blocks(test_pool()), 2);
}

TEST(overlap_is_seen_through_wrapped_memory) {
    XTensor *square = counting_tensor(test_pool(), XM_SHAPE(3, 3));
    void *data = xm_lock(square, XM_READ_WRITE);
    XTensor *transposed = xm_wrap(test_device(), XM_I32, XM_SHAPE(3, 3), (int64_t[]){1, 3}, data, NULL, NULL);
    CHECK_OK(xm_assign(square, transposed));
    xm_release(transposed);
    CHECK_OK(xm_unlock(square));
    CHECK_I32(square, 0, 3, 6, 1, 4, 7, 2, 5, 8);
}

TEST(indices_and_values_may_lie_in_the_destination) {
    XTensor *order = I32(1, 2, 3, 0);
    CHECK_OK(xm_assign_at(order, 0, order, order));
    CHECK_I32(order, 0, 1, 2, 3);
    CHECK_EQUAL(live_blocks(test_pool()), 1);
}

TEST(assignment_allocates_nothing) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 4));
    XTensor *indices = I32(-1, 0);
    XTensor *seven = I32(7);
    size_t peak = peak_bytes();
    CHECK_OK(xm_assign(xm_slice(matrix, 1, 1, 2, 1), xm_slice(matrix, 1, 2, 3, 1)));
    CHECK_OK(xm_assign_at(matrix, -1, indices, seven));
    CHECK_EQUAL(peak_bytes(), peak);
    CHECK_I32(matrix, 7, 2, 2, 7, 7, 6, 6, 7);
}

TEST(a_hundred_column_writes_copy_a_clone_once) {
    enum { ROWS = 3, COLUMNS = 100 };
    XTensor *indices = counting_tensor(test_pool(), XM_SHAPE(COLUMNS));
    XTensor *seven = I32(7);
    Sample original = sample_of(test_pool(), XM_I32, XM_SHAPE(ROWS, COLUMNS));
    size_t with_copy = live_bytes(test_pool()) + round_up(original.bytes, STEP);
    XTensor *clone = xm_clone(original.tensor);
    for (int64_t column = 0; column < COLUMNS; column++) {
        if (column % 2 == 0)
            CHECK_OK(xm_assign_at(clone, 1, xm_slice(indices, 0, column, column + 1, 1), seven));
        else
            CHECK_OK(xm_assign(xm_slice(clone, 1, column, column + 1, 1), seven));
        CHECK_EQUAL(live_bytes(test_pool()), with_copy);
    }
    CHECK_EQUAL(peak_bytes(), with_copy);
    CHECK_SAMPLE(original);
    int32_t sevens[ROWS * COLUMNS];
    for (size_t i = 0; i < COUNT_OF(sevens); i++)
        sevens[i] = 7;
    CHECK_HOLDS(clone, sevens, sizeof sevens);
}

TEST(a_sparse_source_counts_as_dense) {
    XTensor *sparse = xm_sparse(test_pool(), XM_I32, XM_SHAPE(2), 1, (int64_t[]){1}, (int32_t[]){9});
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(3, 2));
    CHECK_OK(xm_assign(xm_slice(matrix, 0, 1, 2, 1), sparse));
    CHECK_OK(xm_assign_at(matrix, 0, I32(2), sparse));
    CHECK_I32(matrix, 0, 1, 0, 9, 0, 9);
}

/* Every second element of a new vector. Where the dtype has a sign, some count from the end. */
static XTensor *encode_indices(XDType dtype, const int64_t *targets, int64_t count, int64_t length) {
    void *encoded = test_buffer(2 * (size_t)count * xm_dtype_size(dtype));
    for (int64_t place = 0; place < count; place++) {
        bool from_end = scalar_is_signed_integer(dtype) && random_below(2);
        store_u64(dtype, encoded, 2 * place, (uint64_t)(targets[place] - (from_end ? length : 0)));
    }
    return xm_slice(xm_from_host(test_pool(), dtype, XM_SHAPE(2 * count), encoded), 0, 0, INT64_MAX, 2);
}

/* Random indices, repeated ones among them, against a loop that takes them in their order. */
static void check_assign_at(XDType dtype, XDType index_dtype, XShape shape, int axis, int64_t count) {
    XScope scope = xm_scope_begin();
    int64_t length = shape.dim[axis];
    int64_t *targets = test_buffer((size_t)count * sizeof *targets);
    for (int64_t place = 0; place < count; place++)
        targets[place] = random_between(0, length - 1);
    XShape picked = shape;
    picked.dim[axis] = count;
    Sample whole;
    Window dst = window_into_sample(test_pool(), dtype, shape, &whole);
    const uint8_t *values = NULL;
    XTensor *src = random_source(dtype, picked, &values);
    CHECK_OK(xm_assign_at(dst.tensor, axis, encode_indices(index_dtype, targets, count, length), src));

    int64_t outer = dims_count(axis, shape.dim);
    size_t run = (size_t)dims_count(shape.rank - axis - 1, shape.dim + axis + 1) * xm_dtype_size(dtype);
    uint8_t *expected = window_read(&dst, whole.values);
    for (int64_t i = 0; i < outer * count; i++)
        memcpy(expected + (size_t)(i / count * length + targets[i % count]) * run, values + (size_t)i * run,
               run);
    window_write(&dst, whole.values, expected);
    CHECK_SAMPLE(whole);
    xm_scope_end(scope);
}

TEST(indices_of_any_width_assign_any_dtype_along_any_axis) {
    for (size_t round = 0; round < (size_t)8 * SAMPLE_DTYPES; round++) {
        test_context("round %zu", round);
        XShape shape = any_shape(100);
        if (shape.rank == 0)
            shape = XM_SHAPE(5);
        check_assign_at(sample_dtypes[round % SAMPLE_DTYPES], (XDType)random_between(XM_I8, XM_U64), shape,
                        (int)random_below((size_t)shape.rank), random_between(1, 12));
    }
}

TEST(the_last_of_repeated_indices_wins_in_lists_of_any_length) {
    const int64_t counts[] = {257, SHORT_INDEX_LIST, SHORT_INDEX_LIST + 1, 30000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        test_context("%d indices", (int)counts[i]);
        check_assign_at(XM_F32, XM_I64, XM_SHAPE(3), 0, counts[i]);
        check_assign_at(XM_U8, XM_I32, XM_SHAPE(2, 4 * counts[i]), 1, counts[i]);
        check_assign_at(XM_F16, XM_U32, XM_SHAPE(counts[i], 5), 0, counts[i]);
    }
    check_assign_at(XM_F32, XM_I64, XM_SHAPE(500, 700), 0, 600);
    CHECK_EQUAL(live_blocks(test_pool()), 0);
}

TEST(nothing_to_assign_is_no_error) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 2));
    XTensor *no_rows = xm_slice(matrix, 0, 0, 0, 1);
    CHECK_OK(xm_assign(no_rows, I32(7)));
    CHECK_OK(xm_assign_at(no_rows, 1, I32(1), I32(7)));
    CHECK_OK(xm_assign_at(matrix, 0, xm_empty(test_pool(), XM_I64, XM_SHAPE(0)), I32(7)));
    CHECK_I32(matrix, 0, 1, 2, 3);
}

TEST(operands_must_fit) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    XTensor *floats = xm_zeros(test_pool(), XM_F32, XM_SHAPE(1));
    XTensor *zero = I32(0);
    CHECK_FAILS(xm_assign(matrix, I32(1, 2)), XM_ERR_SHAPE, "xm_assign", "i32[2]", "i32[2, 3]");
    CHECK_FAILS(xm_assign(matrix, floats), XM_ERR_ARGUMENT, "dtypes", "f32[1]");
    CHECK_FAILS(xm_assign(xm_expand(zero, XM_SHAPE(3)), zero), XM_ERR_ARGUMENT, "repeats");
    CHECK_FAILS(xm_assign_at(matrix, 2, zero, zero), XM_ERR_ARGUMENT, "xm_assign_at", "axis");
    CHECK_FAILS(xm_assign_at(xm_to_sparse(matrix), 0, zero, zero), XM_ERR_UNSUPPORTED, "sparse");
    CHECK_FAILS(xm_assign_at(matrix, 0, floats, zero), XM_ERR_UNSUPPORTED, "integer indices", "f32[1]");
    CHECK_FAILS(xm_assign_at(matrix, 0, matrix, zero), XM_ERR_SHAPE, "vector", "i32[2, 3]");
    CHECK_FAILS(xm_assign_at(matrix, 1, I32(0, 1), I32(1, 2, 3)), XM_ERR_SHAPE, "i32[3]", "[2, 2]");
    CHECK_FAILS(xm_assign_at(matrix, 0, xm_slice(zero, 5, 0, 1, 1), zero), XM_ERR_ARGUMENT, "xm_slice");
    CHECK_FAILS(xm_assign(NULL, zero), XM_ERR_ARGUMENT, "xm_slice");
    if (test_device() != XM_CPU) {
        XTensor *on_host = xm_zeros(host_pool(), XM_I32, XM_SHAPE(1));
        CHECK_FAILS(xm_assign(matrix, on_host), XM_ERR_ARGUMENT, "on gpu", "on cpu");
        CHECK_FAILS(xm_assign_at(matrix, 0, on_host, zero), XM_ERR_ARGUMENT, "on gpu", "on cpu");
    }
    CHECK_I32(matrix, 0, 1, 2, 3, 4, 5);
}

/* The call's own failure on the host, and on a GPU that of the next wait. */
static XStatus assign_and_sync(XTensor *dst, int axis, const XTensor *indices) {
    XStatus status = xm_assign_at(dst, axis, indices, I32(-7));
    if (test_device() == XM_CPU)
        return status;
    CHECK_OK(status);
    return xm_sync(test_device());
}

TEST(an_index_out_of_range_is_an_error_and_touches_nothing) {
    XTensor *row = counting_tensor(test_pool(), XM_SHAPE(7));
    XTensor *middle = xm_slice(row, 0, 2, 5, 1);
    CHECK_FAILS(assign_and_sync(middle, 0, I32(3)), XM_ERR_ARGUMENT, "xm_assign_at", "place 0 is 3",
                "the 3 elements");
    CHECK_FAILS(assign_and_sync(middle, 0, I32(-4)), XM_ERR_ARGUMENT, "is -4");
    XTensor *extreme = xm_from_host(test_pool(), XM_I64, XM_SHAPE(1), (int64_t[]){INT64_MIN});
    CHECK_FAILS(assign_and_sync(middle, 0, extreme), XM_ERR_ARGUMENT, "is -9223372036854775808");
    extreme = xm_from_host(test_pool(), XM_U64, XM_SHAPE(1), (uint64_t[]){UINT64_MAX});
    CHECK_FAILS(assign_and_sync(middle, 0, extreme), XM_ERR_ARGUMENT, "is 18446744073709551615");
    CHECK_FAILS(assign_and_sync(xm_slice(row, 0, 3, 3, 1), 0, I32(0)), XM_ERR_ARGUMENT, "the 0 elements");
    CHECK_FAILS(assign_and_sync(middle, 0, xm_expand(I32(4), XM_SHAPE(9000))), XM_ERR_ARGUMENT, "is 4");
    CHECK_I32(row, 0, 1, 2, 3, 4, 5, 6);
}

TEST_WITH(on_the_host_one_bad_index_stops_all, ON_CPU) {
    XTensor *row = counting_tensor(test_pool(), XM_SHAPE(3));
    CHECK_FAILS(xm_assign_at(row, 0, I32(0, 1, 5), I32(9)), XM_ERR_ARGUMENT, "place 2 is 5");
    CHECK_I32(row, 0, 1, 2);
}

/* Shifts a clone by one place, so that the call has to split it and to make a temporary. */
static void sweep(bool by_indices, void (*fail_nth)(size_t n), bool (*stop_failing)(void)) {
    enum { LENGTH = SHORT_INDEX_LIST + 2 };
    XTensor *indices = xm_slice(counting_tensor(test_pool(), XM_SHAPE(LENGTH)), 0, 1, LENGTH, 1);
    Sample original = sample_new(test_pool(), LENGTH);
    uint8_t *shifted = memcpy(test_buffer(LENGTH), original.values, 1);
    memcpy(shifted + 1, original.values, LENGTH - 1);
    size_t live = live_bytes(test_pool());
    bool reached = true;
    for (size_t n = 1; reached; n++) {
        test_context("failure %zu", n);
        XScope scope = xm_scope_begin();
        XTensor *row = xm_clone(original.tensor);
        XTensor *front = xm_slice(row, 0, 0, -1, 1);
        XTensor *back = xm_slice(row, 0, 1, LENGTH, 1);
        fail_nth(n);
        XStatus status = by_indices ? xm_assign_at(row, 0, indices, front) : xm_assign(back, front);
        reached = stop_failing();
        CHECK(reached || (n > 1 && status == XM_OK));
        if (status != XM_OK) {
            CHECK_FAILS(status, status, "xm_assign");
            CHECK_HOLDS(row, original.values, LENGTH);
            CHECK_OK(by_indices ? xm_assign_at(row, 0, indices, front) : xm_assign(back, front));
        }
        CHECK_HOLDS(row, shifted, LENGTH);
        CHECK_SAMPLE(original);
        xm_scope_end(scope);
        CHECK_EQUAL(live_bytes(test_pool()), live);
    }
}

TEST(assignment_survives_each_failed_malloc) {
    sweep(false, malloc_fail_nth, malloc_stop_failing);
    sweep(true, malloc_fail_nth, malloc_stop_failing);
}

static void fail_nth_device_call(size_t n) {
    sim_fail_nth(SIM_ANY_CALL, n);
}

TEST_WITH(assignment_survives_each_failed_call_to_the_device, ON_SIM) {
    sweep(false, fail_nth_device_call, sim_stop_failing);
    sweep(true, fail_nth_device_call, sim_stop_failing);
}
