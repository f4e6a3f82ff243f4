/* The digits and the range of a network's value. */
#include "test/core/networks.h"

SUITE("core/network_numbers", ON_ALL);

static size_t count_where(const XTensor *truths) {
    double count = 0;
    CHECK_OK(xm_read(xm_sum(xm_cast(truths, XM_F64), XM_ALL_AXES), &count, sizeof count));
    return (size_t)count;
}

static XTensor *identity(int64_t side) {
    XTensor *flat = xm_zeros(test_pool(), XM_F32, XM_SHAPE(side * side));
    CHECK_OK(xm_fill(xm_slice(flat, 0, 0, side * side, side + 1), 1));
    return xm_reshape(flat, XM_SHAPE(side, side));
}

/* Each gate is the identity, of which a GPU skips most terms. The first spreads NaN along a row, and the
 * second along its columns. */
TEST(zeros_in_a_gate_meet_an_infinity) {
    XTensor *state = xm_full(test_pool(), XM_F32, XM_SHAPE(16, 20, 2, 128), 3);
    CHECK_OK(xm_fill(xm_slice(xm_reshape(state, XM_SHAPE(-1)), 0, 7777, 7778, 1), INFINITY));
    XTensor *operands[] = {state, identity(16), identity(20)};
    for (size_t count = 2; count <= 3; count++) {
        XEinsumPlan *plan = xm_einsum_plan(count == 2 ? "ijab,ik->kjab" : "ijab,ik,jl->klab", operands, count,
                                           XM_EINSUM_OPTIONS(.steps = &(XEinsumStep){0, 1}, .step_count = 1));
        CHECK_EQUAL(count_instructions(plan, DO_PRODUCT), 0);
        XTensor *result = xm_einsum_run(plan, operands, count);
        xm_einsum_plan_free(plan);
        size_t reached = count == 2 ? 16 : 16 * 20;
        CHECK_EQUAL(count_where(xm_not_equal(result, result)), reached - 1);
        CHECK_EQUAL(count_where(xm_equal(result, xm_scalar_like(result, INFINITY))), 1);
        CHECK_EQUAL(count_where(xm_equal(result, xm_scalar_like(result, 3))), 16UL * 20 * 256 - reached);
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

/* So large a result is not brought quite to 1, and the power of two that it lacks is no double. */
TEST(a_rescaled_value_reaches_the_ends_of_its_dtype) {
    for (int sign = -1; sign <= 1; sign += 2) {
        XTensor *factor = xm_full(test_pool(), XM_F64, (XShape){0}, exp2(sign > 0 ? 345 : -360));
        XTensor *operands[] = {factor, factor, factor,
                               xm_full(test_pool(), XM_F64, XM_SHAPE(40000), exp2(sign * -28))};
        XEinsumPlan *plan = xm_einsum_plan(",,,i->i", operands, 4, XM_EINSUM_OPTIONS(.rescale = true));
        CHECK_SAME(xm_einsum_run(plan, operands, 4),
                   xm_full(test_pool(), XM_F64, XM_SHAPE(40000), exp2(sign > 0 ? 1007 : -1052)));
        xm_einsum_plan_free(plan);
    }
}

TEST(zeros_stay_zeros_beside_an_overflow) {
    XTensor *factor = xm_scale(xm_cast(FLOATS(1, 0), XM_F64), 0x1p900);
    XTensor *expected = xm_cast(FLOATS(INFINITY, 0), XM_F64);
    XTensor *operands[] = {xm_full(test_pool(), XM_F64, XM_SHAPE(2), 1), factor, factor, factor};
    XTensor *gradient = NULL;
    XEinsumPlan *plan = xm_einsum_plan("i,i,i,i->i", operands, 4, XM_EINSUM_OPTIONS(.rescale = true));
    XTape *tape = xm_tape_begin(operands, 1);
    XTensor *value = xm_einsum_run(plan, operands, 4);
    CHECK_OK(xm_backward_from(tape, value, operands[0], &gradient));
    CHECK_SAME(value, expected);
    CHECK_SAME(gradient, expected);
    xm_einsum_plan_free(plan);
}

/* Each step has too many elements to be tiny, and tables for all would take over twice the memory. */
TEST(thousands_of_small_steps_fit_in_little_memory) {
    enum { COUNT = 2000 };
    XTensor *operands[COUNT] = {xm_full(test_pool(), XM_F32, XM_SHAPE(4, 4, 4, 2), 3), identity(2)};
    int32_t labels[2 * COUNT + 2] = {-3, -2, -1, 1};
    XEinsumStep steps[COUNT - 1];
    for (int32_t k = 1; k < COUNT; k++) {
        operands[k] = operands[1];
        labels[2L * k + 2] = k;
        labels[2L * k + 3] = k + 1;
        steps[k - 1] = (XEinsumStep){k == 1 ? 0 : COUNT + k - 2, k};
    }
    XEinsumPlan *plan =
        xm_einsum_plan_labeled(labels, (int32_t[]){-3, -2, -1, COUNT}, 4, operands, COUNT,
                               XM_EINSUM_OPTIONS(.steps = steps, .step_count = COUNT - 1, .memory = MIB));
    CHECK_SAME(xm_einsum_run(plan, operands, COUNT), operands[0]);
    xm_einsum_plan_free(plan);
}
