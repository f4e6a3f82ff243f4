/* The optimizers' stochastic rounding of weights under 32 bits. */
#include "core/rounding.h"

#include "test/core/reference.h"

SUITE("core/rounding", ON_ALL);

static const XDType NARROW[] = {XM_BF16, XM_F16, XM_F8_E4M3, XM_F8_E5M2};

/* More than a tile, and no whole number of a GPU's chunks. */
enum { LENGTH = 8192 + 1003 };

static XTensor *all(XMem *pool, XDType dtype, double value) {
    return xm_full(pool, dtype, XM_SHAPE(LENGTH), value);
}

static double mean_of(const XTensor *tensor) {
    return creal(array_of(xm_mean(xm_cast(tensor, XM_F64), XM_ALL_AXES)).at[0]);
}

static double share_alike(const XTensor *a, const XTensor *b) {
    return mean_of(xm_equal(a, b));
}

/* ---- one number ---- */

static float value_of(XDType scalar, uint32_t code) {
    Number number = {0};
    store_u64(xm_dtype_size(scalar) == 1 ? XM_U8 : XM_U16, &number, 0, code);
    return load_f32(scalar, &number, 0);
}

TEST_WITH(a_number_goes_to_each_neighbour_by_its_share_of_the_noise, ON_CPU) {
    for (size_t i = 0; i < COUNT_OF(NARROW); i++) {
        Precision precision = precision_of(NARROW[i]);
        uint32_t code = 0;
        for (; isfinite(value_of(NARROW[i], code + 1)); code++) {
            float sign = code % 2 ? -1 : 1;
            float low = sign * value_of(NARROW[i], code);
            float high = sign * value_of(NARROW[i], code + 1);
            float quarter = low + (high - low) / 4;
            CHECK(round_stochastically(precision, low, UINT32_MAX) == low);
            CHECK(round_stochastically(precision, quarter, 0xbfffffffU) == low);
            CHECK(round_stochastically(precision, quarter, 0xc0000000U) == high);
        }
        CHECK(precision.greatest == value_of(NARROW[i], code));
    }
}

/* ---- steps add up ---- */

typedef enum {
    ADAMW,
    ADAMW_DECAY,
    SGD,
    SGD_NUMBERED,
    SGD_DECAY,
    SGD_MOMENTUM,
    SGD_SPARSE,
    STRIDED,
    WAYS
} Way;

/* Weights of `start`, after steps that each take the share `rate` off them, or nearly. */
static XTensor *trained(XDType dtype, Way way, double start, double rate, int steps) {
    XTensor *weight = way == STRIDED ? scattered_view(dtype, XM_SHAPE(LENGTH)) : all(test_pool(), dtype, 0);
    CHECK_OK(xm_fill(weight, start));
    bool decays = way == ADAMW_DECAY || way == SGD_DECAY;
    XTensor *gradient = all(test_pool(), dtype, decays ? 0 : 1);
    gradient = way == SGD_SPARSE ? xm_to_sparse(gradient) : gradient;
    XTensor *mean = all(test_pool(), XM_F32, 0);
    XTensor *square = all(test_pool(), XM_F32, 0);
    rate *= decays ? 1 : start;
    for (int step = 1; step <= steps; step++) {
        XSgd sgd = {rate, way == SGD_MOMENTUM ? 0.01 : 0, decays, .step = way == SGD_NUMBERED ? step : 0};
        if (way == ADAMW || way == ADAMW_DECAY)
            CHECK_OK(xm_adamw(&weight, &gradient, &mean, &square, 1, step,
                              (XAdamW){rate, 0.9, 0.999, 1e-8, decays}));
        else
            CHECK_OK(xm_sgd(&weight, &gradient, &mean, 1, sgd));
    }
    return weight;
}

/* Each step is a tenth of a gap. Independent draws leave few weights that have never moved. */
TEST(steps_far_below_the_precision_add_up) {
    enum { STEPS = 20 };
    for (size_t i = 0; i < COUNT_OF(NARROW); i++) {
        for (Way way = 0; way < (i < 2 ? WAYS : ADAMW + 1); way++) {
            test_context("%s, way %d", xm_dtype_name(NARROW[i]), way);
            double gap = ldexp(1, 8 - (int)precision_of(NARROW[i]).kept_bits); /* below 1 */
            XTensor *weight = trained(NARROW[i], way, 1, gap / 10, STEPS);
            CHECK_NEAR((1 - mean_of(weight)) / gap, STEPS / 10.0, 0.1);
            CHECK_NEAR(share_alike(weight, all(test_pool(), NARROW[i], 1)), pow(0.9, STEPS), 0.02);
        }
    }
}

TEST(steps_add_up_among_the_subnormals_and_across_zero) {
    const double least = 0x1p-24;
    CHECK_NEAR(mean_of(trained(XM_F16, SGD, least, 0.1, 30)) / least, -2, 0.1);
}

TEST(exact_results_stay_exact_and_chance_makes_no_infinity) {
    const double cases[][3] = {{3, 0.5, 2.5},           {0.5, 0.5, 0},
                               {INFINITY, 1, INFINITY}, {-INFINITY, 1, -INFINITY},
                               {1, NAN, NAN},           {0x3p-24, 0x1p-24, 0x2p-24},
                               {65504, -8, 65504},      {65504, -64, INFINITY}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases) - 2; i++) {
        XDType dtype = i < COUNT_OF(cases) ? XM_F16 : XM_BF16;
        const double *it = cases[i % COUNT_OF(cases)];
        test_context("case %zu", i);
        XTensor *weight = all(test_pool(), dtype, it[0]);
        CHECK_OK(xm_sgd(&weight, (XTensor *[]){all(test_pool(), dtype, it[1])}, NULL, 1, (XSgd){1}));
        CHECK_CLOSE(weight, array_of(all(test_pool(), dtype, it[2])), 0);
    }
}

/* ---- the random bits ---- */

/* Every step here ends halfway between two numbers, so independent draws agree half of the time. */
TEST(no_two_tensors_and_no_two_steps_draw_alike) {
    enum { COUNT = 5 };
    XTensor *weights[COUNT];
    XTensor *gradients[COUNT];
    for (int i = 0; i < COUNT; i++) {
        weights[i] = all(test_pool(), XM_BF16, 1);
        gradients[i] = i % 2 ? xm_to_sparse(weights[i]) : all(test_pool(), XM_BF16, 1);
    }
    XSgd settings = {0x1p-9, .step = 1};
    XTensor *alone = xm_clone(weights[0]);
    XTensor *later = xm_clone(weights[0]);
    XTensor *lower = all(test_pool(), XM_BF16, 0.75);
    CHECK_OK(xm_sgd(weights, gradients, NULL, COUNT, settings));
    for (int i = 0; i < COUNT; i++)
        for (int k = 0; k < i; k++)
            CHECK_NEAR(share_alike(weights[i], weights[k]), 0.5, 0.03);

    CHECK_OK(xm_sgd(&alone, gradients, NULL, 1, settings));
    CHECK_OK(xm_sgd(&lower, gradients, NULL, 1, settings));
    CHECK_NEAR(share_alike(alone, xm_affine(lower, 1, 0.25)), 0.5, 0.03);
    CHECK_NEAR(share_alike(xm_slice(alone, 0, 1, LENGTH, 1), xm_slice(alone, 0, 0, LENGTH - 1, 1)), 0.5,
               0.03);
    settings.step++;
    CHECK_OK(xm_sgd(&later, gradients, NULL, 1, settings));
    CHECK_NEAR(share_alike(alone, later), 0.5, 0.03);
}

enum { WEIGHTS = 6 };

typedef struct {
    XTensor *weights[WEIGHTS], *gradients[WEIGHTS], *means[WEIGHTS], *squares[WEIGHTS];
} Run;

static Run run_in(XMem *pool) {
    Run run;
    for (int i = 0; i < WEIGHTS; i++) {
        run.weights[i] = all(pool, NARROW[i % 2], 1);
        run.gradients[i] = all(pool, NARROW[i % 2], 0);
        CHECK_OK(xm_fill_uniform(run.gradients[i], -1, 1, (uint64_t)i));
        run.means[i] = all(pool, XM_F32, 0);
        run.squares[i] = all(pool, XM_F32, 0);
    }
    return run;
}

static void take_steps(const Run *run, int64_t step, bool is_numbered) {
    CHECK_OK(
        xm_sgd(run->weights, run->gradients, NULL, WEIGHTS, (XSgd){1e-3, .step = is_numbered ? step : 0}));
    CHECK_OK(xm_adamw(run->weights, run->gradients, run->means, run->squares, WEIGHTS, step,
                      (XAdamW){1e-3, 0.9, 0.999, 1e-8, 0.1}));
}

static void check_same_weights(const Run *a, const Run *b) {
    for (int i = 0; i < WEIGHTS; i++)
        CHECK_SAME(a->weights[i], b->weights[i]);
}

TEST(runs_that_take_turns_give_the_same_bits_whatever_the_limit_and_the_flushes) {
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 256 * KIB, .spill_to = pinned_pool()));
    Run runs[] = {run_in(test_pool()), run_in(tight), run_in(test_pool())};
    for (int step = 1; step <= 3; step++) {
        for (size_t i = 0; i < COUNT_OF(runs); i++)
            take_steps(&runs[i], step, false);
        CHECK_OK(xm_flush(runs[2].weights, WEIGHTS, host_pool()));
        CHECK_OK(xm_flush(runs[2].weights, WEIGHTS, test_pool()));
    }
    CHECK(xm_pool_stat(tight, XM_SPILL_IN_BYTES) > MIB);
    check_same_weights(&runs[1], &runs[0]);
    check_same_weights(&runs[2], &runs[0]);
}

TEST(the_count_of_steps_owes_nothing_to_other_writes_and_passes_to_a_clone) {
    Run whole = run_in(test_pool());
    Run cloned = run_in(test_pool());
    CHECK_OK(xm_fill(whole.weights[0], 1));
    for (int step = 1; step <= 3; step++) {
        take_steps(&whole, step, false);
        for (int i = 0; i < WEIGHTS; i++)
            cloned.weights[i] = xm_clone(cloned.weights[i]);
        take_steps(&cloned, step, false);
    }
    check_same_weights(&cloned, &whole);
}

TEST(a_run_that_numbers_its_steps_resumes_from_the_values_alone) {
    Run whole = run_in(test_pool());
    Run resumed = run_in(test_pool());
    for (int step = 1; step <= 3; step++) {
        take_steps(&whole, step, true);
        take_steps(&resumed, step, true);
        for (int i = 0; i < WEIGHTS; i++)
            resumed.weights[i] = array_to_tensor(NARROW[i % 2], array_of(resumed.weights[i]));
    }
    check_same_weights(&resumed, &whole);
}

TEST(a_negative_step_is_refused) {
    Run run = run_in(test_pool());
    CHECK_FAILS(xm_sgd(run.weights, run.gradients, NULL, WEIGHTS, (XSgd){1, .step = -1}), XM_ERR_ARGUMENT,
                "xm_sgd", "step is -1");
    CHECK_SAME(run.weights[0], all(test_pool(), NARROW[0], 1));
}
