/* The gradients of xmem/network.h. */
#include "test/core/networks.h"
#include "test/grad/differences.h"

SUITE("grad/network", ON_ALL);

static XTensor *whole(XTensor *const *x) {
    return xm_einsum_many("iija,jkb,kl,lj->bi", (XTensor *[]){x[0], x[1], x[2], x[2]}, 4);
}

static XTensor *sliced(XTensor *const *x) {
    XTensor *operands[] = {x[0], x[1], x[2], x[2]};
    XEinsumPlan *plan = xm_einsum_plan(
        "iija,jkb,kl,lj->bi", operands, 4,
        XM_EINSUM_OPTIONS(.steps = &(XEinsumStep){2, 3}, .step_count = 1,
                          .sliced = (XSlicedLabel[]){{'a'}, {'b', 3}, {'i', 2}}, .sliced_count = 3));
    XTensor *front = xm_einsum_run_slices(plan, operands, 4, 0, 5, NULL, NULL);
    XTensor *back = xm_einsum_run_slices(plan, operands, 4, 5, 12, NULL, NULL);
    xm_einsum_plan_free(plan);
    return xm_add(front, back);
}

static XTensor *trace(XTensor *const *x) {
    return xm_einsum_many("ii", &x[2], 1);
}

static XTensor *whole_again(XTensor *const *x, const void *settings) {
    (void)settings;
    return whole((XTensor *[]){x[0], xm_tanh(x[1]), x[2]});
}

static XTensor *recomputed(XTensor *const *x) {
    return xm_recompute(whole_again, x, 3, NULL, 0);
}

TEST(the_tape_has_its_gradients) {
    XTensor *sources[] = {spread_view(XM_SHAPE(3, 3, 4, 2), -1, 1), spread_view(XM_SHAPE(1, 4, 4), -1, 1),
                          spread_view(XM_SHAPE(4, 4), -1, 1)};
    Function *const functions[] = {whole, sliced, trace, recomputed};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        XTensor *plain = functions[i](sources);
        XTape *tape = xm_tape_begin(sources, 3);
        XTensor *recorded = functions[i](sources);
        xm_tape_end(tape);
        CHECK_SAME(recorded, plain);
        check_gradients(functions[i], sources, 3);
    }
}

/* The cube of a vector's square, by way of a tensor that has three axes. */
TEST(the_peak_holds_under_a_tape_and_the_backward_pass_keeps_to_the_limit) {
    XTensor *vector = xm_empty(test_pool(), XM_F32, XM_SHAPE(101));
    CHECK_OK(xm_fill_uniform(vector, -1, 1, random_bits()));
    XTensor *operands[] = {vector, vector, vector, vector, vector, vector};
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 3 * MIB));
    CHECK_OK(xm_pool_set_results(pool));
    XEinsumPlan *plan = xm_einsum_plan(
        "i,j,k,i,j,k->", operands, 6,
        XM_EINSUM_OPTIONS(.steps = (XEinsumStep[]){{0, 1}, {6, 2}, {7, 3}, {8, 4}}, .step_count = 4));
    XTape *tape = xm_tape_begin(&vector, 1);
    XTensor *cube = xm_einsum_run(plan, operands, 6);
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 1, xm_einsum_plan_info(plan)->peak_bytes);
    xm_einsum_plan_free(plan);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(tape, cube, &gradient));
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK_AGREES(gradient, xm_multiply(xm_scale(vector, 6), xm_square(xm_einsum("i,i", vector, vector))));
}

/* Rows of 1, 0 and 1/2 are slices, and meet the product of many factors, which they share. */
TEST(a_scaled_run_has_gradients_of_any_range) {
    enum { COUNT = 161 };
    for (int i = 0; i < 4; i++) {
        XDType dtype = i < 2 ? XM_F32 : XM_F64;
        double factor = i % 2 ? 0x1p20 : 0x1p-20;
        XTensor *operands[COUNT] = {xm_cast(FLOATS(1, 0, 0.5F), dtype)};
        XEinsumStep steps[COUNT - 1];
        for (int32_t k = 1; k < COUNT; k++) {
            operands[k] = xm_full(test_pool(), dtype, (XShape){0}, factor);
            steps[k - 1] = (XEinsumStep){k == 1 ? 1 : COUNT + k - 2, (k + 1) % COUNT};
        }
        XEinsumPlan *plan = xm_einsum_plan_labeled(&(int32_t){0}, NULL, 0, operands, COUNT,
                                                   XM_EINSUM_OPTIONS(.steps = steps, .step_count = COUNT - 1,
                                                                     .sliced = &(XSlicedLabel){0},
                                                                     .sliced_count = 1, .rescale = true));
        XTape *tape = xm_tape_begin(operands, COUNT);
        XTensor *result = xm_einsum_run_scaled(plan, operands, COUNT, 0, 3, NULL, NULL, &(int64_t){0});
        xm_einsum_plan_free(plan);
        XTensor *gradients[COUNT] = {NULL};
        CHECK_OK(xm_backward(tape, xm_log(result), gradients));
        CHECK_AGREES(gradients[0], xm_full(test_pool(), dtype, XM_SHAPE(3), 1 / 1.5));
        for (size_t k = 1; k < COUNT; k++)
            CHECK_AGREES(gradients[k], xm_scalar_like(result, 1 / factor));
    }
}

TEST(it_keeps_any_number_of_operands_and_sees_one_overwritten) {
    enum { COUNT = 40 };
    XTensor *factors[COUNT];
    XTensor *gradients[COUNT] = {NULL};
    for (size_t i = 0; i < COUNT; i++)
        factors[i] = xm_full(test_pool(), XM_BF16, (XShape){0}, i % 2 ? 2 : 0.5);
    XTape *tape = xm_tape_begin(factors, COUNT);
    CHECK_OK(xm_backward(tape, xm_einsum_labeled(NULL, NULL, 0, factors, COUNT), gradients));
    for (size_t i = 0; i < COUNT; i++)
        CHECK_SAME(gradients[i], factors[i ^ 1]);
    tape = xm_tape_begin(factors, 1);
    XTensor *product = xm_einsum_labeled(NULL, NULL, 0, factors, COUNT);
    CHECK_OK(xm_fill(factors[COUNT - 1], 3));
    CHECK_FAILS(xm_backward(tape, product, gradients), XM_ERR_IN_USE, "xm_einsum_labeled", "overwritten");
}
