/* Recomputing in the backward pass: the same bits in less memory, and a failure where they could differ. */
#include <string.h>

#include "test/grad/differences.h"
#include "test/spill/support.h"

SUITE("grad/recompute", ON_ALL);

enum { ROWS = 64, HEADS = 2, WIDTH = 32, LAYERS = 3, WEIGHTS = 3 * LAYERS };

static XTensor *normal(XMem *pool, XDType dtype, XShape shape, uint64_t seed) {
    XTensor *tensor = xm_empty(pool, dtype, shape);
    CHECK_OK(xm_fill_normal(tensor, 0, 0.3, seed));
    return tensor;
}

/* ---- a network, whose blocks use their input three times ---- */

typedef struct {
    XTensor *const *weights; /* a matrix, a gain and a bias */
    uint64_t seed;
    bool recomputes_norm;
} Block;

static XTensor *norm(XTensor *const *x, const void *settings) {
    const Block *it = settings;
    return xm_layer_norm(*x, it->weights[1], it->weights[2], 1e-5);
}

static XTensor *block(XTensor *const *x, const void *settings) {
    const Block *it = settings;
    XTensor *normed = it->recomputes_norm ? xm_recompute(norm, x, 1, it, sizeof *it) : norm(x, it);
    XTensor *heads =
        xm_reshape(xm_linear(normed, it->weights[0], XM_NONE), XM_SHAPE(ROWS, HEADS, WIDTH / HEADS));
    XTensor *mixed = xm_reshape(xm_attention(heads, heads, heads, XM_CAUSAL), xm_shape(*x));
    return xm_add(*x, xm_multiply(xm_dropout(xm_gelu_tanh(mixed), 0.2, it->seed), *x));
}

enum { NORMS = 1 << LAYERS, EACH = 2 * NORMS, CHOICES = 2 * EACH };

typedef struct {
    XTensor **weights, **gradients;
} Lists;

static XStatus keep_and_spoil(size_t source, XTensor *gradient, void *context) {
    const Lists *lists = context;
    CHECK(!lists->gradients[source]);
    lists->gradients[source] = xm_keep(gradient);
    return xm_fill(lists->weights[source], NAN);
}

/* `choice` has a bit for each block that is recomputed, one for the norms, and one for xm_backward_each.
 * Returns what the tape kept. */
static size_t differentiate(XMem *pool, XDType dtype, unsigned choice, XTensor **gradients) {
    XTensor *weights[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++)
        weights[i] = normal(pool, dtype, i % 3 == 0 ? XM_SHAPE(WIDTH, WIDTH) : XM_SHAPE(WIDTH), i);
    size_t before = live_bytes(pool);
    XTensor *x = normal(pool, dtype, XM_SHAPE(ROWS, WIDTH), WEIGHTS);
    XTape *tape = xm_tape_begin(weights, WEIGHTS);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        XScope scope = xm_scope_begin();
        Block it = {weights + 3 * layer, layer, choice & NORMS};
        XTensor *next =
            xm_keep(choice >> layer & 1 ? xm_recompute(block, &x, 1, &it, sizeof it) : block(&x, &it));
        xm_scope_end(scope);
        xm_release(x);
        x = next;
    }
    XTensor *loss = xm_variance(x, XM_ALL_AXES, 0);
    xm_release(x);
    size_t kept = live_bytes(pool) - before;
    CHECK_OK(choice & EACH ? xm_backward_each(tape, loss, keep_and_spoil, &(Lists){weights, gradients})
                           : xm_backward(tape, loss, gradients));
    return kept;
}

TEST(no_choice_of_what_to_recompute_and_no_limit_changes_a_bit) {
    const XDType dtypes[] = {XM_F32, XM_BF16};
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 384 * KIB, .spill_to = pinned_pool()));
    for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
        XTensor *expected[WEIGHTS] = {NULL};
        differentiate(test_pool(), dtypes[d], 0, expected);
        for (unsigned choice = 1; choice < CHOICES; choice++) {
            test_context("%s, choice %u", xm_dtype_name(dtypes[d]), choice);
            XTensor *gradients[WEIGHTS] = {NULL};
            differentiate(choice % 3 ? test_pool() : tight, dtypes[d], choice, gradients);
            for (size_t i = 0; i < WEIGHTS; i++)
                CHECK_SAME(gradients[i], expected[i]);
        }
    }
}

static size_t activations_kept(unsigned choice) {
    XTensor *gradients[WEIGHTS] = {NULL};
    return differentiate(test_pool(), XM_F32, choice, gradients) / (sizeof(float) * ROWS * WIDTH);
}

TEST(the_tape_keeps_only_the_inputs_and_not_even_a_result_that_it_needs) {
    CHECK_EQUAL(activations_kept(NORMS - 1), LAYERS);
    CHECK_EQUAL(activations_kept(NORMS), activations_kept(0) - LAYERS);
}

/* ---- the calls ---- */

typedef struct {
    int *calls;
    XTensor *addend;
    int strange_call; /* that does something else */
} Counted;

static XTensor *counted(XTensor *const *x, const void *settings) {
    const Counted *it = settings;
    XTensor *sum = it->addend ? xm_add(*x, it->addend) : *x;
    return ++*it->calls == it->strange_call ? xm_linear(sum, sum, sum) : xm_square(sum);
}

static XStatus backward_of_sum(XTape *tape, const XTensor *result, XTensor **gradients) {
    return xm_backward(tape, xm_sum(result, XM_ALL_AXES), gradients);
}

TEST(it_is_called_again_once_and_only_if_the_loss_depends_on_it) {
    int used = 0;
    int unused = 0;
    XTensor *x = FLOATS(1, 2);
    XTensor *gradient = NULL;
    CHECK_SAME(xm_recompute(counted, &x, 1, &(Counted){&unused}, 0), FLOATS(1, 4));
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_MADE(xm_recompute(counted, &x, 1, &(Counted){&unused}, sizeof(Counted)));
    XTensor *square = xm_recompute(counted, &x, 1, &(Counted){&used}, sizeof(Counted));
    CHECK_OK(backward_of_sum(tape, xm_multiply(xm_select(square, 0, 0), xm_select(square, 0, 1)), &gradient));
    CHECK_SAME(gradient, FLOATS(8, 4));
    CHECK_EQUAL(used, 2);
    CHECK_EQUAL(unused, 2);
}

static XTensor *identity(XTensor *const *x, const void *unused) {
    (void)unused;
    return *x;
}

TEST(an_input_may_be_returned_flushed_or_released) {
    int calls = 0;
    XTensor *x = FLOATS(1, 2);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *twice = xm_scale(xm_recompute(identity, &x, 1, NULL, 0), 2);
    XTensor *square = xm_recompute(counted, &twice, 1, &(Counted){&calls}, sizeof(Counted));
    CHECK_OK(flush_one(twice, host_pool()));
    xm_release(twice);
    CHECK_OK(backward_of_sum(tape, square, &gradient));
    CHECK_SAME(gradient, FLOATS(8, 16));
    CHECK_SAME(x, FLOATS(1, 2));
}

TEST(what_it_reads_must_not_be_overwritten) {
    for (int victim = 0; victim < 4; victim++) {
        test_context("case %d", victim);
        int calls = 0;
        XTensor *operands[] = {FLOATS(1, 2), FLOATS(3, 4)};
        XTensor *gradients[2] = {NULL};
        XTape *tape = xm_tape_begin(operands + 1, 1);
        XTensor *square =
            xm_recompute(counted, operands, 1, &(Counted){&calls, operands[1]}, sizeof(Counted));
        XTensor *written = operands[victim % 2];
        CHECK_OK(victim < 2 ? xm_fill(written, 0) : xm_write(written, (float[]){0, 0}, sizeof(float[2])));
        CHECK_FAILS(backward_of_sum(tape, square, gradients), XM_ERR_IN_USE, "xm_recompute", "overwritten");
        CHECK(!gradients[0]);
    }
}

static XTensor *fickle(XTensor *const *x, const void *calls) {
    return ++**(int *const *)calls == 1 ? xm_square(*x) : xm_square(xm_exp(*x));
}

TEST(a_function_that_fails_or_differs_the_second_time_fails_the_pass) {
    int calls = 0;
    XTensor *x = FLOATS(1, 2);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *result = xm_recompute(counted, &x, 1, &(Counted){&calls, .strange_call = 2}, sizeof(Counted));
    CHECK_FAILS(backward_of_sum(tape, result, &gradient), XM_ERR_SHAPE, "xm_recompute", "xm_linear");
    calls = 0;
    tape = xm_tape_begin(&x, 1);
    result = xm_recompute(fickle, &x, 1, &(int *){&calls}, sizeof(int *));
    CHECK_FAILS(backward_of_sum(tape, result, &gradient), XM_ERR_ARGUMENT, "same operations");
    CHECK(!gradient);
    CHECK_NULL(xm_recompute(counted, &x, 1, &(Counted){&calls, .strange_call = 3}, 0), XM_ERR_SHAPE,
               "xm_linear");
    CHECK_NULL(xm_recompute(NULL, &x, 1, NULL, 0), XM_ERR_ARGUMENT, "xm_recompute", "NULL");
}

static XTensor *meddle(XTensor *const *x, const void *tape) {
    CHECK_FAILS(backward_of_sum((XTape *)tape, *x, (XTensor *[]){NULL}), XM_ERR_IN_USE,
                "cannot end the tape");
    xm_tape_end((XTape *)tape);
    return xm_square(*x);
}

static XTensor *shifted_square(XTensor *const *x, const void *bias) {
    return xm_add(xm_square(*x), bias);
}

TEST(a_source_is_handed_over_only_once_no_second_call_will_read_it) {
    XTensor *sources[] = {FLOATS(1, 2), FLOATS(3, 4)};
    XTensor *gradients[2] = {NULL};
    XTape *tape = xm_tape_begin(sources, 2);
    XTensor *loss = xm_sum(xm_recompute(shifted_square, sources, 1, sources[1], 0), XM_ALL_AXES);
    CHECK_OK(xm_backward_each(tape, loss, keep_and_spoil, &(Lists){sources, gradients}));
    CHECK_SAME(gradients[0], FLOATS(2, 4));
    CHECK_SAME(gradients[1], FLOATS(1, 1));
}

/* Each reads the second source, and passes no gradient to it. */
static XTensor *stopped(XTensor *const *x, const void *sources) {
    return xm_square(xm_add(*x, xm_stop_gradient(((XTensor *const *)sources)[1])));
}

static XTensor *compared(XTensor *const *x, const void *sources) {
    return xm_mask(xm_square(*x), xm_less(*x, ((XTensor *const *)sources)[1]), 0);
}

static XTensor *shifted_by_place(XTensor *const *x, const void *sources) {
    return xm_square(xm_add(*x, xm_cast(xm_argmax(((XTensor *const *)sources)[1], XM_ALL_AXES), XM_F32)));
}

static XTensor *shifted_by_hand(XTensor *const *x, const void *sources) {
    float values[2];
    CHECK_OK(xm_read(((XTensor *const *)sources)[1], values, sizeof values));
    return xm_square(xm_affine(*x, 1, values[0]));
}

TEST(a_source_that_a_second_call_reads_as_a_constant_waits_for_it_too) {
    XFunction *functions[] = {stopped, compared, shifted_by_place, shifted_by_hand};
    const XTensor *expected[] = {FLOATS(8, 12), FLOATS(2, 4), FLOATS(4, 6), FLOATS(8, 10)};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        test_context("function %zu", i);
        XTensor *sources[] = {FLOATS(1, 2), FLOATS(3, 4)};
        XTensor *gradients[2] = {NULL};
        XTape *tape = xm_tape_begin(sources, 2);
        XTensor *result = xm_recompute(functions[i], sources, 1, sources, 0);
        XTensor *loss = xm_sum(xm_add(result, sources[1]), XM_ALL_AXES);
        CHECK_OK(xm_backward_each(tape, loss, keep_and_spoil, &(Lists){sources, gradients}));
        CHECK_SAME(gradients[0], expected[i]);
    }
}

TEST(a_source_waits_for_a_constant_that_lies_beside_it) {
    XTensor *both = FLOATS(1, 2, 3, 4);
    XTensor *sources[] = {FLOATS(5, 6), xm_slice(both, 0, 0, 2, 1)};
    XTensor *gradients[2] = {NULL};
    XTape *tape = xm_tape_begin(sources, 2);
    XTensor *product = xm_multiply(sources[0], xm_slice(both, 0, 2, 4, 1));
    XTensor *loss = xm_sum(xm_add(product, sources[1]), XM_ALL_AXES);
    CHECK_OK(xm_backward_each(tape, loss, keep_and_spoil, &(Lists){sources, gradients}));
    CHECK_SAME(gradients[0], FLOATS(3, 4));
}

static XTensor *weighted(XTensor *const *x, const void *weight) {
    return xm_multiply(xm_contiguous(*x), weight);
}

TEST(an_input_that_must_be_copied_keeps_its_strides) {
    float own[] = {1, 2, 3, 4, 5, 6};
    XTensor *wrapped = xm_wrap(XM_CPU, XM_F32, XM_SHAPE(6), NULL, own, NULL, NULL);
    XTensor *x = xm_slice(wrapped, 0, 1, 6, 2);
    XTensor *weight = xm_full(host_pool(), XM_F32, XM_SHAPE(3), 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&weight, 1);
    XTensor *result = xm_recompute(weighted, &x, 1, weight, 0);
    memset(own, 0, sizeof own);
    CHECK_OK(backward_of_sum(tape, result, &gradient));
    CHECK_SAME(gradient, FLOATS(2, 4, 6));
    xm_release(x);
    xm_release(wrapped);
}

static XTensor *cloned_transpose(XTensor *const *x, const void *unused) {
    (void)unused;
    return xm_clone(xm_transpose(*x, 0, 1));
}

/* A clone of the caller's memory is row-major, but one of the tape's copy keeps its strides. */
TEST(a_result_may_lie_otherwise_the_second_time) {
    float own[] = {1, 2, 3, 4};
    XTensor *x = xm_wrap(XM_CPU, XM_F32, XM_SHAPE(2, 2), NULL, own, NULL, NULL);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(backward_of_sum(tape, xm_square(xm_recompute(cloned_transpose, &x, 1, NULL, 0)), &gradient));
    CHECK_SAME(gradient, xm_scale(x, 2));
    xm_release(x);
}

TEST(the_function_cannot_end_the_tape) {
    XTensor *x = FLOATS(1, 2);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(backward_of_sum(tape, xm_recompute(meddle, &x, 1, tape, 0), &gradient));
    CHECK_SAME(gradient, FLOATS(2, 4));
}

static XTensor *note_tf32(XTensor *const *x, const void *seen) {
    bool allowed = xm_allow_tf32(false);
    xm_allow_tf32(allowed);
    *(bool *)seen = allowed;
    return xm_square(*x);
}

TEST(tf32_is_allowed_as_it_was_the_first_time) {
    bool seen = false;
    XTensor *x = FLOATS(1);
    XTape *tape = xm_tape_begin(&x, 1);
    xm_allow_tf32(true);
    XTensor *square = xm_recompute(note_tf32, &x, 1, &seen, 0);
    xm_allow_tf32(seen = false);
    CHECK_OK(xm_backward(tape, square, (XTensor *[]){NULL}));
    CHECK(seen && !xm_allow_tf32(false));
}
