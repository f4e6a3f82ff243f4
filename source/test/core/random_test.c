#include "core/map/cpu/philox.h"
#include "core/map/random.h"
#include "test/core/reference.h"
#include "test/support/isa.h"

SUITE("core/random", ON_ALL);

typedef XStatus Fill(XTensor *tensor, double first, double second, uint64_t seed);

/* The answer that the generator's authors publish for a key and a counter of zeros. */
TEST_WITH(the_generator_is_philox, ON_CPU) {
    CHECK(philox(0, 0).low == 0xe169c58d6627e8d5U);
    CHECK(philox(0, 0).high == 0x9b00dbd8bc57ac4cU);
}

TEST_WITH(every_instruction_set_draws_the_same_bits, ON_CPU | FRESH | BARE) {
    const int64_t first = (INT64_C(5) << 32) - 100; /* the index carries into its upper half */
    FOR_EACH_ISA (isa) {
        test_context("%s", isa_name(isa));
        uint64_t seed = random_bits();
        RandomRun run;
        philox_run(seed, first, RUN - 1, &run);
        for (int64_t i = 0; i < RUN - 1; i++) {
            RandomBits bits = philox(seed, (uint64_t)(first + i));
            CHECK(run.low[i] == bits.low && run.high[i] == bits.high);
        }
    }
}

static uint64_t digest_of(Fill *fill) {
    enum { COUNT = 100003 };
    uint64_t *bits = test_buffer(COUNT * sizeof *bits);
    XTensor *tensor = xm_empty(test_pool(), XM_F64, XM_SHAPE(COUNT));
    CHECK_OK(fill(tensor, 0, 1, 0x123456789abcdefU));
    CHECK_OK(xm_read(tensor, bits, COUNT * sizeof *bits));
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT; i++)
        digest = digest * 31 + bits[i];
    return digest;
}

TEST(a_seed_gives_the_numbers_that_it_always_has) {
    CHECK(digest_of(xm_fill_uniform) == 0x9711940ec83ce2e0U);
    CHECK(digest_of(xm_fill_normal) == 0x5c4dd14456909604U);
}

TEST_WITH(the_portable_functions_agree_with_the_c_library, ON_CPU) {
    for (int i = 0; i < 2000; i++) {
        double x = ldexp(1 - random_unit(), -(int)random_below(54));
        double angle = (random_unit() - 0.5) * M_PI;
        CHECK_NEAR(portable_log(x), log(x), 1e-15 * fabs(log(x)));
        CHECK_NEAR(portable_sin(angle), sin(angle), 1e-15);
    }
}

TEST(a_fill_has_the_hosts_bits_in_any_layout) {
    Fill *const fills[] = {xm_fill_uniform, xm_fill_normal};
    for (XDType scalar = XM_F8_E4M3; scalar <= XM_F64; scalar++) {
        for (int round = 0; round < 8; round++) {
            test_context("%s, round %d", xm_dtype_name(scalar), round);
            XDType dtype = XM_VEC(scalar, round < 6 ? 1 : 3);
            XShape shape = random_shape(round / 2, 20);
            uint64_t seed = random_bits();
            XTensor *here = scattered_view(dtype, shape);
            XTensor *on_host = xm_empty(host_pool(), dtype, shape);
            CHECK_OK(fills[round % 2](here, -0.3, 1.7, seed));
            CHECK_OK(fills[round % 2](on_host, -0.3, 1.7, seed));
            CHECK_SAME(here, on_host);
        }
    }
}

static Array draws(Fill *fill, XDType dtype, double first, double second, uint64_t seed) {
    XTensor *tensor = xm_empty(test_pool(), dtype, XM_SHAPE(50000));
    CHECK_OK(fill(tensor, first, second, seed));
    return array_of(tensor);
}

static double share_below(Array values, double bound) {
    double count = 0;
    for (int64_t i = 0; i < values.count; i++)
        count += creal(values.at[i]) < bound;
    return count / (double)values.count;
}

/* The tolerances are over six standard errors. */
TEST(values_follow_their_distributions) {
    Array uniform = draws(xm_fill_uniform, XM_F32, -2, 6, random_bits());
    Array normal = draws(xm_fill_normal, XM_F64, 3, 2, random_bits());
    for (int i = 0; i <= 16; i++) {
        CHECK_NEAR(share_below(uniform, -2 + i / 2.0), i / 16.0, 0.015);
        double sigmas = (i - 8) / 2.0;
        double expected = erfc(-sigmas / sqrt(2)) / 2;
        CHECK_NEAR(share_below(normal, 3 + 2 * sigmas), expected,
                   0.03 * sqrt(expected * (1 - expected)) + 1e-4);
    }
}

TEST(neighbouring_seeds_are_unrelated) {
    Array a = draws(xm_fill_normal, XM_F32, 0, 1, 7);
    Array b = draws(xm_fill_normal, XM_F32, 0, 1, 8);
    double correlation = 0;
    for (int64_t i = 0; i < a.count; i++)
        correlation += creal(a.at[i] * b.at[i]) / (double)a.count;
    CHECK_NEAR(correlation, 0, 0.03);
}

TEST(rounding_never_reaches_the_upper_bound) {
    for (XDType dtype = XM_F8_E4M3; dtype <= XM_BF16; dtype++) {
        Array values = draws(xm_fill_uniform, dtype, 0, 1, random_bits());
        CHECK(share_below(values, 0) == 0 && share_below(values, 1) == 1);
        CHECK(share_below(values, 1 - epsilon_of(dtype) / 2) < 1);
    }
    Array constant = draws(xm_fill_uniform, XM_F32, 2, 2, 0);
    CHECK(share_below(constant, 2) == 0 && share_below(constant, 2.000001) == 1);
}

TEST(a_fill_spares_clones_and_the_rest_of_its_source) {
    XTensor *tensor = f32_tensor(XM_SHAPE(4), (float[]){1, 2, 3, 4});
    XTensor *clone = xm_clone(tensor);
    CHECK_OK(xm_fill_normal(xm_slice(tensor, 0, 1, 4, 2), 9, 0, 0));
    CHECK_SAME(tensor, f32_tensor(XM_SHAPE(4), (float[]){1, 9, 3, 9}));
    CHECK_SAME(clone, f32_tensor(XM_SHAPE(4), (float[]){1, 2, 3, 4}));
    CHECK_OK(xm_fill_normal(xm_slice(tensor, 0, 0, 0, 1), 0, 1, 0));
}

TEST(bad_fills_change_nothing) {
    XTensor *tensor = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3));
    CHECK_FAILS(xm_fill_uniform(tensor, 2, 1, 0), XM_ERR_ARGUMENT, "xm_fill_uniform", "[2, 1)");
    CHECK_FAILS(xm_fill_uniform(tensor, 0, INFINITY, 0), XM_ERR_ARGUMENT, "inf");
    CHECK_FAILS(xm_fill_normal(tensor, 0, -1, 0), XM_ERR_ARGUMENT, "deviation -1");
    CHECK_FAILS(xm_fill_normal(tensor, NAN, 1, 0), XM_ERR_ARGUMENT, "nan");
    CHECK_FAILS(xm_fill_normal(xm_expand(tensor, XM_SHAPE(2, 3)), 0, 1, 0), XM_ERR_ARGUMENT,
                "xm_fill_normal");
    CHECK_FAILS(xm_fill_normal(xm_to_sparse(tensor), 0, 1, 0), XM_ERR_UNSUPPORTED, "sparse");
    CHECK_FAILS(xm_fill_normal(xm_zeros(test_pool(), XM_U8, XM_SHAPE(3)), 0, 1, 0), XM_ERR_UNSUPPORTED,
                "u8[3]");
    CHECK_CLOSE(tensor, array_zeros(XM_SHAPE(3)), 0);
}
