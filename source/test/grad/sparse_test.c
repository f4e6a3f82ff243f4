/* Gradients that are sparse, and those that follow the entries of sparse tensors. */
#include "test/grad/differences.h"
#include "test/support/sample.h"

SUITE("grad/sparse", ON_ALL);

#define LIST(...) ((XTensor *[]){__VA_ARGS__})
#define INDICES(...)                                                                  \
    xm_from_host(test_pool(), XM_I32, XM_SHAPE(COUNT_OF(((int32_t[]){__VA_ARGS__}))), \
                 (int32_t[]){__VA_ARGS__})

typedef XTensor *Loss(XTensor *table);

static XTensor *sum_of_squares(const XTensor *x) {
    return xm_sum(xm_square(x), XM_ALL_AXES);
}

/* Small whole numbers, whose sums are exact in any order. */
static XTensor *whole_numbers(XDType dtype, XShape shape) {
    XTensor *counting = counting_tensor(test_pool(), shape);
    return xm_cast(xm_remainder(counting, xm_scalar_like(counting, 7)), dtype);
}

static XTensor *gradient_of(Loss *loss, XTensor *table, bool sparse) {
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&table, 1);
    if (sparse)
        CHECK_OK(xm_tape_sparse_gradient(tape, 0));
    CHECK_OK(xm_backward(tape, loss(table), &gradient));
    return gradient;
}

/* ---- an embedding's table, of at least 6 rows and 4 columns ---- */

static XTensor *rows_1_4_and_last(XTensor *table) {
    return sum_of_squares(xm_gather(table, 0, xm_reshape(INDICES(4, 1, -1, 4, 4, 1), XM_SHAPE(2, 3))));
}

static XTensor *rows_0_and_1_through_a_transpose(XTensor *table) {
    return sum_of_squares(xm_gather(xm_transpose(table, 0, 1), -1, INDICES(1, 0, 1)));
}

static XTensor *three_uses(XTensor *table) {
    return xm_add(xm_add(rows_1_4_and_last(table), rows_0_and_1_through_a_transpose(table)),
                  rows_1_4_and_last(table));
}

static XTensor *no_use(XTensor *table) {
    return sum_of_squares(xm_stop_gradient(table));
}

static XTensor *tied_before(XTensor *table) {
    XTensor *dense_use = sum_of_squares(table);
    return xm_add(dense_use, three_uses(table));
}

static XTensor *tied_after(XTensor *table) {
    XTensor *sparse_use = three_uses(table);
    return xm_add(sparse_use, xm_sum(table, XM_ALL_AXES));
}

static XTensor *from_a_slice(XTensor *table) {
    return xm_add(rows_1_4_and_last(xm_slice(table, 1, 1, 3, 1)), rows_1_4_and_last(table));
}

TEST(it_stores_the_rows_that_were_used_unless_a_use_is_dense) {
    enum { ROWS = 9, WIDTH = 4, DENSE = -1 };
    const struct {
        Loss *loss;
        int64_t rows;
    } cases[] = {{rows_1_4_and_last, 3}, {rows_0_and_1_through_a_transpose, 2},
                 {three_uses, 4},        {no_use, 0},
                 {tied_before, DENSE},   {tied_after, DENSE},
                 {from_a_slice, DENSE}};
    XTensor *tables[] = {whole_numbers(XM_F64, XM_SHAPE(ROWS, WIDTH)),
                         xm_transpose(whole_numbers(XM_BF16, XM_SHAPE(WIDTH, ROWS)), 0, 1)};
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(tables); i++) {
        test_context("case %zu", i);
        XTensor *gradient = gradient_of(cases[i / 2].loss, tables[i % 2], true);
        CHECK_SAME(gradient, gradient_of(cases[i / 2].loss, tables[i % 2], false));
        CHECK_EQUAL(xm_is_sparse(gradient) ? xm_stored_count(gradient) / WIDTH : DENSE, cases[i / 2].rows);
        CHECK_MADE(xm_reshape(gradient, XM_SHAPE(-1)));
    }
}

TEST(a_source_that_is_a_slice_gets_a_dense_one) {
    XTensor *table = xm_slice(whole_numbers(XM_F32, XM_SHAPE(9, 4)), 0, 2, 9, 1);
    CHECK_SAME(gradient_of(three_uses, table, true), gradient_of(three_uses, table, false));
}

TEST(it_is_added_to_a_sparse_sum_or_a_dense_one) {
    XTensor *table = whole_numbers(XM_F32, XM_SHAPE(9, 4));
    XTensor *stored = xm_sparse(test_pool(), XM_F32, XM_SHAPE(4, 9), 0, NULL, NULL);
    XTensor *sums[] = {xm_transpose(stored, 0, 1), xm_zeros(test_pool(), XM_F32, xm_shape(table))};
    XTensor *expected = sums[1];
    Loss *losses[] = {rows_1_4_and_last, no_use, rows_0_and_1_through_a_transpose, tied_before};
    const int64_t entries[] = {12, 12, 16, 33};
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        expected = xm_add(expected, gradient_of(losses[i], table, false));
        for (size_t k = 0; k < COUNT_OF(sums); k++) {
            XTape *tape = xm_tape_begin(&table, 1);
            if (!xm_is_sparse(sums[k]))
                CHECK_OK(xm_tape_sparse_gradient(tape, 0));
            CHECK_OK(xm_backward(tape, losses[i](table), &sums[k]));
            CHECK_SAME(sums[k], expected);
        }
        CHECK_EQUAL(xm_stored_count(stored), entries[i]);
    }
}

/* In bf16, 256 + 1 is 256. */
static XTensor *one_large_and_two_small_terms(XTensor *table) {
    XTensor *first = xm_gather(table, 0, INDICES(0));
    XTensor *second = xm_gather(table, 0, INDICES(0));
    return xm_sum(xm_add_scaled(xm_add(first, second), xm_gather(table, 0, INDICES(0)), 256), XM_ALL_AXES);
}

TEST(narrow_terms_are_summed_in_f32) {
    XTensor *gradient =
        gradient_of(one_large_and_two_small_terms, xm_zeros(test_pool(), XM_BF16, XM_SHAPE(2)), true);
    CHECK_SAME(gradient, xm_cast(FLOATS(258, 0), XM_BF16));
}

static XStatus clip_and_step(size_t source, XTensor *gradient, void *state) {
    XTensor **lists = state;
    CHECK_EQUAL(source, 0);
    CHECK_MADE(xm_clip_norm(&gradient, 1, 8));
    CHECK_OK(xm_sgd(&lists[0], &gradient, NULL, 1, (XSgd){.rate = 0.5}));
    return xm_adamw(&lists[0], &gradient, &lists[1], &lists[2], 1, 1, (XAdamW){0.1, 0.9, 0.99, 1e-8, 0.1});
}

TEST(a_step_is_that_of_the_dense_gradient_and_takes_no_memory_like_the_table) {
    const XShape shape = XM_SHAPE(1 << 13, 16);
    XTensor *tables[2];
    size_t peaks[2];
    for (size_t sparse = 0; sparse < 2; sparse++) {
        XTensor *state[] = {whole_numbers(XM_F64, shape), xm_zeros(test_pool(), XM_F64, shape),
                            xm_zeros(test_pool(), XM_F64, shape)};
        XMem *results = extra_pool(test_device(), NULL);
        CHECK_OK(xm_pool_set_results(results));
        XTape *tape = xm_tape_begin(state, 1);
        if (sparse)
            CHECK_OK(xm_tape_sparse_gradient(tape, 0));
        CHECK_OK(xm_backward_each(tape, three_uses(state[0]), clip_and_step, state));
        CHECK_OK(xm_pool_reset_results(test_device()));
        tables[sparse] = state[0];
        peaks[sparse] = xm_pool_stat(results, XM_PEAK_LIVE_BYTES);
    }
    double distance = 1;
    CHECK_OK(xm_read(xm_norm(xm_subtract(tables[0], tables[1]), XM_ALL_AXES, XM_NORM_MAX), &distance,
                     sizeof distance));
    CHECK_NEAR(distance, 0, 1e-13);
    CHECK(peaks[0] >= MIB);
    CHECK_BETWEEN(peaks[1], 1, 64 * KIB);
}

TEST(wrong_requests_are_refused) {
    XTensor *x = FLOATS(1, 2);
    XTensor *sum = xm_to_sparse(x);
    XTape *tape = xm_tape_begin(LIST(x, x), 2);
    CHECK_FAILS(xm_tape_sparse_gradient(tape, 2), XM_ERR_ARGUMENT, "no source 2");
    CHECK_FAILS(xm_backward(tape, sum_of_squares(x), LIST(sum, sum)), XM_ERR_ARGUMENT, "gradients 0 and 1");
    CHECK_FAILS(xm_tape_sparse_gradient(tape, 0), XM_ERR_ARGUMENT, "has ended");
    CHECK_OK(xm_lock_sparse(sum, XM_READ, &(XEntries){0}));
    tape = xm_tape_begin(&x, 1);
    CHECK_FAILS(xm_backward(tape, sum_of_squares(x), &sum), XM_ERR_IN_USE, "locked");
    CHECK_OK(xm_unlock(sum));
    CHECK_SAME(sum, x);
}

/* ---- through sparse results ---- */

static XTensor *huge_matrix_of(const XTensor *values) {
    return xm_from_coo(INDICES(5, 1 << 30, 77), values, XM_SHAPE(1 << 20, 1 << 20));
}

static XTensor *weighted_entries(XTensor *const *values, const void *unused) {
    (void)unused;
    XTensor *matrix = xm_scale(xm_transpose(huge_matrix_of(values[0]), 0, 1), 3);
    XTensor *weighted = xm_multiply(xm_relu(matrix), xm_select(values[0], 0, 0));
    return xm_add(sum_of_squares(weighted), xm_sum(weighted, XM_ALL_AXES));
}

static XTensor *through_entries(XTensor *values) {
    return weighted_entries(&values, NULL);
}

static XTensor *recomputed(XTensor *values) {
    return xm_recompute(weighted_entries, &values, 1, NULL, 0);
}

/* The entries that count are 3 a a and 3 c a. */
TEST(a_matrix_that_is_made_from_its_values_never_has_a_dense_gradient) {
    CHECK_SAME(gradient_of(through_entries, FLOATS(1, -1, 2), false), FLOATS(120, 0, 39));
    CHECK_SAME(gradient_of(recomputed, FLOATS(1, -1, 2), false), FLOATS(120, 0, 39));
}

static XTensor *thinned(XTensor *values) {
    return xm_sum(xm_dropout(xm_transpose(huge_matrix_of(values), 0, 1), 0.5, 1), XM_ALL_AXES);
}

TEST(dropout_passes_the_gradient_to_the_entries_that_it_keeps) {
    XTensor *values = FLOATS(1, 10, 100);
    XTensor *gradient = gradient_of(thinned, values, false);
    CHECK_SAME(xm_dot(gradient, values, XM_ALL_AXES), thinned(values));
    CHECK_SAME(xm_max(gradient, XM_ALL_AXES), xm_scalar_like(values, 2));
    CHECK_SAME(xm_min(gradient, XM_ALL_AXES), xm_scalar_like(values, 0));
}

static XTensor *sum_of_expm1(XTensor *x) {
    return xm_sum(xm_expm1(xm_negate(x)), XM_ALL_AXES);
}

TEST(a_sparse_source_has_a_slope_where_it_stores_nothing) {
    CHECK_SAME(gradient_of(sum_of_expm1, xm_to_sparse(FLOATS(0, INFINITY)), false), FLOATS(-1, -0.0F));
}

static XTensor *negate(XTensor *const *inputs, const void *settings, XTensor **saved) {
    (void)settings;
    (void)saved;
    return xm_negate(xm_to_sparse(inputs[0]));
}

static XStatus negate_backward(XTensor *gradient, XTensor *const *saved, const void *settings,
                               XTensor **gradients) {
    (void)settings;
    (void)saved;
    gradients[0] = xm_negate(xm_to_sparse(gradient));
    return XM_OK;
}

TEST(the_users_own_operations_and_gradients_may_be_sparse) {
    XTensor *x = FLOATS(0, 3);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *result = xm_apply((XOperation){"negate", negate, negate_backward}, &x, 1, NULL, 0);
    CHECK_OK(xm_backward_from(tape, result, xm_to_sparse(FLOATS(2, 0)), &gradient));
    CHECK_SAME(gradient, FLOATS(-2, 0));
}
