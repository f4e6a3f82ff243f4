#include "tensor/layout.h"
#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/loss", ON_ALL);

static XTensor *labels_from(XDType dtype, XShape shape, const int64_t *labels) {
    XTensor *tensor = scattered_view(dtype, shape);
    int64_t count = dims_count(shape.rank, shape.dim);
    size_t bytes = (size_t)count * xm_dtype_size(dtype);
    void *encoded = test_buffer(bytes + 1);
    for (int64_t i = 0; i < count; i++)
        store_u64(dtype, encoded, i, (uint64_t)labels[i]);
    CHECK_OK(xm_write(tensor, encoded, bytes));
    return tensor;
}

/* Of the sum of the losses times their weights. */
static XTensor *logit_gradient(const XTensor *weights, XTensor *logits, const XTensor *labels) {
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&logits, 1);
    XTensor *weighted = xm_multiply(xm_cross_entropy(logits, labels), weights);
    CHECK_OK(xm_backward(tape, xm_sum(weighted, XM_ALL_AXES), &gradient));
    return gradient;
}

static void check_rows(XDType dtype, XDType label_dtype, XShape rows, int64_t classes) {
    XShape shape = rows;
    shape.dim[shape.rank++] = classes;
    XTensor *logits = random_view(dtype, shape);
    XTensor *gradient = random_view(dtype, random_broadcast_source(rows));
    Array x = array_of(logits);
    Array scales = array_of(gradient);
    Array losses = array_zeros(rows);
    Array slopes = array_zeros(shape);
    int64_t *labels = test_buffer(((size_t)losses.count + 1) * sizeof *labels);
    for (int64_t row = 0; row < losses.count; row++) {
        labels[row] = random_between(0, classes - 1);
        double total = 0;
        for (int64_t i = row * classes; i < (row + 1) * classes; i++)
            total += exp(creal(x.at[i]));
        losses.at[row] = log(total) - x.at[row * classes + labels[row]];
        for (int64_t i = row * classes; i < (row + 1) * classes; i++)
            slopes.at[i] = scales.at[broadcast_source(scales.shape, rows, row)] *
                           (exp(creal(x.at[i])) / total - (i % classes == labels[row]));
    }
    XTensor *label_tensor = labels_from(label_dtype, rows, labels);
    double tolerance = epsilon_of(dtype) + 32 * epsilon_of(scalar_wide(dtype));
    CHECK_CLOSE(xm_cross_entropy(logits, label_tensor), losses, tolerance);
    CHECK_CLOSE(logit_gradient(gradient, logits, label_tensor), slopes, tolerance);
}

TEST(cross_entropy_and_its_gradient_match_their_definitions) {
    for (XDType dtype = XM_F8_E4M3; dtype <= XM_F64; dtype++) {
        for (XDType label_dtype = XM_I8; label_dtype <= XM_U64; label_dtype++) {
            test_context("%s with %s", xm_dtype_name(dtype), xm_dtype_name(label_dtype));
            XShape rows = random_shape((int)random_below(3), 5);
            check_rows(dtype, label_dtype, rows, random_between(1, 40));
        }
    }
    check_rows(XM_F32, XM_I32, XM_SHAPE(70), 1001);
    check_rows(XM_F32, XM_I32, XM_SHAPE(0), 3);
}

/* ---- settings ---- */

typedef struct {
    XTensor *value, *gradient[2];
} Loss;

/* With the gradients of its sum. Without a weight, x is the logits. */
static Loss loss_with(XTensor *x, XTensor *weight, const XTensor *labels, XLoss settings) {
    XTape *tape = xm_tape_begin((XTensor *[]){x, weight}, weight ? 2 : 1);
    Loss loss = {weight ? xm_linear_cross_entropy_with(x, weight, labels, settings)
                        : xm_cross_entropy_with(x, labels, settings)};
    CHECK_OK(xm_backward(tape, xm_sum(loss.value, XM_ALL_AXES), loss.gradient));
    return loss;
}

/* Gives the losses or their mean, and turns the logits into the gradient of their sum. */
static Array define_loss(Array logits, const int64_t *labels, XLoss settings) {
    int64_t rows = logits.shape.dim[0];
    int64_t classes = logits.shape.dim[1];
    int64_t kept = 0;
    for (int64_t row = 0; row < rows; row++)
        kept += !settings.skips || labels[row] != settings.skipped;
    Array losses = array_zeros(settings.mean ? XM_SCALAR : XM_SHAPE(rows));
    for (int64_t row = 0; row < rows; row++) {
        Value *x = logits.at + row * classes;
        bool is_skipped = settings.skips && labels[row] == settings.skipped;
        double weight = is_skipped ? 0 : settings.mean ? 1 / (double)kept : 1;
        double total = 0;
        for (int64_t i = 0; i < classes; i++)
            total += exp(creal(x[i]));
        for (int64_t i = 0; i < classes; i++) {
            double target =
                settings.smoothing / (double)classes + (i == labels[row] ? 1 - settings.smoothing : 0);
            losses.at[settings.mean ? 0 : row] += weight * target * (log(total) - x[i]);
            x[i] = weight * (exp(creal(x[i])) / total - target);
        }
    }
    return losses;
}

/* The three bits of `choice` ask for skipping, smoothing and the mean. Every third label is the one to skip.
 */
static XLoss draw_settings(size_t choice, int64_t *labels, int64_t rows, int64_t classes) {
    XLoss settings = {choice & 1, choice & 1 && random_below(3) ? -100 : 0, choice & 2 ? 0.3 : 0, choice & 4};
    for (int64_t row = 0; row < rows; row++)
        labels[row] = row % 3 == 1 ? settings.skipped : random_between(0, classes - 1);
    return settings;
}

TEST(settings_skip_smooth_and_average) {
    static const int64_t shapes[][2] = {{7, 5}, {40, 3}, {5, 203}, {3, 1024}, {0, 4}};
    int64_t labels[40];
    for (size_t i = 0; i < 8 * COUNT_OF(shapes); i++) {
        test_context("case %zu", i);
        XDType dtype = (XDType)(XM_F8_E5M2 + i % 5);
        XShape shape = XM_SHAPE(shapes[i / 8][0], shapes[i / 8][1]);
        XLoss settings = draw_settings(i, labels, shape.dim[0], shape.dim[1]);
        XTensor *logits =
            i % 3 ? array_to_tensor(dtype, array_random(dtype, shape)) : random_view(dtype, shape);
        Loss loss = loss_with(logits, NULL,
                              labels_from(i % 3 ? XM_I16 : XM_I64, XM_SHAPE(shape.dim[0]), labels), settings);
        Array slopes = array_of(logits);
        double tolerance = dtype == XM_F64 ? 1e-12 : 32 * epsilon_of(XM_F32);
        CHECK_EQUAL(xm_dtype(loss.value), scalar_wide(dtype));
        CHECK_CLOSE(loss.value, define_loss(slopes, labels, settings), tolerance);
        CHECK_CLOSE(loss.gradient[0], slopes, tolerance + epsilon_of(dtype) / 2);
    }
}

/* x is the identity, so the weight is the logits. The most classes go in three parts. */
TEST(the_fused_loss_has_the_same_settings) {
    enum { ROWS = 4 };
    static const int64_t class_counts[] = {5, 1000, 8192 + 301};
    int64_t labels[ROWS];
    for (size_t i = 0; i < 8 * COUNT_OF(class_counts); i++) {
        test_context("case %zu", i);
        XDType dtype = (XDType)(XM_F16 + (i + i / 4) % 4);
        XShape shape = XM_SHAPE(ROWS, class_counts[i / 8]);
        XLoss settings = draw_settings(i, labels, ROWS, shape.dim[1]);
        XTensor *weight = xm_affine(array_to_tensor(dtype, array_random(dtype, shape)), 1, 2);
        Loss loss = loss_with(xm_one_hot(I32(0, 1, 2, 3), ROWS, dtype), weight,
                              labels_from(XM_I32, XM_SHAPE(ROWS), labels), settings);
        Array slopes = array_of(weight);
        double tolerance = dtype == XM_F64 ? 1e-12 : 32 * epsilon_of(XM_F32);
        CHECK_EQUAL(xm_dtype(loss.value), scalar_wide(dtype));
        CHECK_CLOSE(loss.value, define_loss(slopes, labels, settings), tolerance);
        CHECK_CLOSE(loss.gradient[1], slopes, tolerance + epsilon_of(dtype) / 2);
    }
}

TEST(a_skipped_row_counts_for_nothing_whatever_it_holds) {
    XLoss settings = {.skips = true, .skipped = -100, .mean = true};
    XTensor *x = f32_tensor(XM_SHAPE(2, 3), (float[]){1, 2, 3, NAN, INFINITY, 0});
    Value slopes[] = {0.0900, 0.2447, -0.3348, 0, 0, 0};
    for (int fuses = 0; fuses < 2; fuses++) {
        test_context("%s", fuses ? "fused" : "alone");
        XTensor *weight = fuses ? xm_one_hot(I32(0, 1, 2), 3, XM_F32) : NULL;
        Loss loss = loss_with(x, weight, I32(2, -100), settings);
        CHECK_CLOSE(loss.value, ((Array){XM_SCALAR, 1, (Value[]){0.4076}}), 1e-4);
        CHECK_CLOSE(loss.gradient[0], ((Array){XM_SHAPE(2, 3), 6, slopes}), 1e-4);
        if (fuses)
            CHECK_CLOSE(xm_select(loss.gradient[1], 0, 0), ((Array){XM_SHAPE(3), 3, slopes}), 1e-4);

        Loss of_padding = loss_with(x, weight, I32(-100, -100), settings);
        CHECK_CLOSE(of_padding.value, array_zeros(XM_SCALAR), 0);
        for (int i = 0; i <= fuses; i++)
            CHECK_CLOSE(of_padding.gradient[i], array_zeros(xm_shape(of_padding.gradient[i])), 0);
    }
}

TEST(only_the_very_label_is_skipped) {
    XTensor *logits = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 256));
    Array expected = {XM_SHAPE(2), 2, (Value[]){log(256), log(256)}};
    CHECK_CLOSE(xm_cross_entropy_with(logits, VECTOR(XM_U8, uint8_t, 156, 0), (XLoss){true, -100}), expected,
                1e-6);
    expected.shape = XM_SCALAR;
    CHECK_CLOSE(xm_cross_entropy_with(logits, VECTOR(XM_I64, int64_t, INT64_MAX, 0),
                                      (XLoss){true, INT64_MAX, .mean = true}),
                expected, 1e-6);
    XTensor *loss = xm_cross_entropy_with(logits, I32(-100, -1), (XLoss){true, -100});
    CHECK_FAILS(loss ? xm_sync(test_device()) : xm_last_status(), XM_ERR_ARGUMENT, "row 1 is -1");
    CHECK_NULL(xm_cross_entropy_with(logits, I32(0, 0), (XLoss){.smoothing = NAN}), XM_ERR_ARGUMENT,
               "smoothing");
    CHECK_NULL(xm_linear_cross_entropy_with(logits, xm_transpose(logits, 0, 1), I32(0, 0),
                                            (XLoss){.smoothing = 1.5}),
               XM_ERR_ARGUMENT, "xm_linear_cross_entropy_with", "smoothing is 1.5");
}

/* ---- extremes and mistakes ---- */

TEST(extreme_logits_do_not_overflow) {
    XTensor *logits = f32_tensor(XM_SHAPE(4, 2), (float[]){1e30F, 1e30F, -5000, 5000, -INFINITY, 1, NAN, 1});
    XTensor *labels = labels_from(XM_I32, XM_SHAPE(4), (int64_t[]){0, 0, 1, 1});
    CHECK_CLOSE(xm_cross_entropy(logits, labels), ((Array){XM_SHAPE(4), 4, (Value[]){log(2), 10000, 0, NAN}}),
                1e-6);
    CHECK_CLOSE(logit_gradient(f32_tensor(XM_SCALAR, (float[]){1}), logits, labels),
                ((Array){XM_SHAPE(4, 2), 8, (Value[]){-0.5, 0.5, -1, 1, 0, 0, NAN, NAN}}), 1e-6);
}

TEST_WITH(a_label_out_of_range_is_an_error_on_the_host, ON_CPU) {
    XTensor *logits = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    CHECK_NULL(xm_cross_entropy(logits, labels_from(XM_I64, XM_SHAPE(2), (int64_t[]){0, 3})), XM_ERR_ARGUMENT,
               "row 1 is 3", "3 classes");
    CHECK_NULL(xm_cross_entropy(logits, labels_from(XM_I8, XM_SHAPE(2), (int64_t[]){-100, 0})),
               XM_ERR_ARGUMENT, "row 0 is -100");
}

TEST_WITH(a_label_out_of_range_makes_its_row_nan_on_a_gpu_and_fails_the_next_wait, ON_DEVICES) {
    XTensor *logits = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3, 2));
    XTensor *labels = labels_from(XM_I64, XM_SHAPE(3), (int64_t[]){1, 1, INT64_MAX});
    XTensor *losses = xm_cross_entropy(logits, labels);
    CHECK_FAILS(xm_sync(test_device()), XM_ERR_ARGUMENT, "earlier xm_cross_entropy on gpu",
                "row 2 is 9223372036854775807", "2 classes");
    CHECK_CLOSE(losses, ((Array){XM_SHAPE(3), 3, (Value[]){log(2), log(2), NAN}}), 1e-6);

    labels = labels_from(XM_I8, XM_SHAPE(3), (int64_t[]){-1, 1, -1});
    XTensor *slopes = logit_gradient(f32_tensor(XM_SCALAR, (float[]){1}), logits, labels);
    CHECK_FAILS(xm_sync(test_device()), XM_ERR_ARGUMENT, "xm_cross_entropy", "is -1");
    CHECK_CLOSE(slopes, ((Array){XM_SHAPE(3, 2), 6, (Value[]){NAN, NAN, 0.5, -0.5, NAN, NAN}}), 1e-6);
}

TEST(logits_and_labels_must_fit) {
    XTensor *logits = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    XTensor *labels = xm_zeros(test_pool(), XM_I32, XM_SHAPE(2));
    CHECK_NULL(xm_cross_entropy(xm_transpose(logits, 0, 1), labels), XM_ERR_SHAPE, "f32[3, 2]", "i32[2]");
    CHECK_NULL(xm_cross_entropy(xm_slice(logits, 1, 0, 0, 1), labels), XM_ERR_SHAPE, "no class");
    CHECK_NULL(xm_cross_entropy(logits, xm_zeros(test_pool(), XM_F32, XM_SHAPE(2))), XM_ERR_UNSUPPORTED,
               "integer labels");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_cross_entropy(logits, xm_zeros(host_pool(), XM_I32, XM_SHAPE(2))), XM_ERR_ARGUMENT,
                   "on gpu", "on cpu");
}
