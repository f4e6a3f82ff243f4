/* The fused layers, and their gradients and those of softmax and the norms: against plain loops in f64, and
 * against finite differences. */
#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/layers", ON_ALL);

enum { MOST_INPUTS = 3 };

typedef struct Case Case;

/* The loops get the result's gradient, and fill the result and the inputs' gradients, which start as zeros.
 */
typedef struct {
    Array input[MOST_INPUTS], given, result, gradient[MOST_INPUTS];
} Arrays;

struct Case {
    XTensor *(*layer)(const Case *it);
    void (*loops)(const Case *it, const Arrays *arrays);
    size_t count;
    XTensor *input[MOST_INPUTS];
    XTensor *given;
    XTensor *labels;
    int axis;
    bool in_tf32;
    bool is_rms;
    double terms; /* in the longest sum, which sets the tolerance */
};

typedef XTensor *Form(XDType dtype, XShape shape);

static XTensor *row_major(XDType dtype, XShape shape) {
    return array_to_tensor(dtype, array_random(dtype, shape));
}

static XTensor *transposed(XDType dtype, XShape shape) {
    return xm_transpose(row_major(dtype, XM_SHAPE(shape.dim[1], shape.dim[0])), 0, 1);
}

static XTensor *loss_of(const Case *it, const XTensor *result) {
    return xm_sum(xm_multiply(result, it->given), XM_ALL_AXES);
}

/* With the inputs from `first` to before `end` as the sources. */
static XTensor *differentiate(const Case *it, size_t first, size_t end, XTensor **gradients) {
    XTape *tape = xm_tape_begin(it->input + first, end - first);
    XTensor *result = it->layer(it);
    CHECK_OK(xm_backward(tape, loss_of(it, result), gradients + first));
    return result;
}

static Arrays run_loops(const Case *it) {
    Arrays arrays = {.given = array_of(it->given), .result = array_zeros(xm_shape(it->given))};
    for (size_t i = 0; i < it->count; i++) {
        arrays.input[i] = array_of(it->input[i]);
        arrays.gradient[i] = array_zeros(arrays.input[i].shape);
    }
    it->loops(it, &arrays);
    return arrays;
}

static double tolerance_of(const Case *it) {
    XDType dtype = it->in_tf32 ? XM_F16 : xm_dtype(it->given); /* which has as many bits */
    return (epsilon_of(dtype) / 2 + 16 * epsilon_of(scalar_wide(dtype))) * (2 + sqrt(it->terms));
}

static void check_against_loops(const Case *it) {
    Arrays expected = run_loops(it);
    XTensor *gradients[MOST_INPUTS] = {NULL};
    CHECK_CLOSE(differentiate(it, 0, it->count, gradients), expected.result, tolerance_of(it));
    for (size_t i = 0; i < it->count; i++)
        CHECK_CLOSE(gradients[i], expected.gradient[i], tolerance_of(it));
}

/* Each input as the only source, with its gradient added to a scattered view that has values. */
static void check_each_alone(const Case *it) {
    Arrays expected = run_loops(it);
    for (size_t i = 0; i < it->count; i++) {
        XTensor *gradients[MOST_INPUTS] = {NULL};
        gradients[i] = random_view(xm_dtype(it->input[i]), expected.input[i].shape);
        Array sum = array_of(gradients[i]);
        for (int64_t k = 0; k < sum.count; k++)
            sum.at[k] += expected.gradient[i].at[k];
        differentiate(it, i, i + 1, gradients);
        CHECK_CLOSE(gradients[i], sum, 2 * tolerance_of(it));
    }
}

/* Along one random direction for each input, in f64. */
static void check_differences(const Case *it) {
    const double step = 1e-6;
    XTensor *gradients[MOST_INPUTS] = {NULL};
    differentiate(it, 0, it->count, gradients);
    for (size_t i = 0; i < it->count; i++) {
        XTensor *direction = row_major(XM_F64, xm_shape(it->input[i]));
        Case moved = *it;
        moved.input[i] = xm_add(it->input[i], xm_scale(direction, step));
        XTensor *above = loss_of(it, it->layer(&moved));
        moved.input[i] = xm_add(it->input[i], xm_scale(direction, -step));
        XTensor *slope = xm_scale(xm_subtract(above, loss_of(it, it->layer(&moved))), 0.5 / step);
        CHECK_CLOSE(xm_sum(xm_multiply(gradients[i], direction), XM_ALL_AXES), array_of(slope), 1e-6);
    }
}

static void check_all(const Case *it) {
    check_against_loops(it);
    check_each_alone(it);
    if (xm_dtype(it->given) == XM_F64)
        check_differences(it);
}

static const XDType DTYPES[] = {XM_F64, XM_F32, XM_BF16, XM_F16};

/* ---- xm_linear ---- */

static XTensor *linear(const Case *it) {
    return xm_linear(it->input[0], it->input[1], it->count > 2 ? it->input[2] : XM_NONE);
}

static Value product_at(const Arrays *a, int64_t row, int64_t column) {
    const int64_t *dim = a->input[1].shape.dim;
    double sum = 0;
    for (int64_t k = 0; k < dim[0]; k++)
        sum += creal(a->input[0].at[row * dim[0] + k]) * creal(a->input[1].at[k * dim[1] + column]);
    return sum;
}

static void pass_through_product(const Arrays *a, int64_t row, int64_t column, double given) {
    const int64_t *dim = a->input[1].shape.dim;
    for (int64_t k = 0; k < dim[0]; k++) {
        a->gradient[0].at[row * dim[0] + k] += given * a->input[1].at[k * dim[1] + column];
        a->gradient[1].at[k * dim[1] + column] += given * a->input[0].at[row * dim[0] + k];
    }
}

static void linear_loops(const Case *it, const Arrays *a) {
    int64_t n = a->input[1].shape.dim[1];
    for (int64_t i = 0; i < a->result.count; i++) {
        a->result.at[i] = product_at(a, i / n, i % n) + (it->count > 2 ? a->input[2].at[i % n] : 0);
        pass_through_product(a, i / n, i % n, creal(a->given.at[i]));
        if (it->count > 2)
            a->gradient[2].at[i % n] += a->given.at[i];
    }
}

/* With so many terms a GPU asks cuBLASLt, and remembers the kernel from the first of them. */
TEST(a_bias_may_lie_at_any_address) {
    enum { SIDE = 16, TERMS = 136 };
    const int64_t starts[] = {0, 8, 4, 2, 1, 0};
    for (size_t i = 0; i < COUNT_OF(DTYPES); i++) {
        XTensor *x = row_major(DTYPES[i], XM_SHAPE(SIDE, TERMS));
        XTensor *weight = row_major(DTYPES[i], XM_SHAPE(TERMS, SIDE));
        XTensor *given = row_major(DTYPES[i], XM_SHAPE(SIDE, SIDE));
        XTensor *biases = row_major(DTYPES[i], XM_SHAPE(SIDE + 8));
        for (size_t j = 0; j < COUNT_OF(starts); j++) {
            test_context("%s, from element %d", xm_dtype_name(DTYPES[i]), (int)starts[j]);
            XTensor *bias = xm_slice(biases, 0, starts[j], starts[j] + SIDE, 1);
            Case it = {linear, linear_loops, 3, {x, weight, bias}, given, .terms = TERMS};
            CHECK_CLOSE(linear(&it), run_loops(&it).result, tolerance_of(&it));
        }
    }
}

static XShape with_last(XShape rows, int64_t last) {
    rows.dim[rows.rank++] = last;
    return rows;
}

static Case linear_case(XDType dtype, XShape rows, int64_t k, int64_t n, Form *form, Form *weight_form) {
    return (Case){
        linear,
        linear_loops,
        3,
        {form(dtype, with_last(rows, k)), weight_form(dtype, XM_SHAPE(k, n)), form(dtype, XM_SHAPE(n))},
        form(dtype, with_last(rows, n)),
        .terms = 40};
}

TEST(linear_and_its_gradients_match_the_definition) {
    for (size_t i = 0; i < 24; i++) {
        XDType dtype = DTYPES[i % 4];
        XShape rows = random_shape((int)(i % 3), 6);
        int64_t k = random_between(1, 9);
        int64_t n = random_between(1, 9);
        test_context("case %zu", i);
        Case it = i < 8
                      ? linear_case(dtype, XM_SHAPE(2, 12), 16, 40, row_major, i < 4 ? row_major : transposed)
                      : linear_case(dtype, rows, k, n, random_view, random_view);
        check_all(&it);
        it.count = 2;
        check_against_loops(&it);
    }
}

TEST(in_tf32_a_wide_layer_has_its_gradients_either_way_round) {
    bool allowed = xm_allow_tf32(true);
    for (int i = 0; i < 3; i++) {
        Case it = linear_case(XM_F32, XM_SHAPE(5), i == 0 ? 1536 : 4, i == 0 ? 4 : 1536, row_major,
                              i == 2 ? transposed : row_major);
        it.in_tf32 = true;
        it.terms = 8 * 1536;
        check_against_loops(&it);
    }
    xm_allow_tf32(allowed);
}

TEST(linear_takes_empty_axes) {
    for (int empty = 0; empty < 3; empty++) {
        Case it = linear_case(XM_F32, XM_SHAPE(empty == 0 ? 0 : 3), empty == 1 ? 0 : 2, empty == 2 ? 0 : 4,
                              row_major, row_major);
        check_against_loops(&it);
        it.count = 2;
        check_against_loops(&it);
    }
}

/* ---- xm_linear_cross_entropy ---- */

static XTensor *linear_loss(const Case *it) {
    return xm_linear_cross_entropy(it->input[0], it->input[1], it->labels);
}

static void linear_loss_loops(const Case *it, const Arrays *a) {
    int64_t classes = a->input[1].shape.dim[1];
    Array labels = array_of(xm_cast(it->labels, XM_F64));
    double *logits = test_buffer((size_t)classes * sizeof *logits);
    for (int64_t row = 0; row < labels.count; row++) {
        int64_t label = (int64_t)creal(labels.at[row]);
        double total = 0;
        for (int64_t i = 0; i < classes; i++)
            total += exp(logits[i] = creal(product_at(a, row, i)));
        a->result.at[row] = log(total) - logits[label];
        for (int64_t i = 0; i < classes; i++)
            pass_through_product(a, row, i,
                                 creal(a->given.at[row]) * (exp(logits[i]) / total - (i == label)));
    }
}

/* The first labels are the last classes. */
static Case loss_case(XDType dtype, XShape rows, int64_t k, int64_t classes, Form *form, Form *weight_form) {
    Array labels = array_zeros(rows);
    for (int64_t i = 0; i < labels.count; i++)
        labels.at[i] = (double)(i < 2 && i < classes ? classes - 1 - i : random_between(0, classes - 1));
    XTensor *view = scattered_view(random_below(2) ? XM_I64 : XM_U16, rows);
    CHECK_OK(xm_assign(view, xm_cast(array_to_tensor(XM_F64, labels), xm_dtype(view))));
    return (Case){linear_loss,
                  linear_loss_loops,
                  2,
                  {form(dtype, with_last(rows, k)), weight_form(dtype, XM_SHAPE(k, classes))},
                  form(dtype, rows),
                  view,
                  .terms = (double)(labels.count + k)};
}

TEST(linear_cross_entropy_and_its_gradients_match_the_definition) {
    for (size_t i = 0; i < 16; i++) {
        test_context("case %zu", i);
        Case it = loss_case(DTYPES[i % 4], random_shape((int)(i % 3), 5), random_between(1, 9),
                            random_between(1, 40), random_view, random_view);
        check_all(&it);
    }
}

TEST(many_classes_go_in_parts_and_the_odd_ones_alone) {
    for (size_t i = 0; i < 3; i++) {
        test_context("case %zu", i);
        Case it = loss_case(DTYPES[i], XM_SHAPE(3), i == 1 ? 4 : 2, 8192 + 1101, row_major,
                            i == 1 ? transposed : row_major);
        check_against_loops(&it);
        if (i == 1)
            check_each_alone(&it);
    }
}

TEST(many_rows_go_in_parts) {
    Case it = loss_case(XM_F64, XM_SHAPE(65536 + 3), 1, 2, row_major, row_major);
    check_against_loops(&it);
}

TEST(linear_cross_entropy_takes_empty_axes) {
    Case without_rows = loss_case(XM_F32, XM_SHAPE(0), 2, 3, row_major, row_major);
    check_against_loops(&without_rows);
    Case without_terms = loss_case(XM_F32, XM_SHAPE(2), 0, 3, row_major, row_major);
    check_against_loops(&without_terms);
}

TEST(logits_may_be_huge_and_a_whole_part_may_be_ruled_out) {
    XTensor *weight = xm_full(test_pool(), XM_F32, XM_SHAPE(1, 8194), -INFINITY);
    CHECK_OK(xm_fill(xm_slice(weight, 1, 8192, 8194, 1), 1));
    XTensor *x = f32_tensor(XM_SHAPE(4, 1), (float[]){1, 1e6F, 1, NAN});
    XTensor *labels = xm_from_host(test_pool(), XM_I32, XM_SHAPE(4), (int32_t[]){8192, 8193, 5, 8192});
    CHECK_CLOSE(xm_linear_cross_entropy(x, weight, labels),
                ((Array){XM_SHAPE(4), 4, (Value[]){log(2), log(2), INFINITY, NAN}}), 1e-6);
}

TEST(equal_logits_share_the_gradient_however_far_they_are_from_zero) {
    const double logits[] = {-1e300, -1e30, 1e30, -6e4};
    for (size_t i = 0; i < 2 * COUNT_OF(DTYPES); i++) {
        test_context("case %zu", i);
        XDType dtype = DTYPES[i / 2];
        int64_t classes = i % 2 ? 8192 + 11 : 11;
        XTensor *weight = xm_full(test_pool(), dtype, XM_SHAPE(1, classes), logits[i / 2]);
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(&weight, 1);
        XTensor *loss =
            xm_linear_cross_entropy(xm_full(test_pool(), dtype, XM_SHAPE(1, 1), 1), weight, I32(3));
        CHECK_OK(xm_backward(tape, loss, &gradient));
        Array expected = array_zeros(xm_shape(weight));
        for (int64_t k = 0; k < classes; k++)
            expected.at[k] = 1 - (double)(k == 3 ? classes : 0);
        double tolerance = epsilon_of(dtype) + 16 * epsilon_of(scalar_wide(dtype));
        CHECK_CLOSE(loss, ((Array){XM_SHAPE(1), 1, (Value[]){log((double)classes)}}), tolerance);
        CHECK_CLOSE(xm_scale(xm_cast(gradient, XM_F64), (double)classes), expected, tolerance);
    }
}

TEST(a_label_out_of_range_is_an_error_at_once_or_at_the_next_wait) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3, 2));
    XTensor *weight = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 301));
    XTensor *labels = xm_from_host(test_pool(), XM_I16, XM_SHAPE(3), (int16_t[]){300, -1, 0});
    XTensor *losses = xm_linear_cross_entropy(x, weight, labels);
    CHECK_FAILS(test_device() == XM_CPU && !losses ? xm_last_status() : xm_sync(test_device()),
                XM_ERR_ARGUMENT, "xm_linear_cross_entropy", "row 1 is -1", "301 classes");
    if (test_device() != XM_CPU)
        CHECK_CLOSE(losses, ((Array){XM_SHAPE(3), 3, (Value[]){log(301), NAN, log(301)}}), 1e-6);
}

/* ---- mixed precision ---- */

/* The weights have more digits than x's dtype, so the loops get them rounded. */
static void check_with_masters(Case it) {
    XDType dtype = xm_dtype(it.input[0]);
    Case mixed = it;
    for (size_t i = 1; i < it.count; i++) {
        XShape shape = xm_shape(it.input[i]);
        mixed.input[i] = (shape.rank == 2 && random_below(2) ? transposed : random_view)(XM_F32, shape);
        it.input[i] = xm_cast(mixed.input[i], dtype);
    }
    Arrays expected = run_loops(&it);
    XTensor *gradients[MOST_INPUTS] = {NULL};
    XTensor *result = differentiate(&mixed, 0, it.count, gradients);
    CHECK_EQUAL(xm_dtype(result), dtype);
    CHECK_CLOSE(result, expected.result, tolerance_of(&it));
    CHECK_CLOSE(gradients[0], expected.gradient[0], tolerance_of(&it));
    for (size_t i = 1; i < it.count; i++) {
        CHECK_EQUAL(xm_dtype(gradients[i]), XM_F32);
        CHECK_CLOSE(gradients[i], expected.gradient[i], it.layer == linear ? 1e-5 : tolerance_of(&it));
    }
}

TEST(f32_weights_serve_16_bit_operands_and_get_gradients_that_are_not_rounded) {
    for (size_t i = 0; i < 16; i++) {
        test_context("case %zu", i);
        XDType dtype = i % 2 ? XM_F16 : XM_BF16;
        XShape rows = i < 2 ? XM_SHAPE(2, 80) : random_shape((int)(i % 3), 6);
        int64_t k = i < 2 ? 136 : random_between(1, 9);
        int64_t n = i < 2 ? 48 : random_between(1, 9);
        Case it = linear_case(dtype, rows, k, n, i < 4 ? row_major : random_view, row_major);
        it.count -= i % 5 == 4;
        it.terms = (double)(40 + k);
        check_with_masters(it);
        check_with_masters(loss_case(dtype, rows, k, i == 2 ? 8192 + 300 : n, random_view, row_major));
    }
}

TEST(operands_must_fit) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    XTensor *weight = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3, 4));
    XTensor *bias = xm_zeros(test_pool(), XM_F32, XM_SHAPE(4));
    XTensor *labels = xm_zeros(test_pool(), XM_I32, XM_SHAPE(2));
    CHECK_NULL(xm_linear(weight, weight, bias), XM_ERR_SHAPE, "xm_linear", "[k, n]", "f32[3, 4]");
    CHECK_NULL(xm_linear(x, XM_NONE, bias), XM_ERR_ARGUMENT, "xm_linear", "XM_NONE", "cannot be left out");
    CHECK_NULL(xm_linear(x, weight, x), XM_ERR_SHAPE, "bias", "f32[2, 3]");
    CHECK_NULL(xm_linear(x, weight, xm_cast(bias, XM_F64)), XM_ERR_ARGUMENT, "dtypes");
    CHECK_NULL(xm_linear(labels, labels, labels), XM_ERR_UNSUPPORTED, "f16, bf16, f32 or f64");
    CHECK_NULL(xm_linear_cross_entropy(x, weight, bias), XM_ERR_UNSUPPORTED, "integer labels");
    CHECK_NULL(xm_linear_cross_entropy(x, weight, xm_cast(bias, XM_I32)), XM_ERR_SHAPE, "one label",
               "i32[4]");
    CHECK_NULL(xm_linear_cross_entropy(x, xm_slice(weight, 1, 0, 0, 1), labels), XM_ERR_SHAPE, "no class");
}

/* ---- layer norm and RMS norm ---- */

static const double EPSILON = 0.1;

static XTensor *layer_norm(const Case *it) {
    if (it->is_rms)
        return xm_rms_norm(it->input[0], it->count > 1 ? it->input[1] : XM_NONE, EPSILON);
    if (it->count == 1)
        return xm_standardize(it->input[0], EPSILON);
    return xm_layer_norm(it->input[0], it->input[1], it->count > 2 ? it->input[2] : XM_NONE, EPSILON);
}

static void layer_norm_loops(const Case *it, const Arrays *a) {
    int64_t n = a->result.shape.dim[a->result.shape.rank - 1];
    double share = 1 / (double)n;
    double share_of_mean = it->is_rms ? 0 : share;
    for (int64_t start = 0; start < a->result.count; start += n) {
        const Value *x = a->input[0].at + start;
        const Value *given = a->given.at + start;
        double mean = 0;
        double variance = EPSILON;
        for (int64_t i = 0; i < n; i++)
            mean += creal(x[i]) * share_of_mean;
        for (int64_t i = 0; i < n; i++)
            variance += (creal(x[i]) - mean) * (creal(x[i]) - mean) * share;
        double by_mean = 0;
        double by_variance = 0;
        for (int64_t i = 0; i < n; i++) {
            double standardized = (creal(x[i]) - mean) / sqrt(variance);
            double weight = it->count > 1 ? creal(a->input[1].at[i]) : 1;
            a->result.at[start + i] = standardized * weight + (it->count > 2 ? a->input[2].at[i] : 0);
            a->gradient[0].at[start + i] = given[i] * weight / sqrt(variance);
            by_mean -= creal(given[i]) * weight / sqrt(variance);
            by_variance -= creal(given[i]) * weight * standardized / (2 * variance);
            for (size_t k = 1; k < it->count; k++)
                a->gradient[k].at[i] += k == 1 ? given[i] * standardized : given[i];
        }
        for (int64_t i = 0; i < n; i++)
            a->gradient[0].at[start + i] += by_mean * share_of_mean + by_variance * 2 * (x[i] - mean) * share;
    }
}

static Case norm_case(XDType dtype, XShape rows, int64_t n, size_t count, Form *form) {
    XShape shape = with_last(rows, n);
    return (Case){layer_norm,
                  layer_norm_loops,
                  count,
                  {form(dtype, shape), form(dtype, XM_SHAPE(n)), form(dtype, XM_SHAPE(n))},
                  form(dtype, shape),
                  .terms = (double)array_zeros(rows).count};
}

TEST(the_gradients_of_layer_norm_match_the_definition) {
    for (size_t i = 0; i < 24; i++) {
        test_context("case %zu", i);
        XShape rows = i < 20 ? random_shape((int)(i % 3), 4) : XM_SHAPE(20);
        Case it = norm_case(DTYPES[i % 4], rows, random_between(1, i < 16 ? 150 : 9), i % 5 == 0 ? 1 : 3,
                            i % 8 < 4 ? random_view : row_major);
        check_all(&it);
    }
}

TEST(one_pass_gives_all_three_for_rows_of_any_length) {
    static const int64_t shapes[][2] = {{70, 64},  {19, 768}, {11, 301}, {2, 4096},
                                        {2, 4099}, {1, 8192}, {1, 8193}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        test_context("case %zu", i);
        Case it =
            norm_case(i % 2 ? XM_BF16 : XM_F32, XM_SHAPE(shapes[i / 2][0]), shapes[i / 2][1], 3, row_major);
        if (i % 2 == 0)
            it.input[0] = xm_add(it.input[0], xm_full(test_pool(), XM_F32, XM_SCALAR, 1000));
        check_against_loops(&it);
    }
}

TEST(rms_norm_and_a_norm_without_a_bias_match_their_definitions) {
    for (size_t i = 0; i < 24; i++) {
        test_context("case %zu", i);
        XShape rows = i < 20 ? random_shape((int)(i % 3), 4) : XM_SHAPE(20);
        Case it = norm_case(DTYPES[i % 4], rows, random_between(1, i < 16 ? 150 : 9), i % 5 == 0 ? 1 : 2,
                            i % 8 < 4 ? random_view : row_major);
        it.is_rms = i % 7 != 6;
        check_all(&it);
    }
    Case without_rows = norm_case(XM_F32, XM_SHAPE(0), 70, 2, row_major);
    without_rows.is_rms = true;
    check_against_loops(&without_rows);
    CHECK_CLOSE(xm_rms_norm(row_major(XM_F32, XM_SHAPE(3, 0)), XM_NONE, 0), array_zeros(XM_SHAPE(3, 0)), 0);
}

/* A vector that starts at the `start`-th number of its block. */
static XTensor *f32_vector_from(int64_t start, int64_t n) {
    return xm_slice(row_major(XM_F32, XM_SHAPE(start + n)), 0, start, start + n, 1);
}

/* The shapes are those of each kernel for all gradients, and of the way without one. */
TEST(narrow_rows_take_f32_weights_and_give_them_f32_gradients) {
    static const int64_t shapes[][2] = {{70, 64}, {11, 768}, {5, 301}, {2, 4104}, {9, 40}};
    for (size_t i = 0; i < 4 * COUNT_OF(shapes); i++) {
        test_context("case %zu", i);
        int64_t n = shapes[i / 4][1];
        Case it =
            norm_case(i % 3 ? XM_BF16 : XM_F16, XM_SHAPE(shapes[i / 4][0]), n, i % 2 ? 2 : 3, row_major);
        if (i == 3 || i == 18)
            it.input[0] = transposed(xm_dtype(it.given), xm_shape(it.given));
        it.is_rms = i % 2;
        it.input[1] = f32_vector_from(i % 8 == 2, n);
        it.input[2] = f32_vector_from(0, n);
        Arrays expected = run_loops(&it);
        XTensor *gradients[MOST_INPUTS] = {NULL};
        double rounding = 0.51 * epsilon_of(xm_dtype(it.given));
        CHECK_CLOSE(differentiate(&it, 0, it.count, gradients), expected.result, rounding);
        for (size_t k = 0; k < it.count; k++) {
            CHECK_EQUAL(xm_dtype(gradients[k]), xm_dtype(it.input[k]));
            CHECK_CLOSE(gradients[k], expected.gradient[k], k == 0 ? rounding : 2e-5);
        }
    }
}

TEST(the_vectors_of_a_norm_must_fit) {
    XTensor *x = xm_zeros(test_pool(), XM_BF16, XM_SHAPE(2, 3));
    XTensor *weight = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3));
    CHECK_NULL(xm_rms_norm(x, x, 0), XM_ERR_SHAPE, "xm_rms_norm", "weight");
    CHECK_NULL(xm_rms_norm(x, weight, -1), XM_ERR_ARGUMENT, "epsilon");
    CHECK_NULL(xm_rms_norm(x, xm_cast(weight, XM_F16), 0), XM_ERR_ARGUMENT, "dtypes");
    CHECK_NULL(xm_rms_norm(xm_cast(x, XM_F64), weight, 0), XM_ERR_ARGUMENT, "dtypes");
    CHECK_NULL(xm_rms_norm(xm_cast(x, XM_I32), XM_NONE, 0), XM_ERR_UNSUPPORTED, "floats");
    CHECK_NULL(xm_layer_norm(x, weight, xm_cast(weight, XM_BF16), 0), XM_ERR_ARGUMENT, "dtypes");
}

/* ---- softmax ---- */

static XTensor *softmax(const Case *it) {
    return xm_softmax(it->input[0], it->axis);
}

static XTensor *log_softmax(const Case *it) {
    return xm_log_softmax(it->input[0], it->axis - xm_shape(it->given).rank);
}

static void softmax_loops(const Case *it, const Arrays *a) {
    bool logarithm = it->layer == log_softmax;
    int64_t stride = 1;
    for (int axis = it->axis + 1; axis < a->result.shape.rank; axis++)
        stride *= a->result.shape.dim[axis];
    int64_t span = stride * a->result.shape.dim[it->axis];
    for (int64_t row = 0; row < a->result.count / span * stride; row++) {
        int64_t first = row / stride * span + row % stride;
        double total = 0;
        double pull = 0;
        for (int64_t i = first; i < first + span; i += stride)
            total += exp(creal(a->input[0].at[i]));
        for (int64_t i = first; i < first + span; i += stride) {
            double share = exp(creal(a->input[0].at[i])) / total;
            a->result.at[i] = logarithm ? log(share) : share;
            pull += creal(a->gradient[0].at[i] = a->given.at[i] * (logarithm ? 1 : share));
        }
        for (int64_t i = first; i < first + span; i += stride)
            a->gradient[0].at[i] -= pull * exp(creal(a->input[0].at[i])) / total;
    }
}

TEST(the_gradients_of_softmax_match_the_definition) {
    for (size_t i = 0; i < 32; i++) {
        test_context("case %zu", i);
        XDType dtype = DTYPES[i % 4];
        XShape shape = i < 8 ? XM_SHAPE(2, 1027) : random_shape((int)random_between(1, 3), i < 28 ? 7 : 20);
        Form *form = i < 8 ? row_major : random_view;
        Case it = {i / 4 % 2 ? log_softmax : softmax,
                   softmax_loops,
                   1,
                   {form(dtype, shape)},
                   form(dtype, shape),
                   .axis = i < 8 ? 1 : (int)random_below((size_t)shape.rank),
                   .terms = 8};
        check_against_loops(&it);
        if (dtype == XM_F64)
            check_differences(&it);
    }
}
