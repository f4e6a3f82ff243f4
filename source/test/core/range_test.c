/* The ends of each dtype's range. Most tests draw numbers near 1, scale them by a power of two, and expect
 * the result to scale as the mathematics says. */
#include <stdlib.h>

#include "test/core/reference.h"

SUITE("core/range", ON_ALL);

/* Numbers under 1, times 2^most, are finite. Whole multiples of GRAIN, times 2^least, are exact. */
typedef struct {
    XDType dtype;
    int least, most;
    double tolerance;
} Range;

#define GRAIN 0x1p-7

static const Range ranges[] = {
    {XM_F32, -142, 128, 1e-4}, {XM_F64, -1067, 1024, 1e-12}, {XM_BF16, -126, 128, 2e-2}};

enum { ALL_DTYPES = COUNT_OF(ranges), LINALG_DTYPES = 2, EXPONENTS = 7 };

/* Both ends, where squares begin to overflow and to vanish, and some others. */
static int nth_exponent(const Range *range, int n) {
    const int chosen[] = {range->least, range->most, range->most - 2, range->most / 2, range->least / 2};
    int exponent = n < (int)COUNT_OF(chosen) ? chosen[n] : (int)random_between(range->least, range->most);
    test_context("dtype %d times 2^%d", (int)range->dtype, exponent);
    return exponent;
}

#define EACH_SCALE(range, dtypes, exponent)                                     \
    for (const Range *(range) = ranges; (range) < ranges + (dtypes); (range)++) \
        for (int n = 0, exponent; n < EXPONENTS && ((exponent) = nth_exponent(range, n), true); n++)

/* Multiples of GRAIN, from `least` to under 1. */
static Array draw(XShape shape, double least) {
    Array array = array_zeros(shape);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] = (double)random_between((int64_t)(least / GRAIN) + 1, (int64_t)(1 / GRAIN) - 1) * GRAIN;
    return array;
}

static Array times(Array array, int exponent) {
    Array scaled = array_zeros(array.shape);
    for (int64_t i = 0; i < array.count; i++)
        scaled.at[i] = ldexp(creal(array.at[i]), exponent) + ldexp(cimag(array.at[i]), exponent) * I;
    return scaled;
}

static XTensor *scaled(const Range *range, Array array, int exponent) {
    return array_to_tensor(range->dtype, times(array, exponent));
}

static XTensor *plain(Array array) {
    return array_to_tensor(XM_F64, array);
}

/* That a tensor is another times 2^exponent, but for its tolerance and a few of the least subnormal number.
 * What overflows must be the right infinity. */
#define CHECK_SCALED(range, tensor, expected, exponent) \
    check_scaled(SITE(#tensor), range, tensor, expected, exponent)

static void check_number(Site site, const Range *range, double got, double right, int exponent) {
    double slack = range->tolerance * (1 + fabs(right)) + ldexp(8 * GRAIN, range->least - exponent);
    double limit = ldexp(1, range->most - exponent);
    bool holds =
        isinf(got) ? copysign(1, got) * right + slack >= limit : fabs(ldexp(got, -exponent) - right) <= slack;
    if (!holds)
        test_fail(site.file, site.line, "%s has %g for %g times 2^%d", site.text, got, right, exponent);
}

static void check_part(Site site, const Range *range, Array got, Array right, int exponent) {
    check_equal(site, got.count, right.count);
    for (int64_t i = 0; i < got.count; i++)
        check_number(site, range, creal(got.at[i]), creal(right.at[i]), exponent);
}

static void check_scaled(Site site, const Range *range, const XTensor *got, const XTensor *right,
                         int exponent) {
    check_part(site, range, array_of(xm_real_part(got)), array_of(xm_real_part(right)), exponent);
    check_part(site, range, array_of(xm_imaginary_part(got)), array_of(xm_imaginary_part(right)), exponent);
}

/* ---- reductions ---- */

static void check_reductions(const Range *range, int exponent, XShape shape, XAxes axes) {
    Array array = draw(shape, random_below(2) ? -1 : 0);
    XTensor *x = scaled(range, array, exponent);
    XTensor *model = plain(array);
    CHECK_SCALED(range, xm_sum(x, axes), xm_sum(model, axes), exponent);
    CHECK_SCALED(range, xm_mean(x, axes), xm_mean(model, axes), exponent);
    CHECK_SCALED(range, xm_variance(x, axes, 1), xm_variance(model, axes, 1), 2 * exponent);
    if (range->dtype != XM_BF16)
        CHECK_SCALED(range, xm_norm(x, axes, XM_NORM_2), xm_norm(model, axes, XM_NORM_2), exponent);
}

/* The shapes are those of a GPU's kernels: short rows, long ones, and columns with and without whole chunks.
 * The last takes two stages. */
TEST(reductions_scale) {
    EACH_SCALE(range, ALL_DTYPES, exponent) {
        check_reductions(range, exponent, XM_SHAPE(600, 3), XM_AXIS(1));
        check_reductions(range, exponent, XM_SHAPE(3, 301), XM_AXIS(1));
        check_reductions(range, exponent, XM_SHAPE(30, 24), XM_AXIS(0));
        check_reductions(range, exponent, XM_SHAPE(2, 30, 19), XM_AXIS(1));
        check_reductions(range, exponent, XM_SHAPE(9, 3, 40), XM_AXIS(0) | XM_AXIS(2));
    }
}

TEST(a_long_row_has_its_mean_and_variance_in_every_stretch) {
    for (const Range *range = ranges; range < ranges + ALL_DTYPES; range++) {
        XTensor *x = xm_full(test_pool(), range->dtype, XM_SHAPE(1 << 19), ldexp(0.75, range->most));
        CHECK_SCALED(range, xm_mean(x, XM_ALL_AXES), FLOATS(0.75F), range->most);
        CHECK_SCALED(range, xm_variance(x, XM_ALL_AXES, 0), FLOATS(0), 0);
        CHECK_OK(xm_fill(xm_slice(x, 0, 0, 1 << 18, 1), ldexp(-0.75, range->most)));
        CHECK_SCALED(range, xm_mean(x, XM_ALL_AXES), FLOATS(0), range->most);
        CHECK_OK(xm_fill(x, 0));
        CHECK_OK(xm_fill(xm_select(x, 0, 7), ldexp(1, range->most / 2 + 4)));
        CHECK_SCALED(range, xm_variance(x, XM_ALL_AXES, 1), FLOATS(1), range->most + 8 - 19);
    }
}

static XTensor *gradient_of_variance(XTensor *x) {
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(tape, xm_variance(x, XM_ALL_AXES, 0), &gradient));
    return gradient;
}

TEST(the_gradient_of_a_variance_scales) {
    EACH_SCALE(range, ALL_DTYPES, exponent) {
        Array array = draw(XM_SHAPE(9), 0.5);
        array.at[0] = -array.at[0];
        CHECK_SCALED(range, gradient_of_variance(scaled(range, array, exponent)),
                     gradient_of_variance(plain(array)), exponent);
    }
}

TEST(infinities_among_vast_terms_stay_what_they_are) {
    XTensor *x = VECTOR(XM_F64, double, 1e308, 1e308, -INFINITY, 1e308, INFINITY);
    XTensor *first = xm_slice(x, 0, 0, 4, 1);
    CHECK(creal(array_of(xm_sum(first, XM_ALL_AXES)).at[0]) == -INFINITY);
    CHECK(isnan(creal(array_of(xm_sum(x, XM_ALL_AXES)).at[0])));
    CHECK(isnan(creal(array_of(xm_variance(first, XM_ALL_AXES, 0)).at[0])));
}

/* ---- rows ---- */

typedef struct {
    XTensor *result, *gradient[3];
} Normalized;

typedef XTensor *Norm(const XTensor *x, const XTensor *weight, const XTensor *bias, double epsilon);

static XTensor *rms_norm(const XTensor *x, const XTensor *weight, const XTensor *bias, double epsilon) {
    (void)bias;
    return xm_rms_norm(x, weight, epsilon);
}

/* With a weight and a bias among the sources, long rows take the kernel for all gradients. */
static Normalized normalize(Norm *norm, XTensor *x, Array weight, Array given, double epsilon,
                            size_t sources) {
    XDType dtype = xm_dtype(x);
    XTensor *inputs[] = {x, array_to_tensor(dtype, weight), array_to_tensor(dtype, weight)};
    XTape *tape = xm_tape_begin(inputs, sources);
    Normalized outcome = {norm(x, inputs[1], inputs[2], epsilon)};
    XTensor *loss = xm_sum(xm_multiply(outcome.result, array_to_tensor(dtype, given)), XM_ALL_AXES);
    CHECK_OK(xm_backward(tape, loss, outcome.gradient));
    return outcome;
}

static const int64_t norm_shapes[][2] = {{20, 9}, {3, 72}, {2, 601}};

/* The last row is left near 1, and so is sound beside the others. */
static void check_norm_scales(Norm *norm) {
    EACH_SCALE(range, ALL_DTYPES, exponent) {
        for (size_t i = 0; i < 2 * COUNT_OF(norm_shapes); i++) {
            XShape shape = XM_SHAPE(norm_shapes[i / 2][0], norm_shapes[i / 2][1]);
            Array array = draw(shape, -1);
            Array weight = draw(XM_SHAPE(shape.dim[1]), -1);
            Array given = draw(shape, -1);
            size_t sources = i % 2 ? 3 : 1;
            XTensor *x = scaled(range, array, exponent);
            CHECK_OK(xm_assign(xm_select(x, 0, -1), xm_select(scaled(range, array, 0), 0, -1)));
            Normalized got = normalize(norm, x, weight, given, 0, sources);
            Normalized right = normalize(norm, plain(array), weight, given, 0, sources);
            CHECK_SCALED(range, got.result, right.result, 0);
            CHECK_SCALED(range, xm_slice(got.gradient[0], 0, 0, -1, 1),
                         xm_slice(right.gradient[0], 0, 0, -1, 1), -exponent);
            CHECK_SCALED(range, xm_select(got.gradient[0], 0, -1), xm_select(right.gradient[0], 0, -1), 0);
            if (sources > 1 && shape.dim[0] < 4)
                CHECK_SCALED(range, got.gradient[1], right.gradient[1], 0);
        }
    }
}

TEST(layer_norm_and_its_gradients_scale) {
    check_norm_scales(xm_layer_norm);
}

TEST(rms_norm_and_its_gradients_scale) {
    check_norm_scales(rms_norm);
}

TEST(epsilon_counts_at_any_scale) {
    EACH_SCALE(range, LINALG_DTYPES, exponent) {
        int half = exponent / 2 - 1;
        Array array = draw(XM_SHAPE(3, 50), -1);
        CHECK_SCALED(range, xm_standardize(scaled(range, array, half), ldexp(1, 2 * half)),
                     xm_standardize(plain(array), 1), 0);
        CHECK_SCALED(range, xm_rms_norm(scaled(range, array, half), XM_NONE, ldexp(1, 2 * half)),
                     xm_rms_norm(plain(array), XM_NONE, 1), 0);
    }
}

/* Only epsilon is left of the spread, as in a row of zeros. */
TEST(a_row_of_equal_numbers_standardizes_to_zeros) {
    EACH_SCALE(range, ALL_DTYPES, exponent) {
        for (size_t i = 0; i < COUNT_OF(norm_shapes); i++) {
            XShape shape = XM_SHAPE(norm_shapes[i][0], norm_shapes[i][1]);
            Array weight = draw(XM_SHAPE(shape.dim[1]), -1);
            Array given = draw(shape, -1);
            XTensor *x = xm_full(test_pool(), range->dtype, shape, ldexp(0.9 * random_unit(), exponent));
            Normalized got = normalize(xm_layer_norm, x, weight, given, 0.25, 3);
            Normalized right = normalize(xm_layer_norm, plain(array_zeros(shape)), weight, given, 0.25, 3);
            CHECK_SCALED(range, got.result, right.result, 0);
            CHECK_SCALED(range, got.gradient[0], right.gradient[0], 0);
        }
    }
}

typedef struct {
    XTensor *value, *gradient;
} Slope;

static Slope of_logits(XTensor *logits, int which, Array given) {
    XTape *tape = xm_tape_begin(&logits, 1);
    Slope slope = {which == 0   ? xm_softmax(logits, -1)
                   : which == 1 ? xm_log_softmax(logits, -1)
                                : xm_cross_entropy(logits, I32(3))};
    XTensor *terms = xm_multiply(slope.value, array_to_tensor(xm_dtype(logits), given));
    CHECK_OK(xm_backward(tape, xm_sum(terms, XM_ALL_AXES), &slope.gradient));
    return slope;
}

TEST(equal_logits_are_as_zeros_at_any_scale) {
    EACH_SCALE(range, ALL_DTYPES, exponent) {
        for (int which = 0; which < 3; which++) {
            XShape shape = XM_SHAPE(1, 11);
            Array given = draw(which < 2 ? shape : XM_SHAPE(1), -1);
            double logit = ldexp(random_below(2) ? 0.75 : -0.75, exponent);
            Slope got = of_logits(xm_full(test_pool(), range->dtype, shape, logit), which, given);
            Slope right = of_logits(plain(array_zeros(shape)), which, given);
            CHECK_SCALED(range, got.value, right.value, 0);
            CHECK_SCALED(range, got.gradient, right.gradient, 0);
        }
    }
}

/* ---- linear algebra ---- */

/* Well conditioned, by a heavy diagonal. */
static Array draw_matrices(int64_t count, int64_t rows, int64_t columns) {
    Array array = draw(XM_SHAPE(count, rows, columns), -1);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] = i / columns % rows == i % columns ? 1 - GRAIN : trunc(creal(array.at[i]) * 24) * GRAIN;
    return array;
}

/* One tall matrix, one wide one, and a batch. */
static const int64_t matrix_shapes[][3] = {{1, 6, 4}, {1, 3, 5}, {4, 5, 3}};

#define EACH_SHAPE(dims)                                                                              \
    for (const int64_t(*(dims))[3] = matrix_shapes; (dims) < matrix_shapes + COUNT_OF(matrix_shapes); \
         (dims)++)

TEST(least_squares_scale_with_either_side) {
    EACH_SCALE(range, LINALG_DTYPES, exponent) {
        EACH_SHAPE(dims) {
            Array a = draw_matrices((*dims)[0], (*dims)[1], (*dims)[2]);
            Array b = draw(XM_SHAPE((*dims)[0], (*dims)[1], 2), -1);
            XTensor *right = xm_lstsq(plain(a), plain(b));
            CHECK_SCALED(range, xm_lstsq(scaled(range, a, exponent), scaled(range, b, exponent)), right, 0);
            CHECK_SCALED(range, xm_lstsq(scaled(range, a, exponent), scaled(range, b, 0)), right, -exponent);
            CHECK_SCALED(range, xm_lstsq(scaled(range, a, 0), scaled(range, b, exponent)), right, exponent);
        }
    }
}

TEST(without_waiting_they_give_the_value_or_a_failure) {
    EACH_SCALE(range, LINALG_DTYPES, exponent) {
        EACH_SHAPE(dims) {
            Array a = draw_matrices((*dims)[0], (*dims)[1], (*dims)[2]);
            Array b = draw(XM_SHAPE((*dims)[0], (*dims)[1], 2), -1);
            XTensor *right = xm_lstsq(plain(a), plain(b));
            XTensor *status = NULL;
            XTensor *x = xm_lstsq_nowait(scaled(range, a, exponent), scaled(range, b, exponent), &status);
            Array statuses = array_of(xm_cast(status, XM_F64));
            for (int64_t i = 0; i < statuses.count; i++) {
                if (statuses.at[i] == XM_OK)
                    CHECK_SCALED(range, xm_select(x, 0, i), xm_select(right, 0, i), 0);
                else
                    CHECK(abs(exponent) > range->most / 2 &&
                          isnan(creal(array_of(xm_select(x, 0, i)).at[0])));
            }
        }
    }
}

TEST(a_right_hand_side_that_is_not_finite_spoils_only_its_own_solution) {
    XTensor *a = f32_tensor(XM_SHAPE(2, 1), (float[]){1, 1});
    Array x =
        array_of(xm_lstsq(a, f32_tensor(XM_SHAPE(2, 3), (float[]){NAN, 3e38F, 1e-30F, 1, 3e38F, 1e-30F})));
    CHECK(isnan(creal(x.at[0])));
    CHECK_NEAR(creal(x.at[1]) / 3e38, 1, 1e-5);
    CHECK_NEAR(creal(x.at[2]) / 1e-30, 1, 1e-5);
}

/* The signs may differ. */
TEST(decompositions_scale) {
    EACH_SCALE(range, LINALG_DTYPES, exponent) {
        EACH_SHAPE(dims) {
            Array array = draw_matrices((*dims)[0], (*dims)[1], (*dims)[2]);
            XTensor *a = scaled(range, array, exponent);
            XTensor *q[2];
            XTensor *r[2];
            CHECK_OK(xm_qr(a, &q[0], &r[0]));
            CHECK_OK(xm_qr(plain(array), &q[1], &r[1]));
            CHECK_SCALED(range, xm_abs(q[0]), xm_abs(q[1]), 0);
            CHECK_SCALED(range, xm_abs(r[0]), xm_abs(r[1]), exponent);
            CHECK_SCALED(range, xm_singular_values(a), xm_singular_values(plain(array)), exponent);
            CHECK_SAME(xm_matrix_rank(a, 0), xm_matrix_rank(plain(array), 0));
        }
    }
}

TEST(cholesky_factors_and_their_solutions_scale) {
    EACH_SCALE(range, LINALG_DTYPES, exponent) {
        int half = exponent / 2;
        Range coarse = *range; /* subnormal products are rounded as their matrix is */
        coarse.tolerance += ldexp(8 * GRAIN, range->least - exponent);
        for (int64_t count = 1; count <= 2; count++) {
            Array a = draw_matrices(count, 4, 4);
            Array b = times(draw(XM_SHAPE(count, 4, 2), -1), -1);
            XTensor *l = xm_cholesky(scaled(range, a, 2 * half));
            if (!l && test_backend() == ON_GPU && exponent < 2 - range->most) { /* cuSOLVER may refuse them */
                CHECK_EQUAL(xm_last_status(), XM_ERR_NUMERIC);
                continue;
            }
            XTensor *model = xm_cholesky(plain(a));
            CHECK_SCALED(&coarse, l, model, half);
            CHECK_SCALED(&coarse, xm_cholesky_solve(l, scaled(range, b, 2 * half)),
                         xm_cholesky_solve(model, plain(b)), 0);
        }
    }
}

/* ---- element-wise ---- */

static Array draw_complex(void) {
    Array array = draw(XM_SHAPE(64), 0.25);
    Array imaginary = draw(array.shape, -1);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] += imaginary.at[i] * I;
    return array;
}

TEST(complex_quotients_and_magnitudes_scale) {
    EACH_SCALE(range, LINALG_DTYPES, exponent) {
        XDType dtype = range->dtype == XM_F32 ? XM_C64 : XM_C128;
        Array a = draw_complex();
        Array b = draw_complex();
        XTensor *x = array_to_tensor(dtype, times(a, exponent));
        XTensor *y = array_to_tensor(dtype, times(b, exponent));
        XTensor *quotients = xm_divide(array_to_tensor(XM_C128, a), array_to_tensor(XM_C128, b));
        CHECK_SCALED(range, xm_divide(x, y), quotients, 0);
        CHECK_SCALED(range, xm_divide(x, array_to_tensor(dtype, b)), quotients, exponent);
        CHECK_SCALED(range, xm_reciprocal(y), xm_reciprocal(array_to_tensor(XM_C128, b)), -exponent);
        CHECK_SCALED(range, xm_abs(x), xm_abs(array_to_tensor(XM_C128, a)), exponent);
    }
}

TEST(the_parts_of_an_exponential_outlast_its_magnitude) {
    Array z = array_zeros(XM_SHAPE(1));
    z.at[0] = 89 + 0.75 * I;
    XTensor *powers = xm_exp(array_to_tensor(XM_C64, z));
    z.at[0] = cexp(z.at[0]);
    CHECK_CLOSE(powers, z, 1e-5);
}

TEST(a_factor_may_lie_beyond_the_range_of_f32) {
    const Range *range = ranges;
    XTensor *right = FLOATS(0, 1, -0.5F);
    for (int sign = -1; sign <= 1; sign += 2) {
        XTensor *x = scaled(range, array_of(right), -100 * sign);
        double factor = ldexp(1, 200 * sign);
        CHECK_SCALED(range, xm_scale(x, factor), right, 100 * sign);
        CHECK_SCALED(range, xm_affine(x, factor, 0), right, 100 * sign);
        CHECK_SCALED(range, xm_add_scaled(FLOATS(0), x, factor), right, 100 * sign);
        CHECK_SCALED(range, xm_scale(xm_cast(x, XM_C64), factor), right, 100 * sign);
        XTensor *sparse = xm_to_sparse(x);
        CHECK_OK(xm_scale_into(sparse, sparse, factor));
        CHECK_SCALED(range, xm_to_dense(sparse), right, 100 * sign);
        CHECK_OK(xm_scale_into(x, x, factor));
        CHECK_SCALED(range, x, right, 100 * sign);
    }
}
