/* Long sums of 16-bit floats lose no terms. Here the terms are whole numbers, and so many that a sum of 16
 * bits would stall: in bf16 ones add up to 256, and in f16 to 2,048. */
#include "test/core/reference.h"

SUITE("grad/sums", ON_ALL);

enum { SIDE = 8, USES = 40, MANY = 4096 };

static const XDType NARROW[] = {XM_BF16, XM_F16};

static XTensor *full(XDType dtype, XShape shape, double value) {
    return xm_full(test_pool(), dtype, shape, value);
}

static XTensor *square_of(const XTensor *model, double value) {
    return full(xm_dtype(model), XM_SHAPE(SIDE, SIDE), value);
}

static XTensor *total(const XTensor *x) {
    return xm_sum(xm_cast(x, XM_F32), XM_ALL_AXES);
}

/* ---- uses of one weight: each gives all its elements a gradient of 1 ---- */

typedef XTensor *Use(XTensor *weight);

static XTensor *as_it_is(XTensor *weight) {
    return weight;
}

static XTensor *transposed(XTensor *weight) {
    return xm_transpose(weight, 0, 1);
}

static XTensor *in_halves(XTensor *weight) {
    return xm_add(xm_slice(weight, 1, 0, SIDE, 2), xm_slice(weight, 1, 1, SIDE, 2));
}

static XTensor *broadcast(XTensor *weight) {
    return xm_multiply(weight, full(xm_dtype(weight), XM_SHAPE(4, 1, 1), 0.25));
}

static XTensor *gathered(XTensor *weight) {
    return xm_gather(weight, 0, xm_range(test_pool(), XM_I32, 0, SIDE, 1));
}

static XTensor *multiplied(XTensor *weight) {
    return xm_matmul(square_of(weight, 1.0 / SIDE), weight);
}

static XTensor *in_a_layer(XTensor *weight) {
    return xm_linear(square_of(weight, 1.0 / SIDE), transposed(weight),
                     full(xm_dtype(weight), XM_SHAPE(SIDE), 0));
}

static XTensor *attended(XTensor *weight) {
    XTensor *zeros = full(xm_dtype(weight), XM_SHAPE(SIDE, 1, SIDE), 0);
    return xm_attention(zeros, zeros, xm_unsqueeze(weight, 1), XM_ALL_KEYS);
}

/* The last use comes first in the backward pass, and gives so much that a 1 is lost beside it. */
TEST(the_uses_of_a_value_add_up) {
    Use *const uses[] = {as_it_is, transposed, in_halves,  broadcast,
                         gathered, multiplied, in_a_layer, attended};
    for (size_t i = 0; i < 4 * COUNT_OF(uses); i++) {
        test_context("case %zu", i);
        XDType dtype = NARROW[i % 2];
        double large = dtype == XM_BF16 ? 512 : 4096;
        XTensor *source = full(dtype, XM_SHAPE(SIDE, SIDE), 1);
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(&source, 1);
        XTensor *weight = i / 2 % 2 ? xm_relu(source) : source;
        XTensor *loss = full(XM_F32, XM_SCALAR, 0);
        for (int use = 0; use < USES; use++)
            loss = xm_add(loss, total(uses[i / 4](weight)));
        CHECK_OK(xm_backward(tape, xm_add_scaled(loss, total(weight), large), &gradient));
        CHECK_SAME(gradient, square_of(source, large + USES));
    }
}

/* In sizes of the source, which has a pool to itself and its gradient. */
static size_t peak_for(int uses, bool in_slices) {
    enum { LENGTH = 1 << 16 };
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *source = xm_full(pool, XM_BF16, XM_SHAPE(LENGTH), 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&source, 1);
    XTensor *loss = full(XM_BF16, XM_SCALAR, 0);
    for (int use = 0; use < uses; use++) {
        XTensor *part = xm_slice(source, 0, in_slices ? use : 0, in_slices ? use + 1 : 1, 1);
        CHECK_MADE(xm_negate(part)); /* which the loss does not depend on */
        loss = xm_add(loss, part);
    }
    CHECK_OK(xm_backward(tape, loss, &gradient));
    return xm_pool_stat(pool, XM_PEAK_LIVE_BYTES) / (LENGTH * xm_dtype_size(XM_BF16));
}

TEST(only_a_third_use_of_an_element_takes_a_wide_total) {
    CHECK_EQUAL(peak_for(1, false), 2);
    CHECK_EQUAL(peak_for(2, false), 2);
    CHECK_EQUAL(peak_for(5, true), 2);
    CHECK_EQUAL(peak_for(3, false), 4);
}

/* ---- sums within one operation ---- */

TEST(repeated_indices_biases_and_batches_add_up) {
    for (size_t i = 0; i < COUNT_OF(NARROW); i++) {
        XDType dtype = NARROW[i];
        XTensor *sources[] = {full(dtype, XM_SHAPE(1, 2), 0), full(dtype, XM_SHAPE(2), 0),
                              full(dtype, XM_SHAPE(2, 2), 0), full(dtype, XM_SHAPE(2, 2), 0),
                              full(dtype, XM_SHAPE(2, 2), 0), full(dtype, XM_SHAPE(2, 2), 0)};
        XTensor *gradients[COUNT_OF(sources)] = {NULL};
        XTensor *x = full(dtype, XM_SHAPE(MANY, 2), 1);
        XTape *tape = xm_tape_begin(sources, COUNT_OF(sources));
        XTensor *sum = xm_gather(sources[0], 0, full(XM_I32, XM_SHAPE(MANY), 0));
        sum = xm_add(sum, xm_linear(x, sources[2], sources[1]));
        sum = xm_add(sum, xm_squeeze(xm_matmul(xm_unsqueeze(x, 1), sources[3]), 1));
        sum = xm_add(sum, xm_einsum("bi,ij->bj", x, sources[4]));
        sum = xm_add(sum, xm_matmul(xm_to_sparse(x), sources[5]));
        CHECK_OK(xm_backward(tape, total(sum), gradients));
        for (size_t k = 0; k < COUNT_OF(sources); k++) {
            test_context("%s, source %zu", xm_dtype_name(dtype), k);
            CHECK_SAME(gradients[k], full(dtype, xm_shape(sources[k]), MANY));
        }
        CHECK_SAME(xm_clip_norm(&x, 1, INFINITY), full(XM_F32, XM_SCALAR, sqrt(2 * MANY)));
    }
}

TEST(the_sum_over_a_label_of_one_operand_is_not_rounded_on_the_way) {
    XTensor *signs = xm_cast(FLOATS(1, -1), XM_BF16);
    XTensor *close = xm_cast(f32_tensor(XM_SHAPE(2, 2), (float[]){512, 1, 512, 0}), XM_BF16);
    CHECK_SAME(xm_einsum("ij,i->", close, signs), full(XM_BF16, XM_SCALAR, 1));
    XTensor *large = full(XM_F16, XM_SHAPE(4, 3), 32768);
    CHECK_SAME(xm_einsum("k,ij->jk", full(XM_F16, XM_SHAPE(2), 0x1p-10), large),
               full(XM_F16, XM_SHAPE(3, 2), 128));
}

/* Both classes are as likely, so a row gives them x / 2 and -x / 2. The first row gives a large number, and
 * one row of each later part gives 1, which is lost beside that. */
TEST(the_weight_gradient_of_the_fused_loss_adds_up_over_the_parts_of_the_rows) {
    enum { PART = 1 << 16, LATER_PARTS = 4, ROWS = LATER_PARTS * PART + 1 };
    for (int i = 0; i < 4; i++) {
        test_context("case %d", i);
        XDType dtype = NARROW[i % 2];
        double large = dtype == XM_BF16 ? 512 : 4096;
        XTensor *x = full(dtype, XM_SHAPE(ROWS, 2), 0);
        CHECK_OK(xm_fill(xm_slice(x, 0, 0, ROWS, PART), 2));
        CHECK_OK(xm_fill(xm_select(x, 0, 0), 2 * large));
        XTensor *source = full(dtype, XM_SHAPE(2, 2), 0);
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(&source, 1);
        XTensor *weight = i / 2 ? transposed(source) : source;
        XTensor *loss = total(xm_linear_cross_entropy(x, weight, full(XM_U8, XM_SHAPE(ROWS), 1)));
        double earlier = i == 1 || i == 2 ? 8 : 0;
        if (earlier > 0)
            loss = xm_add_scaled(loss, total(weight), earlier);
        CHECK_OK(xm_backward(tape, loss, &gradient));
        XTensor *expected = full(dtype, XM_SHAPE(2, 2), earlier + large + LATER_PARTS);
        CHECK_OK(xm_fill(xm_select(expected, i / 2 ? 0 : 1, 1), earlier - large - LATER_PARTS));
        CHECK_SAME(gradient, expected);
    }
}
