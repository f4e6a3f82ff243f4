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
    CHECK_NULL(xm_cross_entropy(xm_to_sparse(logits), labels), XM_ERR_UNSUPPORTED, "sparse");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_cross_entropy(logits, xm_zeros(host_pool(), XM_I32, XM_SHAPE(2))), XM_ERR_ARGUMENT,
                   "on gpu", "on cpu");
}
