/* What the checks against NumPy cannot see of xmem/shape.h and xm_scatter_add. */
#include "test/core/reference.h"
#include "test/core/warm.h"
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("core/shape", ON_ALL);

#define LIST(...) ((XTensor *[]){__VA_ARGS__}), COUNT_OF(((XTensor *[]){__VA_ARGS__}))

static XTensor *counting(XShape shape) {
    return counting_tensor(test_pool(), shape);
}

TEST(views_share_their_data) {
    XTensor *matrix = counting(XM_SHAPE(2, 3));
    XTensor *parts[3];
    CHECK_OK(xm_split(matrix, -1, (int64_t[]){1, 0, 2}, 3, parts));
    XTensor *column = xm_squeeze(parts[0], 1);
    XTensor *last = xm_unsqueeze(xm_select(xm_select(parts[2], 0, -1), 0, 1), 0);
    CHECK_EQUAL(live_blocks(test_pool()), 1);
    CHECK_SHAPE(parts[1], XM_SHAPE(2, 0));
    CHECK_OK(xm_assign(column, I32(7, 8)));
    CHECK_OK(xm_assign(last, I32(9)));
    CHECK_I32(matrix, 7, 1, 2, 8, 4, 9);
}

TEST(column_major_data_stays_as_it_lies) {
    XTensor *matrix =
        xm_from_column_major(test_pool(), XM_I32, XM_SHAPE(2, 3), (int32_t[]){0, 3, 1, 4, 2, 5});
    CHECK_I32(matrix, 0, 1, 2, 3, 4, 5);
    CHECK_I32(xm_reshape(xm_transpose(matrix, 0, 1), XM_SHAPE(6)), 0, 3, 1, 4, 2, 5);
    CHECK_NULL(xm_from_column_major(test_pool(), XM_I32, XM_SHAPE(2), NULL), XM_ERR_ARGUMENT,
               "xm_from_column_major", "NULL");
    CHECK_NULL(xm_from_column_major(test_pool(), XM_I32, XM_SHAPE(-2), NULL), XM_ERR_SHAPE, "negative");
}

TEST(a_sparse_tensor_gains_and_loses_axes) {
    XTensor *sparse = xm_transpose(xm_to_sparse(counting(XM_SHAPE(2, 3))), 0, 1);
    XTensor *wider = xm_unsqueeze(sparse, 1);
    CHECK_SHAPE(wider, XM_SHAPE(3, 1, 2));
    CHECK_I32(wider, 0, 3, 1, 4, 2, 5);
    CHECK_I32(xm_squeeze(wider, 1), 0, 3, 1, 4, 2, 5);
    CHECK_NULL(xm_select(sparse, 0, 0), XM_ERR_UNSUPPORTED, "sparse");
}

TEST(views_must_fit) {
    XTensor *matrix = counting(XM_SHAPE(2, 3));
    XShape deepest = {XM_MAX_RANK};
    CHECK_NULL(xm_select(matrix, 1, 3), XM_ERR_ARGUMENT, "xm_select", "no index 3", "i32[2, 3]");
    CHECK_NULL(xm_select(matrix, 1, INT64_MIN), XM_ERR_ARGUMENT, "no index -9");
    CHECK_NULL(xm_select(matrix, 2, 0), XM_ERR_ARGUMENT, "no axis 2");
    CHECK_NULL(xm_squeeze(matrix, 0), XM_ERR_SHAPE, "xm_squeeze", "i32[2, 3]");
    CHECK_NULL(xm_unsqueeze(matrix, -4), XM_ERR_ARGUMENT, "xm_unsqueeze", "no axis -4");
    CHECK_NULL(xm_unsqueeze(xm_empty(test_pool(), XM_U8, deepest), 0), XM_ERR_SHAPE, "no more axes");

    XTensor *parts[] = {matrix, matrix};
    CHECK_FAILS(xm_split(matrix, 1, NULL, 2, parts), XM_ERR_SHAPE, "xm_split", "2 equal parts", "i32[2, 3]");
    CHECK(!parts[0] && !parts[1]);
    CHECK_FAILS(xm_split(matrix, 1, (int64_t[]){1, 1}, 2, parts), XM_ERR_SHAPE, "[1, 1]");
    CHECK_FAILS(xm_split(matrix, 1, (int64_t[]){-1, 4}, 2, parts), XM_ERR_SHAPE, "[-1, 4]");
    CHECK_FAILS(xm_split(matrix, 1, NULL, 0, parts), XM_ERR_ARGUMENT, "empty");
    CHECK_FAILS(xm_split(matrix, 1, NULL, 1, NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(xm_split(xm_select(matrix, 0, 5), 0, NULL, 1, parts), XM_ERR_ARGUMENT, "xm_select");
}

/* ---- joining ---- */

TEST(joined_tensors_must_fit) {
    XTensor *matrix = counting(XM_SHAPE(2, 3));
    XTensor *wider = counting(XM_SHAPE(2, 4));
    XTensor *endless = xm_empty(test_pool(), XM_U8, XM_SHAPE(INT64_MAX, 0));
    CHECK_NULL(xm_concatenate(LIST(matrix, matrix, wider), 0), XM_ERR_SHAPE, "xm_concatenate", "0 and 2",
               "i32[2, 3]", "i32[2, 4]");
    CHECK_NULL(xm_concatenate(LIST(matrix, I32(1, 2)), 1), XM_ERR_SHAPE, "i32[2, 3]", "i32[2]");
    CHECK_NULL(xm_concatenate(LIST(endless, endless), 0), XM_ERR_SHAPE, "overflows");
    CHECK_NULL(xm_concatenate(LIST(matrix), 2), XM_ERR_ARGUMENT, "no axis 2");
    CHECK_NULL(xm_stack(LIST(matrix, wider), 1), XM_ERR_SHAPE, "xm_stack", "i32[2, 3]", "i32[2, 4]");
    CHECK_NULL(xm_stack(LIST(matrix, endless), 0), XM_ERR_ARGUMENT, "dtypes", "i32[2, 3]", "u8[");
    CHECK_NULL(xm_stack(LIST(matrix, xm_select(matrix, 0, 5)), 0), XM_ERR_ARGUMENT, "xm_select");
    CHECK_NULL(xm_stack(&matrix, 0, 0), XM_ERR_ARGUMENT, "empty");
    CHECK_NULL(xm_stack(NULL, 1, 0), XM_ERR_ARGUMENT, "NULL");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_stack(LIST(matrix, counting_tensor(host_pool(), XM_SHAPE(2, 3))), 0), XM_ERR_ARGUMENT,
                   "on gpu", "on cpu");
}

TEST(joining_undoes_a_split_of_any_dtype) {
    for (size_t round = 0; round < (size_t)4 * SAMPLE_DTYPES; round++) {
        test_context("round %zu", round);
        XShape shape = random_shape(3, 12);
        int axis = (int)random_below(3);
        Sample whole = sample_of(test_pool(), sample_dtypes[round % SAMPLE_DTYPES], shape);
        XTensor *parts[12];
        size_t count = (size_t)shape.dim[axis];
        CHECK_OK(xm_split(whole.tensor, axis, NULL, count, parts));
        CHECK_SAME(xm_concatenate(parts, count, axis), whole.tensor);
        for (size_t i = 0; i < count; i++)
            parts[i] = xm_contiguous(xm_squeeze(parts[i], axis));
        CHECK_SAME(xm_stack(parts, count, axis), whole.tensor);
    }
}

static size_t launches(void) {
    return sim_call_count(SIM_KERNEL) + sim_call_count(SIM_GATHER) + sim_call_count(SIM_COPY);
}

TEST_WITH(many_parts_take_few_launches, ON_SIM) {
    enum { PARTS = 200 };
    XTensor *whole = counting(XM_SHAPE(PARTS, 10, 10));
    XTensor *parts[PARTS];
    for (int i = 0; i < PARTS; i++)
        parts[i] = xm_select(whole, 0, i);
    const int orders[3][3] = {{0, 1, 2}, {1, 0, 2}, {1, 2, 0}};
    for (int axis = 0; axis < 3; axis++) {
        size_t before = launches();
        XTensor *stacked = xm_stack(parts, PARTS, axis);
        CHECK_BETWEEN(launches() - before, 1, 2);
        CHECK_SAME(stacked, xm_permute(whole, 3, orders[axis]));
    }
}

/* ---- at indices ---- */

TEST(indexed_operands_must_fit) {
    XTensor *matrix = counting(XM_SHAPE(2, 3));
    XTensor *floats = xm_zeros(test_pool(), XM_F32, XM_SHAPE(1));
    XTensor *deepest = xm_empty(test_pool(), XM_I32, (XShape){XM_MAX_RANK});
    XTensor *zero = I32(0);
    CHECK_NULL(xm_gather(matrix, 2, zero), XM_ERR_ARGUMENT, "xm_gather", "no axis 2");
    CHECK_NULL(xm_gather(matrix, 0, floats), XM_ERR_UNSUPPORTED, "integer indices", "f32[1]");
    CHECK_NULL(xm_gather(matrix, 0, deepest), XM_ERR_SHAPE, "too many axes", "i32[2, 3]");
    CHECK_FAILS(xm_scatter_add(matrix, 0, zero, floats), XM_ERR_ARGUMENT, "xm_scatter_add", "i32[2, 3]",
                "f32[1]");
    CHECK_FAILS(xm_scatter_add(matrix, 0, zero, I32(1, 2)), XM_ERR_SHAPE, "i32[2]", "[1, 3]");
    CHECK_FAILS(xm_scatter_add(xm_expand(zero, XM_SHAPE(3)), 0, zero, zero), XM_ERR_ARGUMENT, "repeats");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_gather(matrix, 0, xm_zeros(host_pool(), XM_I32, XM_SCALAR)), XM_ERR_ARGUMENT, "on gpu",
                   "on cpu");
}

/* The call's own failure on the host, and on a GPU that of the next wait. */
static XStatus then_sync(bool succeeded) {
    CHECK_EQUAL(succeeded, test_device() != XM_CPU);
    return succeeded ? xm_sync(test_device()) : xm_last_status();
}

static void check_out_of_range(XTensor *tensor, int axis, const XTensor *indices, const char *words) {
    CHECK_FAILS(then_sync(xm_gather(tensor, axis, indices) != NULL), XM_ERR_ARGUMENT, "xm_gather", words);
    CHECK_FAILS(then_sync(xm_scatter_add(tensor, axis, indices, I32(7)) == XM_OK), XM_ERR_ARGUMENT,
                "xm_scatter_add", words);
}

TEST(an_index_out_of_range_is_an_error_and_touches_nothing) {
    XTensor *row = counting(XM_SHAPE(7));
    XTensor *middle = xm_slice(row, 0, 2, 5, 1);
    check_out_of_range(middle, 0, I32(3), "place 0 is 3, outside the 3 elements");
    check_out_of_range(middle, 0, I32(-4), "is -4");
    check_out_of_range(middle, 0, xm_from_host(test_pool(), XM_I64, XM_SHAPE(1), (int64_t[]){INT64_MIN}),
                       "is -9223372036854775808");
    check_out_of_range(middle, 0, xm_from_host(test_pool(), XM_U64, XM_SHAPE(1), (uint64_t[]){UINT64_MAX}),
                       "is 18446744073709551615");
    check_out_of_range(middle, 0, xm_expand(I32(4), XM_SHAPE(9000)), "is 4");
    check_out_of_range(xm_slice(row, 0, 3, 3, 1), 0, I32(0), "the 0 elements");
    check_out_of_range(xm_empty(test_pool(), XM_I32, XM_SHAPE(0, 2)), 1, I32(1, 2), "place 1 is 2");
    CHECK_I32(row, 0, 1, 2, 3, 4, 5, 6);
}

TEST(a_scatter_takes_an_axis_of_any_length) {
    XTensor *endless = xm_empty(test_pool(), XM_I32, XM_SHAPE(INT64_MAX / 4, 0));
    CHECK_OK(xm_scatter_add(endless, 0, I32(0, -1, 0, 0, 0), I32(0)));
    CHECK_OK(xm_sync(test_device()));
}

TEST(a_scatter_reads_its_operands_as_they_were) {
    XTensor *row = I32(1, 2, 2, 0);
    XTensor *clone = xm_clone(row);
    CHECK_OK(xm_scatter_add(row, 0, row, row));
    CHECK_I32(row, 1, 3, 6, 0);
    CHECK_I32(clone, 1, 2, 2, 0);
}

TEST(vectors_are_gathered_whole_and_added_lane_by_lane) {
    XTensor *pixels =
        xm_from_host(test_pool(), XM_VEC(XM_I32, 3), XM_SHAPE(2), (int32_t[]){1, 2, 3, 4, 5, 6});
    XTensor *picked = xm_gather(pixels, 0, I32(1, -2, 1));
    CHECK_I32(picked, 4, 5, 6, 1, 2, 3, 4, 5, 6);
    CHECK_OK(xm_scatter_add(pixels, 0, I32(0, 1, 0), picked));
    CHECK_I32(pixels, 9, 12, 15, 5, 7, 9);
}

TEST(a_scatter_of_narrow_floats_rounds_once) {
    XTensor *total = xm_zeros(test_pool(), XM_BF16, XM_SHAPE(1));
    XTensor *one = xm_from_host(test_pool(), XM_BF16, XM_SCALAR, (uint16_t[]){0x3f80});
    CHECK_OK(xm_scatter_add(total, 0, xm_expand(I32(0), XM_SHAPE(1024)), one));
    CHECK_NEAR(creal(array_of(total).at[0]), 1024, 0);
}

/* The terms span so many magnitudes that any other order of adding would show. */
TEST_WITH(a_scatter_gives_the_bits_of_the_host, ON_DEVICES) {
    enum { COUNT = 20000, TARGETS = 40, WIDTH = 5 };
    int32_t *picks = test_buffer(COUNT * sizeof *picks);
    double *terms = test_buffer(sizeof(double[COUNT][WIDTH]));
    for (size_t i = 0; i < COUNT; i++)
        picks[i] = (int32_t)(pow(random_unit(), 6) * TARGETS);
    for (size_t i = 0; i < (size_t)COUNT * WIDTH; i++)
        terms[i] = ldexp(random_unit() - 0.5, (int)random_below(30));
    XMem *pools[] = {test_pool(), host_pool()};
    XTensor *sums[2];
    for (int i = 0; i < 2; i++) {
        sums[i] = xm_zeros(pools[i], XM_F64, XM_SHAPE(TARGETS, WIDTH));
        CHECK_OK(xm_scatter_add(sums[i], 0, xm_from_host(pools[i], XM_I32, XM_SHAPE(COUNT), picks),
                                xm_from_host(pools[i], XM_F64, XM_SHAPE(COUNT, WIDTH), terms)));
    }
    CHECK_SAME(sums[0], sums[1]);
}

TEST(wide_rows_of_bf16_are_summed_in_chunks) {
    XTensor *table = xm_zeros(test_pool(), XM_BF16, XM_SHAPE(2, 70));
    Array row = array_of(random_view(XM_BF16, XM_SHAPE(70)));
    CHECK_OK(xm_scatter_add(table, 0, xm_expand(I32(1, 0), XM_SHAPE(100, 2)), array_to_tensor(XM_BF16, row)));
    for (int64_t i = 0; i < row.count; i++)
        row.at[i] *= 100;
    CHECK_CLOSE(xm_select(table, 0, 0), row, epsilon_of(XM_BF16));
    CHECK_CLOSE(xm_select(table, 0, 1), row, epsilon_of(XM_BF16));
}

/* ---- streams and memory ---- */

TEST(temporaries_come_from_the_pool_for_results) {
    XTensor *row = I32(1, 2, 2, 0);
    XTensor *sparse = xm_sparse(test_pool(), XM_I32, XM_SHAPE(4), 1, (int64_t[]){2}, (int32_t[]){5});
    size_t peak = xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES);
    CHECK_OK(xm_pool_set_results(extra_pool(test_device(), NULL)));
    XStatus status = xm_scatter_add(row, 0, row, sparse);
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK_OK(status);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), peak);
    CHECK_I32(row, 1, 2, 7, 0);
}

TEST_WITH(operands_are_awaited_across_streams, ON_DEVICES) {
    XStream *writer = extra_stream();
    XStream *reader = extra_stream();
    XTensor *indices = I32(0, 1, 2, 3);
    for (int operation = 0; operation < 3; operation++) {
        Sample row = sample_of(test_pool(), XM_I32, XM_SHAPE(4));
        XTensor *result = xm_zeros(test_pool(), XM_I32, XM_SHAPE(4));
        CHECK_OK(xm_stream_set_current(writer));
        sample_rewrite_slowly(&row);
        CHECK_OK(xm_stream_set_current(reader));
        if (operation == 0)
            result = xm_stack(&row.tensor, 1, 0);
        else if (operation == 1)
            result = xm_gather(row.tensor, 0, indices);
        else
            CHECK_OK(xm_scatter_add(result, 0, indices, row.tensor));
        CHECK_OK(xm_stream_set_current(writer));
        CHECK_HOLDS(result, row.values, row.bytes);
    }
}

static void take_apart_and_join(XTensor *const *operands) {
    XTensor *table = operands[0];
    XTensor *indices = operands[1];
    XTensor *halves[2];
    CHECK_OK(xm_split(xm_gather(table, 0, indices), 1, NULL, 2, halves));
    XTensor *square = xm_concatenate(LIST(halves[1], halves[0]), 1);
    XTensor *pair = xm_stack(LIST(square, xm_add_by_labels("ij,ji", square, square)), 2);
    CHECK_OK(xm_scatter_add(table, 0, indices, xm_select(xm_einsum("ijp,jkq->kpi", pair, pair), 1, 0)));
}

TEST(a_warm_loop_needs_neither_the_system_nor_the_bus) {
    XTensor *operands[] = {random_view(XM_F32, XM_SHAPE(70, 6)), I32(3, 69, 3, 0, 1, 2)};
    CHECK_EQUAL(run_warm(take_apart_and_join, operands, 2), 0);
}
