/* xmem/network.h. The checks against NumPy have its specs. */
#include <float.h>

#include "core/network/extents.h"
#include "core/network/fit.h"
#include "test/core/networks.h"
#include "test/support/isa.h"

SUITE("core/network", ON_ALL);

static const XDType DTYPES[] = {XM_C64, XM_F32, XM_C128, XM_F64};

static size_t count_instructions(const XEinsumPlan *plan, Opcode opcode) {
    const Instruction *instructions = plan->routine.instructions.at;
    size_t count = 0;
    for (size_t i = 0; i < plan->routine.instructions.count; i++)
        count += instructions[i].opcode == opcode;
    return count;
}

/* Returns a bit for each opcode that the plan has. */
static unsigned check_network(const TestNetwork *network, const XEinsumOptions *options) {
    XEinsumPlan *plan = plan_network(network, options);
    CHECK_MADE(plan);
    XTensor *result = run_network(network, plan);
    unsigned opcodes = 0;
    for (Opcode opcode = DO_FOREST; opcode <= DO_COPY; opcode++)
        opcodes |= (unsigned)(count_instructions(plan, opcode) > 0) << opcode;
    xm_einsum_plan_free(plan);
    CHECK_AGREES(result, network_by_pairs(network));
    return opcodes;
}

static void check_circuits(int count) {
    for (int i = 0; i < count; i++) {
        XScope scope = xm_scope_begin();
        TestNetwork *network = random_circuit(1 << random_between(11, 14), 2 + i % 5, 1 + random_below(12));
        test_context("circuit %d", i);
        draw_operands(network, test_pool(), DTYPES[i % 4], false);
        CHECK(check_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3 * 2L)) != 0);
        xm_scope_end(scope);
    }
}

TEST(circuits_agree_with_one_step_after_another) {
    check_circuits(24);
}

TEST_WITH(so_they_do_without_vector_instructions, ON_CPU | FRESH) {
    CHECK(use_isa(ISA_PORTABLE));
    check_circuits(4);
}

TEST(a_chain_takes_many_steps_in_a_pass_and_many_tiles_in_a_block) {
    TestNetwork *network = random_circuit(test_backend() == ON_GPU ? 1 << 22 : 1 << 17, 2, 12);
    draw_operands(network, test_pool(), XM_C64, false);
    XEinsumPlan *plan = plan_network(network, NULL);
    CHECK_AGREES(run_network(network, plan), network_by_pairs(network));
    CHECK_BETWEEN(count_instructions(plan, DO_CHAIN), 1, 6);
    CHECK_EQUAL(count_instructions(plan, DO_PRODUCT), 0);
    xm_einsum_plan_free(plan);
}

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

TEST(any_graph_agrees_with_one_step_after_another) {
    unsigned opcodes = 0;
    for (int i = 0; i < 120; i++) {
        XScope scope = xm_scope_begin();
        int32_t labels = (int32_t)random_between(0, 9);
        TestNetwork *network = random_graph(1 + random_below(6), labels,
                                            labels > 6   ? 6
                                            : labels > 4 ? 12
                                                         : 40);
        test_context("graph %d", i);
        draw_operands(network, test_pool(), i % 10 == 0 ? XM_BF16 : DTYPES[i % 4], i % 5 < 2);
        opcodes |=
            check_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3 * 3L, .rescale = i % 7 < 2));
        xm_scope_end(scope);
    }
    CHECK(opcodes & 1U << DO_MULTIPLY && opcodes & 1U << DO_SUM && opcodes & 1U << DO_ADD);
}

TEST(so_do_products_of_large_factors) {
    unsigned opcodes = 0;
    for (int i = 0; i < 16; i++) {
        XScope scope = xm_scope_begin();
        TestNetwork *network = random_triangle();
        test_context("triangle %d", i);
        draw_operands(network, test_pool(), DTYPES[i % 4], i % 5 == 0);
        opcodes |= check_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3));
        xm_scope_end(scope);
    }
    CHECK(opcodes & 1U << DO_PRODUCT);
}

static XTensor *random_in(XMem *pool, XShape shape) {
    XTensor *tensor = xm_empty(pool, XM_F32, shape);
    CHECK_OK(xm_fill_uniform(tensor, -1, 1, random_bits()));
    return tensor;
}

TEST_WITH(a_batch_of_long_sums_may_have_any_few_results, ON_GPU) {
    for (int i = 0; i < 8; i++) {
        TestNetwork *network = test_buffer(sizeof *network);
        *network =
            (TestNetwork){2,
                          {{3, {0, 1 + i % 2, 2 - i % 2}}, {3, {0, 3, 1}}},
                          {3, {0, 2, 3}},
                          4,
                          {1001, random_between(130, 150), random_between(2, 32), random_between(1, 16)},
                          {{0, 1}}};
        draw_operands(network, test_pool(), DTYPES[i / 2], false);
        CHECK(check_network(network, NULL) & 1U << DO_PRODUCT);
    }
}

TEST(a_long_sum_with_few_results_goes_by_stretches) {
    XTensor *factors[] = {random_in(test_pool(), XM_SHAPE(3, 5, 160, 96)),
                          random_in(test_pool(), XM_SHAPE(96, 3, 160, 4))};
    XEinsumPlan *plan = xm_einsum_plan("bijk,kbjl->lbi", factors, 2, NULL);
    CHECK_EQUAL(count_instructions(plan, DO_SUM), 1);
    CHECK_AGREES(xm_einsum_run(plan, factors, 2),
                 xm_einsum("bijk,kbjl->lbi", xm_cast(factors[0], XM_F64), xm_cast(factors[1], XM_F64)));
    xm_einsum_plan_free(plan);
}

/* ---- memory ---- */

TEST(under_a_limit_it_slices_and_its_peak_is_a_bound) {
    int64_t slices = 0;
    for (int i = 0; i < 16; i++) {
        XScope scope = xm_scope_begin();
        TestNetwork *network = i % 2 ? random_circuit(1 << 15, 3, 8) : random_triangle();
        test_context("network %d", i);
        network->output.rank = network->output.rank < 2 ? network->output.rank : 2;
        draw_operands(network, test_pool(), DTYPES[i / 2 % 4], false);
        size_t limit = (size_t)random_between(100, 200) * KIB + (test_device() == XM_CPU ? 0 : 300 * KIB);
        XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit));
        CHECK_OK(xm_pool_set_results(pool));
        XEinsumPlan *plan = plan_network(network, NULL);
        XTensor *result = run_network(network, plan);
        CHECK_OK(xm_pool_reset_results(test_device()));
        CHECK_AGREES(result, network_by_pairs(network));
        CHECK_BETWEEN(xm_einsum_plan_info(plan)->peak_bytes, xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), limit);
        slices += xm_einsum_plan_info(plan)->slices - 1;
        xm_einsum_plan_free(plan);
        xm_scope_end(scope);
    }
    CHECK(slices > 0);
}

TEST(the_peak_has_the_partial_results_of_a_sum) {
    XTensor *terms = random_in(test_pool(), XM_SHAPE(600, 2048));
    for (int i = 0; i < 3; i++) {
        const char *spec = (const char *[]){"ij->j", "ij->i", "ij->"}[i];
        XMem *pool = extra_pool(test_device(), NULL);
        CHECK_OK(xm_pool_set_results(pool));
        XEinsumPlan *plan = xm_einsum_plan(spec, &terms, 1, NULL);
        CHECK_MADE(xm_einsum_run(plan, &terms, 1));
        CHECK_OK(xm_pool_reset_results(test_device()));
        CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 1, xm_einsum_plan_info(plan)->peak_bytes);
        xm_einsum_plan_free(plan);
    }
}

TEST(operands_may_spill) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = MIB, .spill_to = host_pool()));
    enum { COUNT = 24 };
    XTensor *matrices[COUNT];
    int32_t labels[2 * COUNT];
    XTensor *expected = NULL;
    for (int i = 0; i < COUNT; i++) {
        matrices[i] = xm_scale(random_in(test_pool(), XM_SHAPE(128, 128)), 0.15);
        expected = i == 0 ? xm_clone(matrices[0]) : xm_matmul(expected, matrices[i]);
        labels[2L * i] = i;
        labels[2 * i + 1] = i + 1;
        CHECK_OK(xm_flush(&matrices[i], 1, pool));
    }
    CHECK_AGREES(xm_einsum_labeled(labels, (int32_t[]){0, COUNT}, 2, matrices, COUNT), expected);
    CHECK(xm_pool_stat(pool, XM_SPILL_IN_BYTES) > 0);
}

TEST(a_long_label_is_cut_into_no_more_parts_than_it_must) {
    XTensor *vector = random_in(test_pool(), XM_SHAPE(1200, 2));
    XTensor *operands[] = {vector, vector, vector, vector};
    XEinsumPlan *plan = xm_einsum_plan("ia,jb,ia,jb->", operands, 4,
                                       XM_EINSUM_OPTIONS(.steps = (XEinsumStep[]){{0, 1}, {2, 4}, {3, 5}},
                                                         .step_count = 3, .memory = 8 * MIB));
    XTensor *squares = xm_einsum("ia,ia->", vector, vector);
    CHECK_AGREES(xm_einsum_run(plan, operands, 4), xm_multiply(squares, squares));
    CHECK_BETWEEN(xm_einsum_plan_info(plan)->slices, 2, 16);
    xm_einsum_plan_free(plan);
}

TEST(so_is_one_of_prime_length) {
    XTensor *vector = random_in(test_pool(), XM_SHAPE(1201, 2));
    XTensor *operands[] = {vector, vector, vector, vector};
    XEinsumPlan *plan = xm_einsum_plan(
        "ia,jb,ia,jb->", operands, 4,
        XM_EINSUM_OPTIONS(.steps = (XEinsumStep[]){{0, 1}, {2, 4}, {3, 5}}, .step_count = 3, .memory = MIB));
    XTensor *squares = xm_einsum("ia,ia->", vector, vector);
    CHECK_AGREES(xm_einsum_run(plan, operands, 4), xm_multiply(squares, squares));
    CHECK_BETWEEN(xm_einsum_plan_info(plan)->slices, 20, 128);
    xm_einsum_plan_free(plan);
}

TEST(uneven_parts_cover_each_index_once) {
    XTensor *matrices[] = {random_in(test_pool(), XM_SHAPE(3, 59)),
                           random_in(test_pool(), XM_SHAPE(59, 67, 5)),
                           random_in(test_pool(), XM_SHAPE(67, 43))};
    const XSlicedLabel sliced[] = {{'i', 2}, {'j', 2}, {'k', 4}, {'l', 3}, {'m', 2}};
    XEinsumPlan *plan =
        xm_einsum_plan("ij,jkm,kl->lmi", matrices, 3, XM_EINSUM_OPTIONS(.sliced = sliced, .sliced_count = 4));
    CHECK_EQUAL(xm_einsum_plan_info(plan)->slices, 48);
    CHECK_AGREES(xm_add(xm_einsum_run_slices(plan, matrices, 3, 0, 13, NULL, NULL),
                        xm_einsum_run_slices(plan, matrices, 3, 13, 48, NULL, NULL)),
                 xm_einsum("ikm,kl->lmi", xm_einsum("ij,jkm->ikm", matrices[0], matrices[1]), matrices[2]));
    xm_einsum_plan_free(plan);
    CHECK_NULL(
        xm_einsum_plan("ij,jkm,kl->lmi", matrices, 3, XM_EINSUM_OPTIONS(.sliced = sliced, .sliced_count = 5)),
        XM_ERR_ARGUMENT, "more than 4", "uneven");
}

/* Its first 40 vectors make a tensor with an axis for each, which the others take away again. */
static XEinsumPlan *plan_wide_path(XTensor **operands, XEinsumOptions options) {
    int32_t labels[80];
    XEinsumStep steps[79];
    for (int32_t i = 0; i < 80; i++) {
        operands[i] = i == 0 ? FLOATS(1, 2) : operands[0];
        labels[i] = i % 40 * 1000 - 7;
        if (i > 0)
            steps[i - 1] = (XEinsumStep){i == 1 ? 0 : 78 + i, i};
    }
    options.steps = steps;
    options.step_count = 79;
    return xm_einsum_plan_labeled(labels, NULL, 0, operands, 80, &options);
}

TEST(a_tensor_on_the_way_may_have_more_axes_than_a_tensor_can) {
    XTensor *operands[80];
    XEinsumPlan *plan = plan_wide_path(operands, *XM_EINSUM_OPTIONS(.unsliced = true));
    CHECK_EQUAL(xm_einsum_plan_info(plan)->largest, 0x1p40);
    CHECK_NULL(xm_einsum_run(plan, operands, 80), XM_ERR_NO_MEMORY, "unsliced", "1.1e+12 elements");
    xm_einsum_plan_free(plan);

    plan = plan_wide_path(operands, *XM_EINSUM_OPTIONS(.memory = MIB));
    const XEinsumInfo *info = xm_einsum_plan_info(plan);
    CHECK_EQUAL(info->slices, 1LL << info->sliced_count);
    double kept = pow(5, (double)(40 - info->sliced_count));
    CHECK_AGREES(xm_einsum_run_slices(plan, operands, 80, 0, 4, NULL, NULL),
                 xm_scalar_like(operands[0], 25 * kept));
    xm_einsum_plan_free(plan);
}

TEST_WITH(extents_that_are_alive_together_lie_apart, ON_CPU) {
    Extent extents[200];
    for (size_t i = 0; i < COUNT_OF(extents); i++)
        extents[i] = (Extent){i / 2, i / 2 + random_below(i % 9 ? 4 : 60), random_between(1, 50)};
    int64_t size = 0;
    CHECK_OK(extents_place(extents, COUNT_OF(extents), &size));
    for (const Extent *a = extents; a < extents + COUNT_OF(extents); a++) {
        CHECK_BETWEEN(a->offset, 0, size - a->size);
        for (const Extent *b = extents; b < a; b++)
            CHECK(b->last < a->first || b->offset + b->size <= a->offset || a->offset + a->size <= b->offset);
    }
    CHECK(size < 1000);
}

/* ---- plans ---- */

TEST(a_plan_runs_on_new_data_in_any_layout_and_its_ranges_add_up) {
    for (int i = 0; i < 6; i++) {
        TestNetwork *network = i % 2 ? random_circuit(1 << 8, 3, 6) : random_graph(5, 8, 4);
        draw_operands(network, test_pool(), DTYPES[i % 4], false);
        XEinsumPlan *found = plan_network(network, XM_EINSUM_OPTIONS(.least_slices = 12));
        const XEinsumInfo *info = xm_einsum_plan_info(found);
        XEinsumPlan *again = plan_network(
            network, XM_EINSUM_OPTIONS(.steps = info->steps, .step_count = info->step_count,
                                       .sliced = info->sliced, .sliced_count = info->sliced_count));
        CHECK_SAME(run_network(network, again), run_network(network, found));
        draw_operands(network, test_pool(), DTYPES[i % 4], i >= 2);
        int64_t cut = random_between(0, info->slices);
        XTensor *front = xm_einsum_run_slices(found, network->operands, network->count, 0, cut, NULL, NULL);
        XTensor *back =
            xm_einsum_run_slices(again, network->operands, network->count, cut, info->slices, NULL, NULL);
        CHECK_AGREES(xm_add(front, back), network_by_pairs(network));
        xm_einsum_plan_free(found);
        xm_einsum_plan_free(again);
    }
}

TEST(what_slices_share_is_worked_out_once) {
    XTensor *matrices[] = {random_in(test_pool(), XM_SHAPE(50, 60)), random_in(test_pool(), XM_SHAPE(60, 70)),
                           random_in(test_pool(), XM_SHAPE(70, 8))};
    XEinsumPlan *plan =
        xm_einsum_plan("ij,jk,kl->li", matrices, 3,
                       XM_EINSUM_OPTIONS(.steps = &(XEinsumStep){1, 0}, .step_count = 1,
                                         .sliced = &(XSlicedLabel){'l', 4}, .sliced_count = 1));
    const XEinsumInfo *info = xm_einsum_plan_info(plan);
    CHECK_EQUAL(info->slices, 4);
    CHECK_EQUAL(info->shared_multiply_adds, 50 * 60 * 70);
    CHECK_EQUAL(info->multiply_adds, 50 * 60 * 70 + 50 * 70 * 8);
    CHECK_EQUAL(info->largest, 50 * 70);
    const Instruction *instructions = plan->routine.instructions.at;
    double once = 0;
    for (size_t i = 0; i < plan->routine.phase_end[ONCE]; i++)
        once += instructions[i].multiply_adds;
    CHECK_EQUAL(once, 50 * 60 * 70);
    CHECK_AGREES(xm_einsum_run(plan, matrices, 3),
                 xm_transpose(xm_matmul(xm_matmul(matrices[0], matrices[1]), matrices[2]), 0, 1));
    xm_einsum_plan_free(plan);
}

TEST(slices_are_added_in_double_precision) {
    XTensor *terms = FLOATS(0x1p30F, 1, 1, 1, -0x1p30F);
    XEinsumPlan *plan = xm_einsum_plan("i->", &terms, 1,
                                       XM_EINSUM_OPTIONS(.sliced = &(XSlicedLabel){'i'}, .sliced_count = 1));
    CHECK_HOLDS(xm_einsum_run(plan, &terms, 1), &(float){3}, sizeof(float));
    xm_einsum_plan_free(plan);
}

TEST(rescaling_changes_no_bit) {
    for (int i = 0; i < 8; i++) {
        TestNetwork *network = i % 2 ? random_circuit(1 << 15, 4, 8) : random_triangle();
        test_context("network %d", i);
        draw_operands(network, test_pool(), DTYPES[i / 2], false);
        network->output.rank = 0;
        XEinsumPlan *plain = plan_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3 * 2L));
        XEinsumPlan *scaled =
            plan_network(network, XM_EINSUM_OPTIONS(.least_slices = i % 3 * 2L, .rescale = true));
        CHECK_SAME(run_network(network, scaled), run_network(network, plain));
        xm_einsum_plan_free(plain);
        xm_einsum_plan_free(scaled);
    }
}

/* Rows of 1, 2^-30 and 2^30 are multiplied by 2^-9 again and again, and are slices. */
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

typedef struct {
    size_t calls, most_calls, done, total;
} Heard;

static bool hear(void *payload, size_t done, size_t total) {
    Heard *heard = payload;
    CHECK_BETWEEN(done, heard->done, total);
    heard->done = done;
    heard->total = total;
    return ++heard->calls < heard->most_calls;
}

TEST(progress_rises_to_the_whole_and_can_stop_a_run) {
    XTensor *terms = xm_full(test_pool(), XM_F64, XM_SHAPE(5000), 1);
    XEinsumPlan *plan = xm_einsum_plan("i->", &terms, 1,
                                       XM_EINSUM_OPTIONS(.sliced = &(XSlicedLabel){'i'}, .sliced_count = 1));
    Heard heard = {.most_calls = SIZE_MAX};
    CHECK_HOLDS(xm_einsum_run_slices(plan, &terms, 1, 0, 5000, hear, &heard), &(double){5000},
                sizeof(double));
    CHECK(heard.calls > 1 && heard.done == heard.total);
    CHECK_NULL(xm_einsum_run_slices(plan, &terms, 1, 0, 5000, hear, &(Heard){.most_calls = 1}),
               XM_ERR_STOPPED, "stopped");
    xm_einsum_plan_free(plan);
}

typedef struct {
    const TestNetwork *network;
    const XEinsumPlan *plan;
    const XTensor *expected;
} Shared;

static void run_shared_plan(size_t index, void *context) {
    const Shared *shared = context;
    (void)index;
    XScope scope = xm_scope_begin();
    CHECK_SAME(run_network(shared->network, shared->plan), shared->expected);
    xm_scope_end(scope);
}

TEST(threads_share_a_plan) {
    TestNetwork *network = random_circuit(1 << 13, 2, 8);
    draw_operands(network, test_pool(), XM_C64, false);
    XEinsumPlan *plan = plan_network(network, XM_EINSUM_OPTIONS(.least_slices = 2));
    run_threads(3, run_shared_plan, &(Shared){network, plan, run_network(network, plan)});
    xm_einsum_plan_free(plan);
}

TEST(bad_arguments_are_named) {
    XTensor *square = xm_zeros(test_pool(), XM_F32, XM_SHAPE(6, 6));
    XTensor *three[] = {square, square, xm_zeros(test_pool(), XM_F32, XM_SHAPE(5))};
    CHECK_NULL(xm_einsum_many("ij,jk", three, 3), XM_ERR_ARGUMENT, "xm_einsum_many", "a comma");
    CHECK_NULL(xm_einsum_many("ij,jk,k", three, 3), XM_ERR_SHAPE, "label 'k' has the lengths 6 and 5");
    CHECK_NULL(xm_einsum_many(NULL, three, 3), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(xm_einsum_many("", three, 0), XM_ERR_ARGUMENT, "not 0");
    CHECK_NULL(xm_einsum_many("i", (XTensor *[]){I32(1)}, 1), XM_ERR_UNSUPPORTED, "i32");
    CHECK_NULL(xm_einsum_many("ij,ij", (XTensor *[]){square, xm_cast(square, XM_F64)}, 2), XM_ERR_ARGUMENT,
               "f64");
    const int32_t labels[] = {7, -1, -1, 9, 9};
    CHECK_NULL(xm_einsum_labeled(labels, NULL, 0, three, 3), XM_ERR_SHAPE, "label 9", "operand 2");
    CHECK_NULL(xm_einsum_labeled(labels, (int32_t[]){8}, 1, three, 2), XM_ERR_ARGUMENT, "label 8");
    CHECK_NULL(xm_einsum_labeled(labels, (int32_t[]){7, 7}, 2, three, 2), XM_ERR_ARGUMENT, "label 7 twice");
    CHECK_NULL(xm_einsum_labeled(NULL, NULL, 0, three, 2), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(xm_einsum_labeled(labels, NULL, 33, three, 2), XM_ERR_SHAPE, "33 axes");

#define PLAN(...) xm_einsum_plan("ij,jk", three, 2, XM_EINSUM_OPTIONS(__VA_ARGS__))
    CHECK_NULL(PLAN(.steps = &(XEinsumStep){0, 2}, .step_count = 1), XM_ERR_ARGUMENT, "step 0", "tensor 2");
    CHECK_NULL(PLAN(.steps = (XEinsumStep[]){{0, 1}, {0, 2}}, .step_count = 2), XM_ERR_ARGUMENT, "step");
    CHECK_NULL(PLAN(.step_count = 1), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(PLAN(.sliced = &(XSlicedLabel){'j', 7}, .sliced_count = 1), XM_ERR_ARGUMENT, "no 7 parts");
    CHECK_NULL(PLAN(.sliced = &(XSlicedLabel){5}, .sliced_count = 1), XM_ERR_ARGUMENT, "sliced label 5");
    CHECK_NULL(PLAN(.effort = NAN), XM_ERR_ARGUMENT, "effort");
    CHECK_NULL(PLAN(.memory = 100), XM_ERR_NO_MEMORY, "cannot fit", "100 bytes");
    CHECK_NULL(PLAN(.memory = 200), XM_ERR_NO_MEMORY, "cannot fit", "200 bytes");
    XEinsumPlan *plan = PLAN(.seed = 1);
#undef PLAN
    CHECK_NULL(xm_einsum_run(plan, three, 3), XM_ERR_ARGUMENT, "2 operands, not 3");
    CHECK_NULL(xm_einsum_run(plan, three + 1, 2), XM_ERR_SHAPE, "operand 1", "[6, 6]");
    CHECK_NULL(xm_einsum_run_slices(plan, three, 2, 0, 2, NULL, NULL), XM_ERR_ARGUMENT, "1 slices");
    xm_einsum_plan_free(plan);
}
