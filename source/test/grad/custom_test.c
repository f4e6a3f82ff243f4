/* The user's own operations, a backward pass from a given gradient, and one that hands each gradient over. */
#include "test/grad/differences.h"
#include "test/support/sample.h"

SUITE("grad/custom", ON_ALL);

#define LIST(...) ((XTensor *[]){__VA_ARGS__})

static XStatus backward_of_sum(XTape *tape, const XTensor *result, XTensor **gradients) {
    return xm_backward(tape, xm_sum(result, XM_ALL_AXES), gradients);
}

/* ---- factor a b, by writes in place, which have no gradients of their own ---- */

static XTensor *product_forward(XTensor *const *x, const void *factor, XTensor **saved) {
    saved[0] = x[0];
    saved[XM_MAX_SAVED - 1] = x[1];
    XTensor *result = xm_scale(x[0], *(const double *)factor);
    return xm_multiply_into(result, result, x[1]) == XM_OK ? result : NULL;
}

static XStatus product_backward(XTensor *gradient, XTensor *const *saved, const void *factor,
                                XTensor **gradients) {
    XStatus status = xm_scale_into(gradient, gradient, *(const double *)factor);
    if (gradients[0] != XM_NONE)
        gradients[0] = xm_multiply(gradient, saved[XM_MAX_SAVED - 1]);
    if (gradients[1] != XM_NONE && status == XM_OK)
        status = xm_multiply_into(gradients[1] = saved[0], saved[0], gradient);
    return status;
}

static XTensor *product(XTensor *a, XTensor *b, double factor) {
    return xm_apply((XOperation){"product", product_forward, product_backward}, LIST(a, b), 2, &factor,
                    sizeof factor);
}

/* The rule writes to a gradient that the sum shares, and to a source. */
static XTensor *products(XTensor *const *x) {
    return xm_add(product(x[0], x[1], 3), xm_add(x[0], product(x[1], x[1], -0.5)));
}

static XTensor *products_again(XTensor *const *x, const void *unused) {
    (void)unused;
    return products(x);
}

static XTensor *recomputed_products(XTensor *const *x) {
    return xm_recompute(products_again, x, 2, NULL, 0);
}

TEST(an_operation_has_the_gradient_of_its_rule_and_the_rule_can_spoil_nothing) {
    XTensor *x[] = {spread_view(XM_SHAPE(3, 4), -2, 2), spread_view(XM_SHAPE(3, 4), -2, 2)};
    check_gradients(products, x, 2);
    check_gradients(recomputed_products, x, 2);
}

TEST(it_works_without_a_tape_and_spares_the_gradients_that_nobody_needs) {
    XTensor *a = FLOATS(1, 2);
    XTensor *gradient = NULL;
    CHECK_SAME(product(a, a, 2), FLOATS(2, 8));
    XTape *tape = xm_tape_begin(&a, 1);
    CHECK_OK(backward_of_sum(tape, product(FLOATS(5, 7), a, 2), &gradient));
    CHECK_SAME(gradient, FLOATS(10, 14));
}

TEST(what_it_has_saved_must_not_be_overwritten) {
    XTensor *a = FLOATS(1, 2);
    XTensor *b = FLOATS(3, 4);
    XTape *tape = xm_tape_begin(&a, 1);
    XTensor *result = product(a, b, 1);
    CHECK_OK(xm_fill(b, 0));
    CHECK_FAILS(backward_of_sum(tape, result, LIST(NULL)), XM_ERR_IN_USE, "gradient of product",
                "overwritten");
}

/* ---- the identity, with a gradient that goes wrong as the settings say ---- */

typedef enum { NEGATED, LEFT_OUT, FAILED_CALL, OWN_STATUS, MISSHAPEN, OTHER_DTYPE, RELEASED } Outcome;

static XTensor *pass_on(XTensor *const *x, const void *unused, XTensor **saved) {
    (void)unused;
    saved[0] = NULL;
    return *x;
}

static XStatus go_wrong(XTensor *gradient, XTensor *const *unused, const void *settings,
                        XTensor **gradients) {
    (void)unused;
    Outcome outcome = *(const Outcome *)settings;
    *gradients = outcome == LEFT_OUT      ? NULL
                 : outcome == FAILED_CALL ? xm_reshape(gradient, XM_SHAPE(7))
                 : outcome == MISSHAPEN   ? xm_sum(gradient, XM_ALL_AXES)
                 : outcome == OTHER_DTYPE ? xm_cast(gradient, XM_F64)
                                          : xm_negate(gradient);
    if (outcome == RELEASED)
        xm_release(*gradients);
    return outcome == OWN_STATUS ? XM_ERR_NUMERIC : XM_OK;
}

static XStatus differentiate_reversal(Outcome outcome, XTensor **gradient) {
    XTensor *x = FLOATS(1, 2);
    XTape *tape = xm_tape_begin(&x, 1);
    char name[] = "reversal";
    XTensor *same = xm_apply((XOperation){name, pass_on, go_wrong}, &x, 1, &outcome, sizeof outcome);
    name[0] = 0;
    return backward_of_sum(tape, xm_add(xm_scale(same, 3), x), gradient);
}

TEST(a_result_that_is_an_input_is_a_value_of_its_own) {
    XTensor *gradient = NULL;
    CHECK_OK(differentiate_reversal(NEGATED, &gradient));
    CHECK_SAME(gradient, FLOATS(-2, -2));
}

TEST(a_rule_that_fails_or_gives_a_wrong_tensor_is_named) {
    XTensor *gradient = NULL;
    CHECK_FAILS(differentiate_reversal(FAILED_CALL, &gradient), XM_ERR_SHAPE, "of reversal", "xm_reshape");
    CHECK_FAILS(differentiate_reversal(LEFT_OUT, &gradient), XM_ERR_ARGUMENT, "of reversal", "given none");
    CHECK_FAILS(differentiate_reversal(OWN_STATUS, &gradient), XM_ERR_NUMERIC, "of reversal");
    CHECK_FAILS(differentiate_reversal(MISSHAPEN, &gradient), XM_ERR_SHAPE, "input 0 is f32[2]", "f32[]");
    CHECK_FAILS(differentiate_reversal(OTHER_DTYPE, &gradient), XM_ERR_ARGUMENT, "f64[2]");
    CHECK_FAILS(differentiate_reversal(RELEASED, &gradient), XM_ERR_ARGUMENT, "released");
    CHECK(!gradient);
    CHECK_NULL(product(FLOATS(1, 2), FLOATS(1, 2, 3), 1), XM_ERR_SHAPE, "xm_apply", "in product",
               "xm_multiply_into");
    CHECK_NULL(xm_apply((XOperation){"half", pass_on}, NULL, 0, NULL, 0), XM_ERR_ARGUMENT, "NULL");
}

/* ---- xm_backward_from ---- */

TEST(a_pass_may_begin_with_any_view_of_a_gradient_which_stays_as_it_is) {
    for (int i = 0; i < 8; i++) {
        XShape shape = random_shape(i % 4, 4);
        XTensor *x = random_view(XM_F64, shape);
        XTensor *given = i < 4 ? random_view(XM_F64, shape) : xm_exp(x);
        Array before = array_of(given);
        XTensor *gradients[2] = {NULL};
        XTape *tape = xm_tape_begin(&x, 1);
        CHECK_OK(xm_backward_from(tape, xm_add(xm_tanh(x), x), given, &gradients[0]));
        tape = xm_tape_begin(&x, 1);
        CHECK_OK(backward_of_sum(tape, xm_multiply(xm_add(xm_tanh(x), x), given), &gradients[1]));
        CHECK_CLOSE(gradients[0], array_of(gradients[1]), 1e-14);
        CHECK_CLOSE(given, before, 0);
    }
}

TEST(the_result_may_be_a_source_repeat_elements_or_be_empty) {
    XTensor *x = FLOATS(1, 2);
    XTensor *given = FLOATS(3, 4);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward_from(xm_tape_begin(&x, 1), x, given, &gradient));
    CHECK_OK(xm_backward_from(xm_tape_begin(&x, 1), x, gradient, &gradient));
    XShape thrice = XM_SHAPE(3, 2);
    CHECK_OK(
        xm_backward_from(xm_tape_begin(&x, 1), xm_expand(x, thrice), xm_expand(given, thrice), &gradient));
    XTensor *none = xm_slice(x, 0, 0, 0, 1);
    CHECK_OK(xm_backward_from(xm_tape_begin(&x, 1), none, none, &gradient));
    CHECK_SAME(gradient, FLOATS(15, 20));
    CHECK_SAME(given, FLOATS(3, 4));
}

TEST(the_given_gradient_must_be_like_the_result) {
    XTensor *x = FLOATS(1, 2);
    XTensor *whole = I32(1, 2);
    CHECK_FAILS(xm_backward_from(xm_tape_begin(&x, 1), x, FLOATS(1), LIST(NULL)), XM_ERR_SHAPE,
                "xm_backward_from", "f32[1]");
    CHECK_FAILS(xm_backward_from(xm_tape_begin(&x, 1), x, whole, LIST(NULL)), XM_ERR_ARGUMENT, "i32[2]");
    CHECK_FAILS(xm_backward_from(xm_tape_begin(&x, 1), whole, whole, LIST(NULL)), XM_ERR_UNSUPPORTED,
                "i32[2]");
}

/* ---- xm_backward_each ---- */

typedef struct {
    XTensor *const *sources;
    size_t order[8], count, refused;
} Steps;

static XStatus descend(size_t source, XTensor *gradient, void *context) {
    Steps *steps = context;
    steps->order[steps->count++] = source;
    XTensor *weight = steps->sources[source];
    return xm_sgd(&weight, &gradient, NULL, 1, (XSgd){.rate = steps->count == steps->refused ? -1 : 1});
}

TEST(each_source_is_stepped_after_its_first_use_and_one_without_any_at_the_end) {
    XTensor *pair = FLOATS(5, 7);
    XTensor *sources[] = {FLOATS(9), FLOATS(2), xm_slice(pair, 0, 0, 1, 1), FLOATS(3),
                          xm_slice(pair, 0, 1, 2, 1)};
    Steps steps = {sources};
    XTape *tape = xm_tape_begin(sources, 5);
    XTensor *loss = xm_multiply(xm_multiply(xm_square(sources[1]), sources[2]), sources[3]);
    CHECK_OK(xm_backward_each(tape, xm_multiply(xm_add(loss, sources[4]), sources[1]), descend, &steps));
    CHECK_EQUAL(steps.count, 5);
    CHECK_BYTES(steps.order, ((size_t[]){3, 4, 2, 1, 0}), sizeof(size_t[5]));
    CHECK_SAME(xm_concatenate(sources, 5, 0), FLOATS(9, 2 - 187, 5 - 24, 3 - 40, 7 - 2));
}

TEST(the_gradients_are_never_held_together) {
    enum { COUNT = 8, BYTES = 1 << 16 };
    XTensor *sources[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        sources[i] = xm_full(test_pool(), XM_F32, XM_SHAPE(BYTES / sizeof(float)), 1);
    XTape *tape = xm_tape_begin(sources, COUNT);
    XTensor *loss = FLOATS(0);
    for (size_t i = 0; i < COUNT; i++)
        loss = xm_add(loss, xm_sum(sources[i], XM_ALL_AXES));
    CHECK_OK(xm_backward_each(tape, loss, descend, &(Steps){sources}));
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES) / BYTES, COUNT + 1);
}

TEST(a_failure_in_taking_a_gradient_stops_the_pass) {
    XTensor *sources[] = {FLOATS(2), FLOATS(3), FLOATS(4)};
    Steps steps = {sources, .refused = 2};
    XTape *tape = xm_tape_begin(sources, 3);
    XTensor *loss = xm_add(xm_add(xm_square(sources[0]), sources[1]), sources[2]);
    CHECK_FAILS(xm_backward_each(tape, loss, descend, &steps), XM_ERR_ARGUMENT, "source 1", "xm_sgd", "rate");
    CHECK_SAME(xm_concatenate(sources, 3, 0), FLOATS(2, 3, 3));
    CHECK_FAILS(xm_backward_each(xm_tape_begin(sources, 3), loss, NULL, NULL), XM_ERR_ARGUMENT, "NULL");
}
