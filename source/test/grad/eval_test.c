/* Fused formulas on the tape. numpy/test_eval.py compares each function's gradient with its separate call's.
 */
#include <string.h>

#include "test/grad/differences.h"

SUITE("grad/eval", ON_ALL);

#define LIST(...) ((XTensor *[]){__VA_ARGS__})

static XTensor *total(const XTensor *x) {
    return xm_sum(x, XM_ALL_AXES);
}

static XTensor *mixed(XTensor *const *x) {
    return xm_eval("a > b ? (a - b) * tanh(c) : a / (3 + sin(b * c)) + a % (b * b + 1)", x, 3);
}

static XTensor *halves(XTensor *const *x) {
    XTensor *left = xm_slice(x[0], 1, 0, 3, 1);
    return xm_eval("silu(a) * b + c * d", LIST(left, xm_slice(x[0], 1, 3, 6, 1), left, x[1]), 4);
}

static XTensor *chained(XTensor *const *x) {
    XTensor *inner = xm_eval("exp(a + b)", LIST(xm_sin(x[0]), xm_cos(x[1])), 2);
    return xm_eval("a + square(b)", LIST(inner, xm_eval("a * a", &inner, 1)), 2);
}

static XTensor *call_chained(XTensor *const *x, const void *unused) {
    (void)unused;
    return chained(x);
}

static XTensor *recomputed(XTensor *const *x) {
    return xm_recompute(call_chained, x, 2, NULL, 0);
}

static XTensor *source(XShape shape) {
    return spread_view(shape, -2, 2);
}

TEST(gradients_agree_with_differences) {
    check_gradients(mixed, LIST(source(XM_SHAPE(2, 3, 4)), source(XM_SHAPE(3, 1)), source(XM_SHAPE(4))), 3);
    check_gradients(halves, LIST(source(XM_SHAPE(2, 6)), source(XM_SHAPE(3))), 2);
    check_gradients(chained, LIST(source(XM_SHAPE(3, 4)), source(XM_SHAPE(3, 4))), 2);
    check_gradients(recomputed, LIST(source(XM_SHAPE(3, 4)), source(XM_SHAPE(4))), 2);
}

/* A quotient's gradient takes the most steps for its characters. */
TEST(the_longest_formula_has_a_gradient) {
    char formula[XM_MAX_FORMULA_LENGTH] = "a";
    for (size_t length = 1; length + 2 < sizeof formula; length += 2)
        stpcpy(formula + length, "/b");
    XTensor *x[] = {FLOATS(3, 5), FLOATS(1, -1)};
    XTensor *gradients[2] = {NULL};
    XTape *tape = xm_tape_begin(x, 2);
    CHECK_OK(xm_backward(tape, total(xm_eval(formula, x, 2)), gradients));
    CHECK_SAME(gradients[0], FLOATS(1, -1));
    CHECK_SAME(gradients[1], FLOATS(-511 * 3, -511 * 5));
}

TEST(gradients_pass_through_sparse_operands_and_results) {
    XTensor *x[] = {xm_to_sparse(FLOATS(0, 3)), FLOATS(5, 7)};
    XTensor *gradients[2] = {NULL};
    XTape *tape = xm_tape_begin(x, 2);
    XTensor *y = xm_eval("a * b + a * a", x, 2);
    CHECK(xm_is_sparse(y));
    CHECK_OK(xm_backward(tape, total(y), gradients));
    CHECK_SAME(gradients[0], FLOATS(5, 13));
    CHECK_SAME(gradients[1], FLOATS(0, 3));
}

TEST(the_gradient_of_a_dense_operand_follows_the_entries) {
    enum { SIDE = 1 << 18 };
    XTensor *a =
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(SIDE, SIDE), 2, (int64_t[]){1, SIDE + 1}, (float[]){3, 5});
    XTensor *b = xm_zeros(test_pool(), XM_F32, XM_SHAPE(SIDE));
    CHECK_OK(xm_fill(xm_slice(b, 0, 1, 2, 1), 2));
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&b, 1);
    CHECK_OK(xm_backward(tape, total(xm_eval("a / b + a % b", LIST(a, b), 2)), &gradient));
    CHECK_SAME(xm_slice(gradient, 0, 0, 3, 1), FLOATS(0, -5, 0));
}

TEST(so_do_the_gradients_of_narrow_operands) {
    const XShape shape = XM_SHAPE(1 << 20, 1 << 20);
    XTensor *x[] = {xm_cast(FLOATS(3, -5), XM_BF16), xm_cast(FLOATS(2), XM_BF16)};
    XTensor *keys = xm_from_host(test_pool(), XM_I64, XM_SHAPE(2), (int64_t[]){1, 7});
    XTensor *gradients[2] = {NULL};
    XTape *tape = xm_tape_begin(x, 2);
    XTensor *operands[] = {xm_from_coo(keys, x[0], shape), xm_expand(x[1], shape), x[1]};
    XTensor *loss =
        xm_add(total(xm_eval("a * b", operands, 3)), total(xm_eval("a > 0 ? c : 0", operands, 3)));
    CHECK_OK(xm_backward(tape, loss, gradients));
    CHECK_SAME(gradients[0], xm_cast(FLOATS(2, 2), XM_BF16));
    CHECK_SAME(gradients[1], xm_cast(FLOATS(-1), XM_BF16));
}

TEST(all_letters_get_their_gradients) {
    enum { LETTERS = 26 };
    XTensor *x[LETTERS];
    XTensor *gradients[LETTERS] = {NULL};
    for (int i = 0; i < LETTERS; i++)
        x[i] = FLOATS((float)i, -(float)i);
    XTape *tape = xm_tape_begin(x, LETTERS);
    XTensor *y =
        xm_eval("a*b + c*d + e*f + g*h + i*j + k*l + m*n + o*p + q*r + s*t + u*v + w*x + y*z", x, LETTERS);
    CHECK_OK(xm_backward(tape, total(y), gradients));
    for (int i = 0; i < LETTERS; i++)
        CHECK_SAME(gradients[i], x[i ^ 1]);
}

TEST(gradients_pass_through_casts_of_floats_and_nothing_flat) {
    XTensor *x[] = {xm_cast(FLOATS(1.5F, -2), XM_BF16), xm_cast(FLOATS(3, 4), XM_F64), FLOATS(1, -1)};
    XTensor *gradients[3] = {NULL};
    XTape *tape = xm_tape_begin(x, 3);
    XTensor *y = xm_eval("f32(a) * f32(b) * (c > 0 ? 2 : 1) + f32(i32(b)) + floor(c)", x, 3);
    CHECK_OK(xm_backward(tape, total(y), gradients));
    CHECK_SAME(gradients[0], xm_cast(FLOATS(6, 4), XM_BF16));
    CHECK_SAME(gradients[1], xm_cast(FLOATS(3, -2), XM_F64));
    CHECK_SAME(gradients[2], FLOATS(0, 0));
}

TEST(the_tape_keeps_only_the_operands_that_the_gradients_read) {
    const XShape shape = XM_SHAPE(4096);
    const size_t bytes = 4096 * sizeof(float);
    XTensor *x = xm_full(test_pool(), XM_F32, shape, 0);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *operands[] = {xm_affine(x, 1, 2), xm_scale(x, 3), xm_scale(x, 5)};
    XTensor *y = xm_eval("a * tanh(exp(b) - 1) + c", operands, 3);
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        xm_release(operands[i]);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BYTES), 4 * bytes); /* x, a, b and y */
    CHECK_OK(xm_backward(tape, total(y), &gradient));
    CHECK_SAME(gradient, xm_full(test_pool(), XM_F32, shape, 11));
}

TEST(what_has_no_gradient_is_refused) {
    XTensor *x = FLOATS(1, 2);
    XTensor *other = FLOATS(3, 4);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_eval_into(other, "a + d", LIST(other, other, other, x), 4));
    CHECK_FAILS(xm_backward(tape, total(other), &gradient), XM_ERR_UNSUPPORTED, "xm_eval_into", "in place");

    tape = xm_tape_begin(&x, 1);
    XTensor *y = xm_eval("abs(c64(a))", &x, 1);
    CHECK_FAILS(xm_backward(tape, total(y), &gradient), XM_ERR_UNSUPPORTED, "xm_eval");

    tape = xm_tape_begin(&x, 1);
    y = xm_eval("a * b", LIST(x, other), 2);
    CHECK_OK(xm_fill(other, 0));
    CHECK_FAILS(xm_backward(tape, total(y), &gradient), XM_ERR_IN_USE, "xm_eval", "overwritten");
}
