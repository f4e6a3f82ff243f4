/* xmem/network.h. The checks against NumPy have its specs. */
#include "core/network/extents.h"
#include "test/core/networks.h"
#include "test/support/isa.h"

SUITE("core/network", ON_ALL);

static const XDType DTYPES[] = {XM_C64, XM_F32, XM_C128, XM_F64};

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

TEST(gates_may_be_mostly_zeros) {
    for (int i = 0; i < 8; i++) {
        XScope scope = xm_scope_begin();
        TestNetwork *network =
            random_circuit(test_backend() == ON_GPU && i % 2 ? 1 << 20 : 1 << 16, 4 + i / 2, 4);
        test_context("circuit %d", i);
        draw_operands(network, test_pool(), DTYPES[i % 4], false);
        for (size_t k = 1; k < network->count; k++) {
            XTensor *chance = xm_empty(test_pool(), XM_F32, xm_shape(network->operands[k]));
            CHECK_OK(xm_fill_uniform(chance, 0, 1.15, random_bits()));
            XTensor *kept = xm_cast(xm_scale(xm_floor(chance), 3), DTYPES[i % 4]);
            CHECK_OK(xm_multiply_into(network->operands[k], network->operands[k], kept));
        }
        check_network(network, NULL);
        xm_scope_end(scope);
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

/* The search sees nothing large in these, but their steps copy an operand or multiply it out. */
TEST(it_slices_what_a_step_takes_on_the_way) {
    XTensor *cube = random_in(test_pool(), XM_SHAPE(64, 64, 64));
    XTensor *square = random_in(test_pool(), XM_SHAPE(64, 64));
    for (int i = 0; i < 6; i++) {
        const char *spec = (const char *[]){"ijk,ijk->", "ijk,kij->", "ijk,ki->j"}[i / 2];
        XTensor *operands[] = {cube, i < 4 ? cube : square};
        test_context("%s", spec);
        XEinsumPlan *plan =
            xm_einsum_plan(spec, operands, 2, XM_EINSUM_OPTIONS(.memory = 256 * KIB, .rescale = i % 2));
        CHECK_AGREES(xm_einsum_run(plan, operands, 2), xm_einsum(spec, cube, operands[1]));
        CHECK_BETWEEN(xm_einsum_plan_info(plan)->slices, 1, 64);
        CHECK_BETWEEN(xm_einsum_plan_info(plan)->peak_bytes, 1, 256 * KIB);
        xm_einsum_plan_free(plan);
    }
}

TEST(so_it_does_a_label_that_one_operand_sums) {
    XTensor *x = random_in(test_pool(), XM_SHAPE(9, 9, 9, 9, 9, 9));
    for (int axis = 0; axis < 6; axis++)
        x = xm_slice(x, axis, 0, 8, 1);
    XEinsumPlan *plan = xm_einsum_plan("abcdef->", &x, 1, XM_EINSUM_OPTIONS(.memory = 128 * KIB));
    CHECK_AGREES(xm_einsum_run(plan, &x, 1), xm_sum(xm_cast(x, XM_F64), XM_ALL_AXES));
    xm_einsum_plan_free(plan);
    x = xm_cast(x, XM_BF16);
    CHECK_NULL(xm_einsum_plan("abcdef->", &x, 1, XM_EINSUM_OPTIONS(.memory = 128 * KIB)), XM_ERR_NO_MEMORY,
               "copies of the operands");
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
