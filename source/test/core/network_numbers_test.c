/* The digits and the range of a network's value. */
#include <float.h>

#include "test/core/networks.h"

SUITE("core/network_numbers", ON_ALL);

/* Within so many epsilons of c64, in the norm over all elements. */
static void check_digits(const XTensor *result, const XTensor *exact, double epsilons) {
    XTensor *errors = xm_abs(xm_subtract(xm_cast(result, XM_C128), exact));
    double share = NAN;
    CHECK_OK(xm_read(xm_sqrt(xm_divide(xm_sum(xm_square(errors), XM_ALL_AXES),
                                       xm_sum(xm_square(xm_abs(exact)), XM_ALL_AXES))),
                     &share, sizeof share));
    CHECK_BETWEEN(share / FLT_EPSILON, 0, epsilons);
}

/* Large gates and products, which a GPU may take to its tensor cores. */
static const struct {
    const char *spec;
    XShape a, b;
    Opcode opcode;
} DENSE_STEPS[] = {
    {"aibj,ijkl->akbl", {4, {8, 8, 128, 8}}, {4, {8, 8, 8, 8}}, DO_CHAIN},
    {"aibjc,cijk->ckba", {5, {7, 5, 27, 5, 3}}, {4, {3, 5, 5, 11}}, DO_CHAIN},
    {"ij,jk->ik", {2, {2600, 131}}, {2, {131, 301}}, DO_PRODUCT},
    {"bji,bkj->bki", {3, {3, 136, 190}}, {3, {3, 1400, 136}}, DO_PRODUCT},
};

static XTensor *random_complex(XShape shape) {
    double *parts = test_buffer(2 * (size_t)dims_count(shape.rank, shape.dim) * sizeof *parts);
    for (int64_t i = 0; i < 2 * dims_count(shape.rank, shape.dim); i++)
        parts[i] = random_unit() + 0.01;
    return xm_cast(xm_from_host(test_pool(), XM_C128, shape, parts), XM_C64);
}

static bool has_room_for_gates(void) {
    return test_backend() == ON_CPU || pool_device(test_pool())->shared_bytes >= 128 * KIB;
}

static XTensor *run_dense_step(size_t index, XTensor *const *factors) {
    test_context("%s", DENSE_STEPS[index].spec);
    XEinsumPlan *plan = xm_einsum_plan(DENSE_STEPS[index].spec, factors, 2, NULL);
    if (has_room_for_gates())
        CHECK_EQUAL(count_instructions(plan, DENSE_STEPS[index].opcode), 1);
    XTensor *result = xm_einsum_run(plan, factors, 2);
    xm_einsum_plan_free(plan);
    return result;
}

static size_t count_dense_steps(void) {
    return test_backend() == ON_GPU ? COUNT_OF(DENSE_STEPS) : 2;
}

TEST(dense_steps_keep_the_digits_of_single_precision) {
    for (size_t i = 0; i < count_dense_steps(); i++) {
        XTensor *factors[] = {random_complex(DENSE_STEPS[i].a), random_complex(DENSE_STEPS[i].b)};
        check_digits(
            run_dense_step(i, factors),
            xm_einsum(DENSE_STEPS[i].spec, xm_cast(factors[0], XM_C128), xm_cast(factors[1], XM_C128)), 3);
    }
}

/* How many of the real and imaginary parts are NaN, and how many infinite. */
static void count_not_finite(const XTensor *tensor, size_t counts[2]) {
    size_t count = 2 * (size_t)xm_element_count(tensor);
    float *parts = test_buffer(count * sizeof *parts);
    CHECK_OK(xm_read(tensor, parts, count * sizeof *parts));
    counts[0] = counts[1] = 0;
    for (size_t i = 0; i < count; i++)
        counts[!isnan(parts[i])] += isfinite(parts[i]) ? 0 : 1;
}

TEST(an_infinity_stays_one_and_is_nan_times_zero) {
    for (size_t i = 0; i < count_dense_steps(); i++) {
        XTensor *factors[] = {random_complex(DENSE_STEPS[i].a), random_complex(DENSE_STEPS[i].b)};
        CHECK_OK(xm_fill(xm_slice(xm_reshape(factors[0], XM_SHAPE(-1)), 0, 77, 78, 1), INFINITY));
        size_t first[2];
        size_t second[2];
        count_not_finite(run_dense_step(i, factors), first);
        CHECK_OK(xm_fill(factors[1], 0));
        count_not_finite(run_dense_step(i, factors), second);
        size_t reached = 2 * ((size_t[]){64, 11, 301, 1400})[i];
        CHECK_EQUAL(first[0] + first[1], reached);
        CHECK_EQUAL(second[0], reached);
        if (DENSE_STEPS[i].opcode == DO_CHAIN && has_room_for_gates()) /* a BLAS multiplies by 1 + 0i */
            CHECK_EQUAL(first[1], reached);
    }
}

TEST(rescaling_changes_no_bit) {
    for (int i = 0; i < 8; i++) {
        TestNetwork *network = i % 2 ? random_circuit(1 << 15, 4, 8) : random_triangle();
        test_context("network %d", i);
        draw_operands(network, test_pool(), (XDType[]){XM_C64, XM_F32, XM_C128, XM_F64}[i / 2], false);
        network->output.rank = 0;
        XEinsumPlan *plain = plan_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3 * 2L));
        XEinsumPlan *scaled =
            plan_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3 * 2L, .rescale = true));
        CHECK_SAME(run_network(network, scaled), run_network(network, plain));
        xm_einsum_plan_free(plain);
        xm_einsum_plan_free(scaled);
    }
}

/* Rows of 1, 0, 2^-30 and 2^30 are multiplied by 2^-9 again and again, and are slices. */
TEST(a_scaled_run_has_any_range) {
    enum { COUNT = 150 };
    for (int i = 0; i < 4; i++) {
        int64_t length = i % 2 ? 40000 : 3;
        XTensor *rows = xm_reshape(FLOATS(1, 0, 0x1p-30F, 0x1p30F), XM_SHAPE(4, 1));
        XTensor *operands[COUNT] = {xm_cast(xm_expand(rows, XM_SHAPE(4, length)), i < 2 ? XM_F32 : XM_F64)};
        int32_t labels[COUNT + 1] = {0, 1};
        XEinsumStep steps[COUNT - 1];
        for (int32_t k = 1; k < COUNT; k++) {
            operands[k] = xm_expand(xm_scalar_like(operands[0], 0x1p-9), XM_SHAPE(length));
            labels[k + 1] = 1;
            steps[k - 1] = (XEinsumStep){k == 1 ? 0 : COUNT + k - 2, k};
        }
        XEinsumPlan *plan = xm_einsum_plan_labeled(labels, &(int32_t){0}, 1, operands, COUNT,
                                                   XM_EINSUM_OPTIONS(.steps = steps, .step_count = COUNT - 1,
                                                                     .sliced = &(XSlicedLabel){0},
                                                                     .sliced_count = 1, .rescale = true));
        int64_t exponent = 0;
        XTensor *result = xm_einsum_run_scaled(plan, operands, COUNT, 0, 4, NULL, NULL, &exponent);
        CHECK_SAME(xm_cast(xm_scale(result, exp2((double)exponent + 9 * (COUNT - 1))), XM_F32),
                   xm_scale(xm_reshape(rows, XM_SHAPE(4)), (double)length));
        xm_einsum_plan_free(plan);
    }
}
