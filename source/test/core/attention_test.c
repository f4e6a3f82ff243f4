/* Attention and its gradients, against plain loops in f64. */
#include "test/core/attention_check.h"

SUITE("core/attention", ON_ALL);

static void check_size(XDType dtype, Size size, double sharpness, double tolerance) {
    XTensor *inputs[INPUTS];
    draw_inputs(dtype, size, sharpness, inputs);
    check_inputs(inputs, CAUSAL, tolerance);
    check_inputs(inputs, ALL_KEYS, tolerance);
}

/* Around the edges of tiles and strips, and of each width that a GPU treats apart. */
static const Size awkward[] = {{1, 1, 1, 1, 1},      {2, 5, 5, 3, 7},    {1, 131, 131, 1, 64},
                               {2, 1, 70, 2, 32},    {1, 37, 150, 1, 8}, {1, 200, 67, 2, 4},
                               {1, 66, 70, 1, 128},  {1, 17, 33, 1, 68}, {1, 9, 35, 1, 256},
                               {1, 257, 256, 1, 12}, {35, 3, 2, 3, 4}};

TEST(awkward_sizes_agree_with_the_reference) {
    for (size_t i = 0; i < COUNT_OF(awkward); i++) {
        check_size(XM_F32, awkward[i], 4, 3e-5);
        check_size(XM_F64, awkward[i], 4, 1e-13);
    }
}

TEST_WITH(so_they_do_in_tf32, ON_GPU) {
    bool before = xm_allow_tf32(true);
    for (size_t i = 0; i < COUNT_OF(awkward); i++)
        check_size(XM_F32, awkward[i], 4, 1e-2);
    xm_allow_tf32(before);
}

/* Around the edges of the strips and steps that 16 bits have on tensor cores, and in widths that they lack.
 */
TEST(so_they_do_in_16_bits) {
    const Size sizes[] = {{1, 135, 135, 2, 64, 1}, {2, 33, 70, 1, 24}, {1, 140, 67, 1, 128},
                          {1, 17, 33, 4, 96, 2},   {1, 20, 20, 3, 5},  {1, 9, 20, 1, 12}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_size(XM_F16, sizes[i], 4, 4 * epsilon_of(XM_F16));
        check_size(XM_BF16, sizes[i], 4, 4 * epsilon_of(XM_BF16));
    }
}

TEST(scores_in_the_hundreds_do_not_overflow) {
    check_size(XM_F32, (Size){1, 70, 140, 1, 16}, 300, 5e-3);
    check_size(XM_F32, (Size){1, 20, 70, 1, 3}, 300, 5e-3);
    check_size(XM_F64, (Size){1, 20, 70, 1, 16}, 3000, 1e-9);
}

/* Each query then takes one value whole, and passes its gradient to that value alone. */
TEST(vast_scores_pick_one_key_in_both_passes) {
    for (int mode = 0; mode < 4; mode++) {
        XTensor *inputs[INPUTS];
        draw_inputs(XM_F32, (Size){1, 40, 40, 1, mode < 2 ? 12 : 11}, 1e12, inputs);
        test_context("%s, %s", mode < 2 ? "an even width" : "an odd one", mode % 2 ? "TF32" : "f32");
        XTensor *ones = xm_full(test_pool(), XM_F32, xm_shape(inputs[Q]), 1);
        bool before = xm_allow_tf32(mode % 2 == 1);
        Outcome outcome = attend(inputs, INPUTS, inputs, CAUSAL, ones);
        xm_allow_tf32(before);
        CHECK_NEAR(creal(array_of(xm_sum(outcome.gradient[V], XM_ALL_AXES)).at[0]),
                   (double)xm_element_count(ones), 1e-2);
    }
}

TEST(any_view_will_do) {
    for (int round = 0; round < 12; round++) {
        XShape shape = random_shape((int)random_between(3, 5), 4);
        XTensor *inputs[INPUTS] = {random_view(XM_F32, shape)};
        shape.dim[shape.rank - 3] = random_between(1, 9);
        inputs[K] = random_view(XM_F32, shape);
        inputs[V] = random_view(XM_F32, shape);
        check_inputs(inputs, round % 2 ? CAUSAL : ALL_KEYS, 1e-5);
    }
}

TEST(groups_of_heads_share_their_keys) {
    const Size grouped[] = {
        {2, 70, 75, 6, 8, 2}, {2, 1, 40, 9, 64, 3}, {1, 9, 9, 4, 5, 1}, {1, 20, 20, 2, 68, 1}};
    for (size_t i = 0; i < COUNT_OF(grouped); i++)
        check_size(XM_F32, grouped[i], 4, 3e-5);
    check_size(XM_F64, grouped[2], 4, 1e-13);
}

TEST(heads_can_share_their_keys_and_values) {
    XTensor *inputs[INPUTS] = {random_tensor(XM_F32, XM_SHAPE(1, 6, 3, 8), 1)};
    XTensor *shared = random_tensor(XM_F32, XM_SHAPE(1, 9, 1, 8), 1);
    inputs[K] = inputs[V] = xm_expand(shared, XM_SHAPE(1, 9, 3, 8));
    XTensor *d_result = random_tensor(XM_F32, xm_shape(inputs[Q]), 1);
    Expected reference = work_out(CAUSAL, inputs, d_result);
    Array expected = array_zeros(xm_shape(shared));
    for (int64_t i = 0; i < reference.gradient[K].count; i++)
        expected.at[broadcast_source(expected.shape, xm_shape(inputs[K]), i)] +=
            reference.gradient[K].at[i] + reference.gradient[V].at[i];
    Outcome outcome = attend(&shared, 1, inputs, CAUSAL, d_result);
    CHECK_CLOSE(outcome.result, reference.result, 1e-5);
    CHECK_CLOSE(outcome.gradient[0], expected, 1e-5);
}

static void split(XTensor *projection, XTensor **inputs) {
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = xm_select(projection, 2, i);
}

TEST(views_of_one_projection_give_the_bits_of_separate_tensors) {
    XTensor *projection = random_tensor(XM_F32, XM_SHAPE(2, 150, 3, 3, 16), 2);
    XTensor *d_result = random_tensor(XM_F32, XM_SHAPE(2, 150, 3, 16), 1);
    XTensor *views[INPUTS];
    XTensor *copies[INPUTS];
    split(projection, views);
    for (int i = 0; i < INPUTS; i++)
        copies[i] = xm_contiguous(views[i]);
    Outcome together = attend(&projection, 1, views, CAUSAL, d_result);
    Outcome apart = attend(copies, INPUTS, copies, CAUSAL, d_result);
    CHECK_SAME(together.result, apart.result);
    for (int i = 0; i < INPUTS; i++)
        CHECK_SAME(xm_select(together.gradient[0], 2, i), apart.gradient[i]);
}

TEST(a_projection_is_read_in_place_and_no_square_is_made) {
    enum { POSITIONS = 512, RESULT_BYTES = sizeof(float) * POSITIONS * 16 };
    XTensor *projection = random_tensor(XM_F32, XM_SHAPE(1, POSITIONS, 3, 2, 8), 1);
    XTensor *views[INPUTS];
    split(projection, views);
    XTape *tape = xm_tape_begin(&projection, 1);
    XTensor *result = xm_attention(views[Q], views[K], views[V], XM_CAUSAL);
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 4 * RESULT_BYTES, 4.5 * RESULT_BYTES);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(tape, xm_sum(result, XM_ALL_AXES), &gradient));
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 7 * RESULT_BYTES, 9 * RESULT_BYTES);
}

/* With more threads than groups, the host takes the keys and the queries in a pass each. */
TEST_WITH(the_number_of_threads_changes_no_bit, ON_CPU) {
    Size size = {1, 140, 150, 2, 32, 1};
    XTensor *inputs[INPUTS];
    draw_inputs(XM_F32, size, 4, inputs);
    XTensor *d_result = random_tensor(XM_F32, shape_of(size, Q), 1);
    CHECK_OK(xm_set_thread_count(1));
    Outcome alone = attend(inputs, INPUTS, inputs, CAUSAL, d_result);
    CHECK_OK(xm_set_thread_count(4));
    Outcome together = attend(inputs, INPUTS, inputs, CAUSAL, d_result);
    CHECK_OK(xm_set_thread_count(0));
    CHECK_SAME(together.result, alone.result);
    for (int i = 0; i < INPUTS; i++)
        CHECK_SAME(together.gradient[i], alone.gradient[i]);
}

/* Large enough for cuDNN, unless XMEM_CUDNN=0. The tests above vouch for f32, which is the reference here. */
static void check_against_f32(XTensor *const *inputs, Options options, const XTensor *d_result) {
    XTensor *wide[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        wide[i] = xm_cast(inputs[i], XM_F32);
    Outcome expected = attend(wide, INPUTS, wide, options, xm_cast(d_result, XM_F32));
    Outcome outcome = attend(inputs, INPUTS, inputs, options, d_result);
    Outcome again = attend(inputs, INPUTS, inputs, options, d_result);
    double tolerance = 4 * epsilon_of(xm_dtype(d_result));
    CHECK_CLOSE(outcome.result, array_of(expected.result), tolerance);
    CHECK_SAME(again.result, outcome.result);
    for (int i = 0; i < INPUTS; i++) {
        CHECK_CLOSE(outcome.gradient[i], array_of(expected.gradient[i]), tolerance);
        CHECK_SAME(again.gradient[i], outcome.gradient[i]);
    }
}

TEST_WITH(long_sequences_in_16_bits_agree_with_f32_and_repeat, ON_GPU) {
    const Size sizes[] = {{1, 2048, 2048, 16, 64},
                          {1, 1024, 1024, 32, 128, 8},
                          {2, 2048, 2048, 8, 64, 1},
                          {2, 1024, 1024, 6, 64}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        test_context("size %zu", i);
        XDType dtype = i == 2 ? XM_F16 : XM_BF16;
        XTensor *inputs[INPUTS];
        draw_inputs(dtype, sizes[i], 4, inputs);
        check_against_f32(inputs, i == 2 ? ALL_KEYS : CAUSAL, random_tensor(dtype, shape_of(sizes[i], Q), 1));
    }
}

TEST_WITH(and_their_hidden_values_stay_hidden, ON_GPU) {
    XTensor *inputs[INPUTS];
    draw_inputs(XM_BF16, (Size){1, 2048, 2048, 16, 64}, 4, inputs);
    Array clean = array_of(positions(xm_attention(inputs[Q], inputs[K], inputs[V], XM_CAUSAL), 0, 1000));
    CHECK_OK(xm_fill(positions(inputs[V], 1000, 1001), NAN));
    XTensor *result = xm_attention(inputs[Q], inputs[K], inputs[V], XM_CAUSAL);
    CHECK_CLOSE(positions(result, 0, 1000), clean, 2 * epsilon_of(XM_BF16));
    CHECK(isnan(creal(array_of(positions(result, 1000, 1001)).at[0])));
}

/* ---- decoding ---- */

/* The first keys of a longer buffer, whose rest is NaN. */
static XTensor *in_a_cache(const XTensor *tensor) {
    XShape shape = xm_shape(tensor);
    int count = (int)shape.dim[1];
    shape.dim[1] += 5;
    XTensor *cache = positions(xm_full(test_pool(), xm_dtype(tensor), shape, NAN), 0, count);
    CHECK_OK(xm_assign(cache, tensor));
    return cache;
}

TEST(a_few_queries_follow_a_cache) {
    const Size sizes[] = {{1, 1, 300, 9, 64, 3},
                          {2, 3, 385, 4, 20, 1},
                          {1, 8, 1030, 1, 7},
                          {1, 1, 129, 1, 256},
                          {3, 1, 4, 2, 8}};
    const XDType dtypes[] = {XM_F32, XM_BF16, XM_F16};
    for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(dtypes); i++) {
        XDType dtype = dtypes[i % COUNT_OF(dtypes)];
        XTensor *inputs[INPUTS];
        draw_inputs(dtype, sizes[i / COUNT_OF(dtypes)], 6, inputs);
        Array expected = work_out(CAUSAL, inputs, inputs[Q]).result;
        test_context("size %zu, dtype %zu", i / COUNT_OF(dtypes), i % COUNT_OF(dtypes));
        CHECK_CLOSE(xm_attention(inputs[Q], in_a_cache(inputs[K]), in_a_cache(inputs[V]), XM_CAUSAL),
                    expected, fmax(1e-5, epsilon_of(dtype) / 2));
    }
}

TEST(decoding_does_not_copy_the_cache) {
    enum { CACHE_BYTES = 2 * 1024 * 2 * 64 };
    XTensor *cache = positions(xm_zeros(test_pool(), XM_BF16, XM_SHAPE(1, 1024, 2, 64)), 0, 1000);
    CHECK_MADE(xm_attention(xm_zeros(test_pool(), XM_BF16, XM_SHAPE(1, 1, 6, 64)), cache, cache, XM_CAUSAL));
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), CACHE_BYTES, 1.1 * CACHE_BYTES);
}

TEST(decoding_takes_vast_scores_and_values) {
    XTensor *inputs[INPUTS];
    draw_inputs(XM_F32, (Size){1, 2, 300, 1, 8}, 1e12, inputs);
    CHECK_CLOSE(xm_attention(inputs[Q], inputs[K], inputs[V], XM_CAUSAL),
                work_out(CAUSAL, inputs, inputs[Q]).result, 1e-6);
    CHECK_OK(xm_fill(inputs[Q], 0));
    CHECK_OK(xm_fill(inputs[V], 2e38));
    CHECK_CLOSE(xm_attention(inputs[Q], inputs[K], inputs[V], XM_CAUSAL),
                array_of(positions(inputs[V], 0, 2)), 1e-5);
}

/* ---- the ends of the range, on each kernel ---- */

TEST(without_keys_the_result_and_the_gradient_are_zeros) {
    const Size empty[] = {
        {2, 3, 0, 2, 4}, {2, 0, 3, 2, 4}, {0, 3, 3, 2, 4}, {2, 3, 3, 0, 4}, {2, 3, 3, 2, 0}};
    for (size_t i = 0; i < COUNT_OF(empty); i++)
        check_size(XM_F32, empty[i], 1, 0);
}

TEST(nan_reaches_the_queries_that_see_it) {
    for (int input = 0; input < INPUTS; input++) {
        XTensor *inputs[INPUTS];
        draw_inputs(XM_F32, (Size){1, 3, 3, 1, 4}, 1, inputs);
        Array spoilt = array_of(inputs[input]);
        row_of(spoilt, 0, 2)[0] = NAN;
        inputs[input] = array_to_tensor(XM_F32, spoilt);
        Array result = array_of(xm_attention(inputs[Q], inputs[K], inputs[V], XM_CAUSAL));
        CHECK(isnan(creal(row_of(result, 0, 2)[0])));
        CHECK(isfinite(creal(row_of(result, 0, 1)[0])));
    }
}

static XTensor *column(XTensor *tensor, int index) {
    return xm_select(tensor, 3, index);
}

/* Scores that are all equal give the weights that scores of 0 give. */
TEST(vast_equal_scores_keep_their_total) {
    EACH_VARIANT(variant) {
        Size size = {1, 37, 70, 1, variant->width};
        XTensor *inputs[INPUTS];
        draw_inputs(variant->dtype, size, 0, inputs);
        XTensor *d_result = random_tensor(variant->dtype, shape_of(size, Q), 1);
        Expected expected = work_out(CAUSAL, inputs, d_result);
        for (int sign = -1; sign <= 1; sign += 2) {
            test_context("variant %td, sign %d", variant - variants, sign);
            CHECK_OK(xm_fill(column(inputs[Q], 0), 1));
            CHECK_OK(xm_fill(column(inputs[K], 0), sign * (variant->dtype == XM_F16 ? 6e4 : 1e30)));
            Outcome outcome = attend_as(*variant, inputs, CAUSAL, d_result);
            CHECK_CLOSE(outcome.result, expected.result, variant->tolerance);
            CHECK_CLOSE(outcome.gradient[V], expected.gradient[V], variant->tolerance);
            CHECK_OK(xm_fill(column(inputs[K], 0), 0));
            CHECK_CLOSE(outcome.gradient[K], work_out(CAUSAL, inputs, d_result).gradient[K],
                        variant->tolerance);
        }
    }
}

TEST(the_mean_of_vast_values_does_not_overflow) {
    EACH_VARIANT(variant) {
        test_context("variant %td", variant - variants);
        XTensor *inputs[INPUTS];
        draw_inputs(variant->dtype, (Size){1, 40, 40, 1, variant->width}, 1, inputs);
        CHECK_OK(xm_fill(inputs[V], variant->dtype == XM_F64   ? 1e308
                                    : variant->dtype == XM_F16 ? 6e4
                                                               : 2e38));
        CHECK_CLOSE(attend_as(*variant, inputs, CAUSAL, inputs[Q]).result, array_of(inputs[V]),
                    variant->tolerance);
    }
}

static const double not_finite[] = {INFINITY, -INFINITY, NAN};

static XTensor *spoilt_at(XTensor *tensor, int position, double value) {
    XTensor *copy = xm_clone(tensor);
    CHECK_OK(xm_fill(column(positions(copy, position, position + 1), 1), value));
    return copy;
}

static void check_positions(XTensor *tensor, XTensor *expected, int begin, int end, double tolerance) {
    CHECK_CLOSE(positions(tensor, begin, end), array_of(positions(expected, begin, end)), tolerance);
}

/* With as many queries as keys, with a cache of keys, and with queries that see none. */
static Size draw_size(Variant variant) {
    return (Size){1, 70, 70 + 9 * (int)random_between(-1, 1), 2, variant.width};
}

TEST(a_hidden_key_or_value_does_not_reach_a_query_or_its_gradient) {
    EACH_VARIANT(variant) {
        Size size = draw_size(*variant);
        XTensor *inputs[INPUTS];
        draw_inputs(variant->dtype, size, 1, inputs);
        XTensor *d_result = random_tensor(variant->dtype, shape_of(size, Q), 1);
        Outcome clean = attend_as(*variant, inputs, CAUSAL, d_result);
        for (int round = 0; round < 6; round++) {
            int input = K + round % 2;
            double value = not_finite[round / 2];
            int first_to_see = (int)random_between(9, size.queries - 1);
            test_context("variant %td, %g in input %d for query %d", variant - variants, value, input,
                         first_to_see);
            XTensor *spoilt[] = {inputs[Q], inputs[K], inputs[V]};
            spoilt[input] = spoilt_at(inputs[input], first_to_see + size.keys - size.queries, value);
            Outcome outcome = attend_as(*variant, spoilt, CAUSAL, d_result);
            check_positions(outcome.result, clean.result, 0, first_to_see, variant->tolerance);
            check_positions(outcome.gradient[Q], clean.gradient[Q], 0, first_to_see, variant->tolerance);

            Array result = array_of(outcome.result);
            Array expected = work_out(CAUSAL, spoilt, d_result).result;
            for (int64_t i = 0; i < result.count; i++) {
                double got = creal(result.at[i]);
                double right = creal(expected.at[i]);
                CHECK_THAT(isnan(right) ? isnan(got)
                                        : got == right || fabs(got - right) <= 2 * variant->tolerance,
                           "number %d is %g, not %g", (int)i, got, right);
            }
        }
    }
}

TEST(nor_does_a_query_or_its_gradient_reach_a_hidden_key) {
    EACH_VARIANT(variant) {
        Size size = draw_size(*variant);
        XTensor *inputs[INPUTS];
        draw_inputs(variant->dtype, size, 1, inputs);
        XTensor *d_result = random_tensor(variant->dtype, shape_of(size, Q), 1);
        Outcome clean = attend_as(*variant, inputs, CAUSAL, d_result);
        for (int round = 0; round < 6; round++) {
            double value = not_finite[round / 2];
            int query = (int)random_between(8, size.queries - 2);
            test_context("variant %td, round %d, query %d", variant - variants, round, query);
            XTensor *spoilt[] = {round % 2 ? spoilt_at(inputs[Q], query, value) : inputs[Q], inputs[K],
                                 inputs[V]};
            Outcome outcome =
                attend_as(*variant, spoilt, CAUSAL, round % 2 ? d_result : spoilt_at(d_result, query, value));
            for (int i = K; i <= V; i++)
                check_positions(outcome.gradient[i], clean.gradient[i], query + 1 + size.keys - size.queries,
                                size.keys, variant->tolerance);
        }
    }
}

static XTensor *zeros(XDType dtype, XShape shape) {
    return xm_zeros(test_pool(), dtype, shape);
}

TEST(bad_operands_are_refused) {
    XTensor *x = zeros(XM_F32, XM_SHAPE(3, 2, 4));
    XTensor *flat = zeros(XM_F32, XM_SHAPE(3, 8));
    XTensor *whole = zeros(XM_I32, XM_SHAPE(3, 2, 4));
    XTensor *lanes = zeros(XM_VEC(XM_F32, 2), XM_SHAPE(3, 2, 4));
    XTensor *wide = zeros(XM_F32, XM_SHAPE(1, 1, XM_MAX_HEAD_WIDTH + 1));
    XTensor *endless = xm_expand(zeros(XM_F32, XM_SHAPE(1, 2, 4)), XM_SHAPE(1 << 30, 2, 4));
    CHECK_NULL(xm_attention(x, x, flat, XM_CAUSAL), XM_ERR_SHAPE, "positions, heads, width", "f32[3, 8]");
    CHECK_NULL(xm_attention(whole, whole, whole, XM_CAUSAL), XM_ERR_UNSUPPORTED, "real floats");
    CHECK_NULL(xm_attention(lanes, lanes, lanes, XM_CAUSAL), XM_ERR_UNSUPPORTED, "without lanes");
    CHECK_NULL(xm_attention(x, whole, x, XM_CAUSAL), XM_ERR_ARGUMENT, "dtypes differ");
    CHECK_NULL(xm_attention(wide, wide, wide, XM_CAUSAL), XM_ERR_UNSUPPORTED, "width of 256");
    CHECK_NULL(xm_attention(x, endless, endless, XM_CAUSAL), XM_ERR_UNSUPPORTED, "positions");
    CHECK_NULL(xm_attention(x, zeros(XM_F32, XM_SHAPE(3, 3, 4)), x, XM_CAUSAL), XM_ERR_SHAPE,
               "not a multiple");
    CHECK_NULL(xm_attention(x, zeros(XM_F32, XM_SHAPE(1, 3, 2, 4)), x, XM_CAUSAL), XM_ERR_SHAPE,
               "queries and the keys");
    CHECK_NULL(xm_attention(x, x, zeros(XM_F32, XM_SHAPE(5, 2, 4)), XM_CAUSAL), XM_ERR_SHAPE,
               "keys and the values");
    CHECK_NULL(xm_attention(x, x, x, (XAttention)2), XM_ERR_ARGUMENT, "XM_CAUSAL");
}
