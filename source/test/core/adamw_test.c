#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/adamw", ON_ALL);

static const XAdamW SETTINGS = {
    .rate = 0.05, .beta1 = 0.8, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.2};

static void reference_step(Array weight, Array gradient, Array mean, Array square, int step) {
    for (int64_t i = 0; i < weight.count; i++) {
        mean.at[i] = SETTINGS.beta1 * mean.at[i] + (1 - SETTINGS.beta1) * gradient.at[i];
        square.at[i] = SETTINGS.beta2 * square.at[i] + (1 - SETTINGS.beta2) * gradient.at[i] * gradient.at[i];
        double unbiased_mean = creal(mean.at[i]) / (1 - pow(SETTINGS.beta1, step));
        double unbiased_square = creal(square.at[i]) / (1 - pow(SETTINGS.beta2, step));
        weight.at[i] -= SETTINGS.rate * (SETTINGS.weight_decay * weight.at[i] +
                                         unbiased_mean / (sqrt(unbiased_square) + SETTINGS.epsilon));
    }
}

TEST(steps_over_a_mixed_list_of_views_match_the_definition) {
    enum { COUNT = 5 };
    const XDType dtypes[COUNT] = {XM_F32, XM_F64, XM_BF16, XM_F16, XM_F32};
    const XShape shapes[COUNT] = {XM_SHAPE(7, 300), XM_SHAPE(3, 4, 5), XM_SHAPE(300), XM_SCALAR, XM_SHAPE(0)};
    XTensor *weights[COUNT];
    XTensor *gradients[COUNT];
    XTensor *means[COUNT];
    XTensor *squares[COUNT];
    for (int i = 0; i < COUNT; i++) {
        weights[i] = random_view(dtypes[i], shapes[i]);
        means[i] = scattered_view(scalar_wide(dtypes[i]), shapes[i]);
        squares[i] = scattered_view(scalar_wide(dtypes[i]), shapes[i]);
    }
    for (int step = 1; step <= 4; step++) {
        Array expected[COUNT][3];
        for (int i = 0; i < COUNT; i++) {
            gradients[i] = random_view(dtypes[i], shapes[i]);
            expected[i][0] = array_of(weights[i]);
            expected[i][1] = array_of(means[i]);
            expected[i][2] = array_of(squares[i]);
            reference_step(expected[i][0], array_of(gradients[i]), expected[i][1], expected[i][2], step);
        }
        CHECK_OK(xm_adamw(weights, gradients, means, squares, COUNT, step, SETTINGS));
        for (int i = 0; i < COUNT; i++) {
            test_context("step %d, tensor %d", step, i);
            double tolerance = 4 * epsilon_of(scalar_wide(dtypes[i]));
            CHECK_CLOSE(weights[i], expected[i][0], epsilon_of(dtypes[i]) / 2 + tolerance);
            CHECK_CLOSE(means[i], expected[i][1], tolerance);
            CHECK_CLOSE(squares[i], expected[i][2], tolerance);
        }
    }
}

/* Two weights of 1 with gradients of 1, before their first step. */
typedef struct {
    XTensor *weights[2], *gradients[2], *means[2], *squares[2];
} State;

static State fresh_state(void) {
    State state;
    for (int i = 0; i < 2; i++) {
        state.weights[i] = f32_tensor(XM_SHAPE(2), (float[]){1, 1});
        state.gradients[i] = xm_clone(state.weights[i]);
        state.means[i] = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2));
        state.squares[i] = xm_clone(state.means[i]);
    }
    return state;
}

static XStatus take_step(const State *state, int64_t step, XAdamW settings) {
    return xm_adamw(state->weights, state->gradients, state->means, state->squares, 2, step, settings);
}

static void check_untouched(const State *state) {
    CHECK_HOLDS(state->weights[0], ((float[]){1, 1}), 2 * sizeof(float));
    CHECK_HOLDS(state->means[0], ((float[]){0, 0}), 2 * sizeof(float));
}

TEST(clones_are_not_overlaps_and_keep_their_values) {
    State state = fresh_state();
    CHECK_OK(take_step(&state, 1, SETTINGS));
    CHECK_NEAR(creal(array_of(state.weights[1]).at[0]), 1 - 0.05 * (0.2 + 1 / 1.001), 1e-6);
    CHECK_HOLDS(state.gradients[1], ((float[]){1, 1}), 2 * sizeof(float));
    CHECK_OK(xm_adamw(NULL, NULL, NULL, NULL, 0, 1, SETTINGS));
}

TEST(a_step_that_runs_out_of_records_changes_nothing) {
    bool failed = true;
    for (size_t nth = 1; failed; nth++) {
        State state = fresh_state();
        malloc_fail_nth(nth);
        XStatus status = take_step(&state, 1, SETTINGS);
        failed = malloc_stop_failing();
        CHECK(status == XM_OK || (failed && status == XM_ERR_NO_MEMORY));
        if (status != XM_OK)
            check_untouched(&state);
    }
}

TEST(a_step_that_finds_no_room_to_part_from_a_clone_keeps_the_mirrors) {
    XMem *full = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 64 * KIB));
    State state = fresh_state();
    CHECK_OK(xm_flush(&state.weights[1], 1, full));
    CHECK_MADE(xm_clone(state.weights[1]));
    CHECK_MADE(xm_empty(full, XM_U8, XM_SHAPE((int64_t)(64 * KIB - xm_pool_stat(full, XM_LIVE_BYTES)))));
    CHECK_OK(xm_mirror(state.weights, 1, host_pool()));

    CHECK_FAILS(take_step(&state, 1, SETTINGS), XM_ERR_NO_MEMORY, "xm_adamw");
    CHECK_BYTES(xm_mirror_address(state.weights[0]), ((float[]){1, 1}), 2 * sizeof(float));
    check_untouched(&state);
}

TEST(bad_settings_are_named) {
    State state = fresh_state();
    CHECK_FAILS(take_step(&state, 0, SETTINGS), XM_ERR_ARGUMENT, "xm_adamw", "step is 0");
    CHECK_FAILS(take_step(&state, 1, (XAdamW){.rate = 1}), XM_ERR_ARGUMENT, "epsilon is 0");
    CHECK_FAILS(take_step(&state, 1, (XAdamW){.rate = NAN, .epsilon = 1}), XM_ERR_ARGUMENT, "rate is nan");
    CHECK_FAILS(take_step(&state, 1, (XAdamW){.beta2 = 1, .epsilon = 1}), XM_ERR_ARGUMENT,
                "betas are 0 and 1");
    CHECK_FAILS(take_step(&state, 1, (XAdamW){.epsilon = 1, .weight_decay = -1}), XM_ERR_ARGUMENT,
                "decay is -1");
    CHECK_FAILS(xm_adamw(state.weights, NULL, state.means, state.squares, 2, 1, SETTINGS), XM_ERR_ARGUMENT,
                "NULL");
    check_untouched(&state);
}

TEST(a_fault_late_in_the_list_changes_nothing) {
    State good = fresh_state();
    State bad = good;
    bad.gradients[1] = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3));
    CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_SHAPE, "weights[1] is f32[2]", "gradients[1] is f32[3]");
    bad.gradients[1] = xm_zeros(test_pool(), XM_F64, XM_SHAPE(2));
    CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_ARGUMENT, "dtypes", "gradients[1] is f64[2]");
    bad.gradients[1] = xm_relu(xm_zeros(test_pool(), XM_I32, XM_SHAPE(2)));
    CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_UNSUPPORTED, "xm_relu");

    bad = good;
    bad.squares[1] = bad.means[1];
    CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_ARGUMENT, "overlap", "means[1]", "squares[1]");
    bad.squares[1] = xm_zeros(test_pool(), XM_F16, XM_SHAPE(2));
    CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_ARGUMENT, "squares[1] is f16[2]");
    bad.squares[1] = xm_expand(xm_zeros(test_pool(), XM_F32, XM_SCALAR), XM_SHAPE(2));
    CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_ARGUMENT, "xm_adamw");
    if (test_device() != XM_CPU) {
        bad.squares[1] = xm_zeros(host_pool(), XM_F32, XM_SHAPE(2));
        CHECK_FAILS(take_step(&bad, 1, SETTINGS), XM_ERR_ARGUMENT, "on gpu", "on cpu");
    }
    check_untouched(&good);
}
