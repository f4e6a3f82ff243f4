/* Attention and its gradients, against plain loops in f64. */
#include "test/core/reference.h"

SUITE("core/attention", ON_ALL);

enum { Q, K, V, INPUTS };

typedef struct {
    int sequences, queries, keys, heads, width;
    int key_heads; /* 0 for as many as the heads */
} Size;

static XShape shape_of(Size size, int input) {
    int heads = input != Q && size.key_heads ? size.key_heads : size.heads;
    return XM_SHAPE(size.sequences, input == Q ? size.queries : size.keys, heads, size.width);
}

/* ---- the reference ---- */

typedef struct {
    Size size;
    XAttention keys;
    Array input[INPUTS], d_result;
    Array result, gradient[INPUTS];
} Reference;

static Value *row_of(Array array, int head, int row) {
    const int64_t *dim = array.shape.dim + array.shape.rank - 3;
    return array.at + ((head / dim[1] * dim[0] + row) * dim[1] + head % dim[1]) * dim[2];
}

static double dot(const Value *a, const Value *b, int width) {
    double sum = 0;
    for (int i = 0; i < width; i++)
        sum += creal(a[i]) * creal(b[i]);
    return sum;
}

static void add_row(Value *to, double factor, const Value *from, int width) {
    for (int i = 0; i < width; i++)
        to[i] += factor * from[i];
}

static void work_out_query(const Reference *r, int head, int query, double *weights) {
    int width = r->size.width;
    int key_head = head / (r->size.heads / r->size.key_heads);
    int seen = r->keys == XM_CAUSAL ? query + 1 + r->size.keys - r->size.queries : r->size.keys;
    const Value *q = row_of(r->input[Q], head, query);
    const Value *d_result = row_of(r->d_result, head, query);
    double most = -INFINITY;
    double total = 0;
    double mean = 0;
    for (int key = 0; key < seen; key++) {
        weights[key] = dot(q, row_of(r->input[K], key_head, key), width) / sqrt(width);
        most = fmax(most, weights[key]);
    }
    for (int key = 0; key < seen; key++)
        total += weights[key] = exp(weights[key] - most);
    for (int key = 0; key < seen; key++) {
        weights[key] /= total;
        mean += weights[key] * dot(d_result, row_of(r->input[V], key_head, key), width);
    }
    for (int key = 0; key < seen; key++) {
        const Value *v = row_of(r->input[V], key_head, key);
        double slope = weights[key] * (dot(d_result, v, width) - mean) / sqrt(width);
        add_row(row_of(r->result, head, query), weights[key], v, width);
        add_row(row_of(r->gradient[Q], head, query), slope, row_of(r->input[K], key_head, key), width);
        add_row(row_of(r->gradient[K], key_head, key), slope, q, width);
        add_row(row_of(r->gradient[V], key_head, key), weights[key], d_result, width);
    }
}

static Size size_of(XShape q, XShape k) {
    int leading = q.rank - 3;
    Size size = {1,
                 (int)q.dim[leading],
                 (int)k.dim[leading],
                 (int)q.dim[leading + 1],
                 (int)q.dim[leading + 2],
                 (int)k.dim[leading + 1]};
    for (int axis = 0; axis < leading; axis++)
        size.sequences *= (int)q.dim[axis];
    return size;
}

static Reference work_out(XAttention keys, XTensor *const *inputs, const XTensor *d_result) {
    Size size = size_of(xm_shape(inputs[Q]), xm_shape(inputs[K]));
    Reference r = {size, keys, .d_result = array_of(d_result), .result = array_zeros(xm_shape(d_result))};
    for (int i = 0; i < INPUTS; i++) {
        r.input[i] = array_of(inputs[i]);
        r.gradient[i] = array_zeros(r.input[i].shape);
    }
    double *weights = test_buffer(sizeof *weights * (size_t)(size.keys + 1));
    for (int head = 0; head < size.sequences * size.heads; head++)
        for (int query = 0; query < size.queries; query++)
            work_out_query(&r, head, query, weights);
    return r;
}

/* ---- the checks ---- */

static XTensor *random_tensor(XDType dtype, XShape shape, double scale) {
    Array array = array_random(dtype, shape);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] *= scale;
    return array_to_tensor(dtype, array);
}

typedef struct {
    XTensor *result, *gradient[INPUTS];
} Outcome;

/* The gradients are those of the sum of d_result * result, for the first `count` sources. */
static Outcome attend(XTensor *const *sources, size_t count, XTensor *const *inputs, XAttention keys,
                      const XTensor *d_result) {
    XTape *tape = xm_tape_begin(sources, count);
    Outcome outcome = {xm_attention(inputs[Q], inputs[K], inputs[V], keys)};
    CHECK_OK(xm_backward(tape, xm_sum(xm_multiply(outcome.result, d_result), XM_ALL_AXES), outcome.gradient));
    return outcome;
}

static void check_inputs(XTensor *const *inputs, XAttention keys, double tolerance) {
    XTensor *d_result = random_tensor(xm_dtype(inputs[Q]), xm_shape(inputs[Q]), 1);
    Reference expected = work_out(keys, inputs, d_result);
    Size size = expected.size;
    test_context("%d x (%d queries, %d keys) x %d heads of %d, %s", size.sequences, size.queries, size.keys,
                 size.heads, size.width, keys == XM_CAUSAL ? "causal" : "all keys");
    Outcome outcome = attend(inputs, INPUTS, inputs, keys, d_result);
    CHECK_CLOSE(outcome.result, expected.result, tolerance);
    for (int i = 0; i < INPUTS; i++)
        CHECK_CLOSE(outcome.gradient[i], expected.gradient[i], tolerance);
}

/* The scores' standard deviation is a third of `sharpness`. */
static void draw_inputs(XDType dtype, Size size, double sharpness, XTensor **inputs) {
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = random_tensor(dtype, shape_of(size, i), i == V ? 1 : sqrt(sharpness));
}

static void check_size(XDType dtype, Size size, double sharpness, double tolerance) {
    XTensor *inputs[INPUTS];
    draw_inputs(dtype, size, sharpness, inputs);
    check_inputs(inputs, XM_CAUSAL, tolerance);
    check_inputs(inputs, XM_ALL_KEYS, tolerance);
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

TEST(narrow_floats_are_computed_in_f32) {
    check_size(XM_F16, (Size){2, 9, 20, 2, 8}, 1, 2 * epsilon_of(XM_F16));
    check_size(XM_BF16, (Size){1, 20, 20, 3, 5}, 1, 2 * epsilon_of(XM_BF16));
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
        Outcome outcome = attend(inputs, INPUTS, inputs, XM_CAUSAL, ones);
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
        check_inputs(inputs, round % 2 ? XM_CAUSAL : XM_ALL_KEYS, 1e-5);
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
    Reference reference = work_out(XM_CAUSAL, inputs, d_result);
    Array expected = array_zeros(xm_shape(shared));
    for (int64_t i = 0; i < reference.gradient[K].count; i++)
        expected.at[broadcast_source(expected.shape, xm_shape(inputs[K]), i)] +=
            reference.gradient[K].at[i] + reference.gradient[V].at[i];
    Outcome outcome = attend(&shared, 1, inputs, XM_CAUSAL, d_result);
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
    Outcome together = attend(&projection, 1, views, XM_CAUSAL, d_result);
    Outcome apart = attend(copies, INPUTS, copies, XM_CAUSAL, d_result);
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

/* ---- the ends of the range, on each kernel ---- */

typedef struct {
    XDType dtype;
    int width;
    bool in_tf32;
    double tolerance;
} Variant;

static const Variant variants[] = {
    {XM_F32, 8, false, 3e-5}, {XM_F32, 8, true, 1e-2},   {XM_F32, 68, false, 3e-5}, {XM_F32, 68, true, 1e-2},
    {XM_F32, 5, false, 3e-5}, {XM_F64, 8, false, 1e-13}, {XM_BF16, 8, false, 2e-2}};

static Outcome attend_as(Variant variant, XTensor *const *inputs, const XTensor *d_result) {
    bool before = xm_allow_tf32(variant.in_tf32);
    Outcome outcome = attend(inputs, INPUTS, inputs, XM_CAUSAL, d_result);
    xm_allow_tf32(before);
    return outcome;
}

static XTensor *positions(XTensor *tensor, int begin, int end) {
    return xm_slice(tensor, 1, begin, end, 1);
}

static XTensor *column(XTensor *tensor, int index) {
    return xm_select(tensor, 3, index);
}

#define EACH_VARIANT(variant) \
    for (const Variant *(variant) = variants; (variant) < variants + COUNT_OF(variants); (variant)++)

/* Scores that are all equal give the weights that scores of 0 give. */
TEST(vast_equal_scores_keep_their_total) {
    EACH_VARIANT(variant) {
        Size size = {1, 37, 70, 1, variant->width};
        XTensor *inputs[INPUTS];
        draw_inputs(variant->dtype, size, 0, inputs);
        XTensor *d_result = random_tensor(variant->dtype, shape_of(size, Q), 1);
        Reference expected = work_out(XM_CAUSAL, inputs, d_result);
        for (int sign = -1; sign <= 1; sign += 2) {
            test_context("variant %td, sign %d", variant - variants, sign);
            CHECK_OK(xm_fill(column(inputs[Q], 0), 1));
            CHECK_OK(xm_fill(column(inputs[K], 0), sign * 1e30));
            Outcome outcome = attend_as(*variant, inputs, d_result);
            CHECK_CLOSE(outcome.result, expected.result, variant->tolerance);
            CHECK_CLOSE(outcome.gradient[V], expected.gradient[V], variant->tolerance);
            CHECK_OK(xm_fill(column(inputs[K], 0), 0));
            CHECK_CLOSE(outcome.gradient[K], work_out(XM_CAUSAL, inputs, d_result).gradient[K],
                        variant->tolerance);
        }
    }
}

TEST(the_mean_of_vast_values_does_not_overflow) {
    EACH_VARIANT(variant) {
        test_context("variant %td", variant - variants);
        XTensor *inputs[INPUTS];
        draw_inputs(variant->dtype, (Size){1, 40, 40, 1, variant->width}, 1, inputs);
        CHECK_OK(xm_fill(inputs[V], variant->dtype == XM_F64 ? 1e308 : 2e38));
        CHECK_CLOSE(attend_as(*variant, inputs, inputs[Q]).result, array_of(inputs[V]), variant->tolerance);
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
        Outcome clean = attend_as(*variant, inputs, d_result);
        for (int round = 0; round < 6; round++) {
            int input = K + round % 2;
            double value = not_finite[round / 2];
            int first_to_see = (int)random_between(9, size.queries - 1);
            test_context("variant %td, %g in input %d for query %d", variant - variants, value, input,
                         first_to_see);
            XTensor *spoilt[] = {inputs[Q], inputs[K], inputs[V]};
            spoilt[input] = spoilt_at(inputs[input], first_to_see + size.keys - size.queries, value);
            Outcome outcome = attend_as(*variant, spoilt, d_result);
            check_positions(outcome.result, clean.result, 0, first_to_see, variant->tolerance);
            check_positions(outcome.gradient[Q], clean.gradient[Q], 0, first_to_see, variant->tolerance);

            Array result = array_of(outcome.result);
            Array expected = work_out(XM_CAUSAL, spoilt, d_result).result;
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
        Outcome clean = attend_as(*variant, inputs, d_result);
        for (int round = 0; round < 6; round++) {
            double value = not_finite[round / 2];
            int query = (int)random_between(8, size.queries - 2);
            test_context("variant %td, round %d, query %d", variant - variants, round, query);
            XTensor *spoilt[] = {round % 2 ? spoilt_at(inputs[Q], query, value) : inputs[Q], inputs[K],
                                 inputs[V]};
            Outcome outcome =
                attend_as(*variant, spoilt, round % 2 ? d_result : spoilt_at(d_result, query, value));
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
    CHECK_NULL(xm_attention(x, xm_to_sparse(x), x, XM_CAUSAL), XM_ERR_UNSUPPORTED, "dense");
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
