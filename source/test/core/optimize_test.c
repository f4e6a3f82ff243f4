/* SGD, clipping, and what all optimizers share: tables, groups and sparse gradients. */
#include "core/optimize/table.h"
#include "tensor/reserve.h"
#include "test/core/reference.h"
#include "test/sim/sim.h"

SUITE("core/optimize", ON_ALL);

static const XAdamW ADAMW = {.rate = 0.05, .beta1 = 0.8, .beta2 = 0.95, .epsilon = 1e-3, .weight_decay = 0.2};
static const XSgd MOMENTUM = {.rate = 0.1, .momentum = 0.7, .weight_decay = 0.3};

static XTensor *row_major(XDType dtype, XShape shape) {
    return array_to_tensor(dtype, array_random(dtype, shape));
}

static XTensor *transposed(XDType dtype, XShape shape) {
    return xm_transpose(row_major(dtype, XM_SHAPE(shape.dim[1], shape.dim[0])), 0, 1);
}

static XTensor *unaligned(XDType dtype, XShape shape) {
    XTensor *flat = row_major(dtype, XM_SHAPE(shape.dim[0] * shape.dim[1] + 1));
    return xm_reshape(xm_slice(flat, 0, 1, INT64_MAX, 1), shape);
}

static XTensor *mostly_zeros(XDType dtype, XShape shape) {
    Array array = array_random(dtype, shape);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] *= random_below(i < 600 ? 3 : 900) == 0;
    return xm_to_sparse(array_to_tensor(dtype, array));
}

typedef XTensor *Form(XDType dtype, XShape shape);

/* Indices of every dtype and form, with more than a tile, odd ends and nothing at all. */
enum { MIXED = 12 };
static const struct {
    XDType dtype;
    int64_t rows, columns;
    Form *weight, *gradient;
} CASES[MIXED] = {
    {XM_F32, 3, TILE / 2 + 1, row_major, row_major},
    {XM_BF16, 3, TILE / 3 + 9, row_major, row_major},
    {XM_F64, 1, 1031, row_major, row_major},
    {XM_F16, 7, 5, transposed, transposed},
    {XM_F32, 0, 4, row_major, row_major},
    {XM_F32, 9, 31, unaligned, row_major},
    {XM_F32, 3, TILE / 2, transposed, random_view},
    {XM_F8_E5M2, 2, 19, row_major, row_major},
    {XM_F32, 40, 50, row_major, mostly_zeros},
    {XM_F64, 6, 7, random_view, mostly_zeros},
    {XM_BF16, 5, 6, random_view, random_view},
    {XM_F32, 1, 1, row_major, row_major},
};

static XShape shape_of(int index) {
    return XM_SHAPE(CASES[index].rows, CASES[index].columns);
}

static void reference_sgd(Array weight, Array gradient, Array velocity, XSgd settings) {
    for (int64_t i = 0; i < weight.count; i++) {
        Value slope = gradient.at[i] + settings.weight_decay * weight.at[i];
        if (settings.momentum > 0) {
            velocity.at[i] = settings.momentum * velocity.at[i] + slope;
            slope = settings.nesterov ? slope + settings.momentum * velocity.at[i] : velocity.at[i];
        }
        weight.at[i] -= settings.rate * slope;
    }
}

TEST(sgd_over_a_mixed_list_matches_the_definition) {
    const XSgd kinds[] = {{0.25}, {0.1, .weight_decay = 0.5}, MOMENTUM, {0.1, 0.9, .nesterov = true}};
    XTensor *weights[MIXED];
    XTensor *gradients[MIXED];
    XTensor *velocities[MIXED];
    for (int i = 0; i < MIXED; i++) {
        weights[i] = CASES[i].weight(CASES[i].dtype, shape_of(i));
        gradients[i] = CASES[i].gradient(CASES[i].dtype, shape_of(i));
        velocities[i] = CASES[i].weight(scalar_wide(CASES[i].dtype), shape_of(i));
    }
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        Array expected[MIXED][2];
        for (int i = 0; i < MIXED; i++) {
            expected[i][0] = array_of(weights[i]);
            expected[i][1] = array_of(velocities[i]);
            reference_sgd(expected[i][0], array_of(gradients[i]), expected[i][1], kinds[kind]);
        }
        CHECK_OK(xm_sgd(weights, gradients, kind == 0 ? NULL : velocities, MIXED, kinds[kind]));
        for (int i = 0; i < MIXED; i++) {
            test_context("settings %zu, tensor %d", kind, i);
            double tolerance = 4 * epsilon_of(scalar_wide(CASES[i].dtype));
            CHECK_CLOSE(weights[i], expected[i][0], epsilon_of(CASES[i].dtype) / 2 + tolerance);
            CHECK_CLOSE(velocities[i], expected[i][1], tolerance);
        }
    }
}

static Array lanes_of(const XTensor *tensor) {
    Array array = array_zeros(XM_SHAPE(xm_element_count(tensor) * 3));
    float *numbers = test_buffer((size_t)array.count * sizeof *numbers);
    CHECK_OK(xm_read(tensor, numbers, (size_t)array.count * sizeof *numbers));
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] = numbers[i];
    return array;
}

TEST(adamw_takes_a_transposed_sparse_gradient_with_lanes_as_it_takes_a_dense_one) {
    XDType dtype = XM_VEC(XM_F32, 3);
    XTensor *sparse = xm_sparse(test_pool(), dtype, XM_SHAPE(4, 5), 3, (int64_t[]){19, 0, 7},
                                (float[]){1, 2, 3, -4, 5, 6, 7, 0, -9});
    XTensor *gradients[] = {xm_transpose(sparse, 0, 1), xm_to_dense(xm_transpose(sparse, 0, 1))};
    XTensor *state[3][2];
    for (int i = 0; i < 6; i++)
        state[i / 2][i % 2] = xm_full(test_pool(), dtype, XM_SHAPE(5, 4), 0.5);
    CHECK_OK(xm_adamw(state[0], gradients, state[1], state[2], 2, 3, ADAMW));
    for (int role = 0; role < 3; role++)
        CHECK_CLOSE(array_to_tensor(XM_F32, lanes_of(state[role][0])), lanes_of(state[role][1]), 1e-6);
    CHECK_NEAR(creal(lanes_of(state[1][0]).at[0]), 0.8 * 0.5 + 0.2 * -4, 1e-6);
}

TEST(indices_that_overlap_take_effect_in_their_order) {
    enum { LENGTH = 3 * TILE };
    XTensor *a = xm_full(test_pool(), XM_F32, XM_SHAPE(LENGTH), 8);
    XTensor *b = xm_full(test_pool(), XM_F32, XM_SHAPE(LENGTH), 2);
    XTensor *ones = xm_full(test_pool(), XM_F32, XM_SHAPE(LENGTH), 1);
    CHECK_OK(xm_sgd((XTensor *[]){a, a, b, a}, (XTensor *[]){b, ones, a, b}, NULL, 4, (XSgd){.rate = 1}));
    CHECK_SAME(b, xm_full(test_pool(), XM_F32, XM_SHAPE(LENGTH), 2 - 5));
    CHECK_SAME(a, xm_full(test_pool(), XM_F32, XM_SHAPE(LENGTH), 5 + 3));
}

TEST(a_list_may_mix_devices) {
    XTensor *weights[3];
    XTensor *gradients[3];
    for (int i = 0; i < 3; i++) {
        XMem *pool = i == 1 ? host_pool() : test_pool();
        weights[i] = xm_full(pool, XM_F32, XM_SCALAR, 10);
        gradients[i] = xm_full(pool, XM_F32, XM_SCALAR, i + 1);
    }
    CHECK_OK(xm_sgd(weights, gradients, NULL, 3, (XSgd){.rate = 2}));
    for (int i = 0; i < 3; i++)
        CHECK_HOLDS(weights[i], (float[]){(float)(8 - 2 * i)}, sizeof(float));
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_clip_norm(gradients, 3, 1), XM_ERR_ARGUMENT, "devices", "gradients[1]");
}

TEST(sgd_names_what_is_wrong_and_changes_nothing) {
    XTensor *weights[] = {f32_tensor(XM_SCALAR, (float[]){1}), row_major(XM_F32, XM_SHAPE(2))};
    XTensor *gradients[] = {xm_clone(weights[0]), xm_clone(weights[1])};
    XTensor *velocities[] = {xm_clone(weights[0]), weights[1]};
    CHECK_FAILS(xm_sgd(weights, gradients, NULL, 2, (XSgd){-1}), XM_ERR_ARGUMENT, "xm_sgd", "rate is -1");
    CHECK_FAILS(xm_sgd(weights, gradients, velocities, 2, (XSgd){1, NAN}), XM_ERR_ARGUMENT,
                "momentum is nan");
    CHECK_FAILS(xm_sgd(weights, gradients, NULL, 2, MOMENTUM), XM_ERR_ARGUMENT, "velocities is NULL");
    CHECK_FAILS(xm_sgd(weights, gradients, velocities, 2, MOMENTUM), XM_ERR_ARGUMENT, "overlap",
                "velocities[1]");
    velocities[1] = xm_to_sparse(weights[1]);
    CHECK_FAILS(xm_sgd(weights, gradients, velocities, 2, MOMENTUM), XM_ERR_UNSUPPORTED, "sparse");
    CHECK_HOLDS(weights[0], (float[]){1}, sizeof(float));
}

/* ---- clipping ---- */

TEST(clipping_scales_a_mixed_list_to_the_norm) {
    XTensor *gradients[MIXED];
    Array expected[MIXED];
    double squares = 0;
    for (int i = 0; i < MIXED; i++) {
        gradients[i] = (i == 5 ? unaligned : CASES[i].gradient)(CASES[i].dtype, shape_of(i));
        expected[i] = array_of(gradients[i]);
        for (int64_t k = 0; k < expected[i].count; k++)
            squares += creal(expected[i].at[k] * expected[i].at[k]);
    }
    Array norm = {XM_SCALAR, 1, (Value[]){sqrt(squares)}};
    CHECK_CLOSE(xm_clip_norm(gradients, MIXED, INFINITY), norm, 1e-13);
    CHECK_CLOSE(xm_clip_norm(gradients, MIXED, 1.01 * sqrt(squares)), norm, 1e-13);
    for (int i = 0; i < MIXED; i++)
        CHECK_CLOSE(gradients[i], expected[i], 0);

    CHECK_CLOSE(xm_clip_norm(gradients, MIXED, 0.3 * sqrt(squares)), norm, 1e-13);
    for (int i = 0; i < MIXED; i++) {
        test_context("tensor %d", i);
        for (int64_t k = 0; k < expected[i].count; k++)
            expected[i].at[k] *= 0.3;
        CHECK_CLOSE(gradients[i], expected[i], fmax(epsilon_of(CASES[i].dtype) / 4, 1e-13));
    }
}

TEST(clipping_meets_extremes) {
    XTensor *huge = f32_tensor(XM_SHAPE(2), (float[]){0x3p100F, -0x4p100F});
    XTensor *kept = xm_clone(huge);
    CHECK_HOLDS(xm_clip_norm(&huge, 1, 10), (float[]){0x5p100F}, sizeof(float));
    CHECK_HOLDS(huge, ((float[]){6, -8}), 2 * sizeof(float));
    CHECK_HOLDS(kept, ((float[]){0x3p100F, -0x4p100F}), 2 * sizeof(float));

    const float faults[] = {INFINITY, NAN};
    for (int i = 0; i < 2; i++) {
        XTensor *list[] = {huge, f32_tensor(XM_SCALAR, &faults[i])};
        CHECK_CLOSE(xm_clip_norm(list, 2, 1), ((Array){XM_SCALAR, 1, (Value[]){faults[i]}}), 0);
        CHECK_HOLDS(huge, ((float[]){6, -8}), 2 * sizeof(float));
    }
    XTensor *zeros = xm_zeros(test_pool(), XM_F32, XM_SCALAR);
    CHECK_HOLDS(xm_clip_norm(&zeros, 1, 0), (float[]){0}, sizeof(float));
    CHECK_HOLDS(zeros, (float[]){0}, sizeof(float));
    CHECK_HOLDS(xm_clip_norm(NULL, 0, 1), (float[]){0}, sizeof(float));
}

TEST(clipping_takes_f64_whose_squares_are_out_of_range) {
    const double sizes[] = {1e155, 1e300, 1e-170, 1e-300};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        test_context("%g", sizes[i]);
        XTensor *list[] = {xm_full(test_pool(), XM_F64, XM_SHAPE(10000 - 199), sizes[i]),
                           xm_zeros(test_pool(), XM_F32, XM_SHAPE(5)), scattered_view(XM_F64, XM_SHAPE(199))};
        CHECK_OK(xm_fill(list[2], -sizes[i]));
        XTensor *norm = xm_clip_norm(list, COUNT_OF(list), 50 * sizes[i]);
        CHECK_NEAR(creal(array_of(norm).at[0]) / sizes[i], 100, 1e-10);
        CHECK_NEAR(creal(array_of(list[0]).at[TILE]) / sizes[i], 0.5, 1e-12);
    }
}

TEST(clipping_names_what_is_wrong_and_changes_nothing) {
    XTensor *list[] = {f32_tensor(XM_SCALAR, (float[]){5}), xm_zeros(test_pool(), XM_I32, XM_SCALAR)};
    CHECK_NULL(xm_clip_norm(list, 1, -1), XM_ERR_ARGUMENT, "xm_clip_norm", "at most -1");
    CHECK_NULL(xm_clip_norm(list, 1, NAN), XM_ERR_ARGUMENT, "nan");
    CHECK_NULL(xm_clip_norm(NULL, 1, 1), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(xm_clip_norm(list, 2, 1), XM_ERR_UNSUPPORTED, "i32");
    list[1] = xm_expand(xm_clone(list[0]), XM_SHAPE(2));
    CHECK_NULL(xm_clip_norm(list, 2, 1), XM_ERR_ARGUMENT, "xm_clip_norm");
    CHECK_HOLDS(list[0], (float[]){5}, sizeof(float));
}

TEST(a_tape_refuses_a_loss_that_depends_on_a_step_or_a_clip) {
    for (int clips = 0; clips < 2; clips++) {
        XTensor *list[] = {row_major(XM_F32, XM_SHAPE(3)), row_major(XM_F32, XM_SHAPE(3))};
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(list, 1);
        CHECK(clips ? xm_clip_norm(list, 2, 1) != NULL : xm_sgd(list + 1, list, NULL, 1, (XSgd){1}) == XM_OK);
        CHECK_FAILS(xm_backward(tape, xm_sum(list[1], XM_ALL_AXES), &gradient), XM_ERR_UNSUPPORTED,
                    clips ? "xm_clip_norm" : "xm_sgd");
    }
}

/* ---- groups ---- */

enum { LONG = 2 * TABLE_ROOM + 5 };

typedef struct {
    XTensor *of[MOST_ROLES][LONG];
    XTensor *norm;
} Model;

static Model *trained_in(XMem *pool) {
    Model *model = test_buffer(sizeof *model);
    for (int role = 0; role < MOST_ROLES; role++) {
        for (int i = 0; i < LONG; i++) {
            model->of[role][i] = xm_empty(pool, XM_F32, XM_SHAPE(i % 50 == 0 ? TILE + 77 : 1 + 7 * i));
            CHECK_OK(xm_fill_uniform(model->of[role][i], 0, 1, (uint64_t)(role * LONG + i)));
        }
    }
    model->norm = xm_clip_norm(model->of[GRADIENT], LONG, 50);
    CHECK_OK(xm_sgd(model->of[VALUE], model->of[GRADIENT], model->of[MEAN], LONG, MOMENTUM));
    CHECK_OK(
        xm_adamw(model->of[VALUE], model->of[GRADIENT], model->of[MEAN], model->of[SQUARE], LONG, 2, ADAMW));
    return model;
}

TEST(a_long_list_gives_the_same_bits_in_a_pool_that_holds_little_of_it) {
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 256 * KIB, .spill_to = pinned_pool()));
    const Model *roomy = trained_in(test_pool());
    const Model *spilled = trained_in(tight);
    CHECK(xm_pool_stat(tight, XM_SPILL_IN_BYTES) > MIB);
    CHECK_SAME(spilled->norm, roomy->norm);
    for (int role = 0; role < MOST_ROLES; role++)
        for (int i = 0; i < LONG; i++)
            CHECK_SAME(spilled->of[role][i], roomy->of[role][i]);
    CHECK_CLOSE(xm_clip_norm(roomy->of[GRADIENT], LONG, INFINITY), ((Array){XM_SCALAR, 1, (Value[]){50}}),
                1e-6);
}

/* Of a step on 128 weights and gradients of 1 KiB each. */
static size_t launches_in(XMem *pool, bool packed) {
    XTensor *lists[2][128];
    for (int i = 0; i < 256; i++)
        lists[i / 128][i % 128] = xm_zeros(pool, XM_F32, XM_SHAPE(256));
    if (packed)
        CHECK_MADE(xm_pack(lists[1], 128));
    size_t before = sim_call_count(SIM_KERNEL);
    CHECK_OK(xm_sgd(lists[0], lists[1], NULL, 128, (XSgd){1}));
    return sim_call_count(SIM_KERNEL) - before;
}

TEST_WITH(a_launch_takes_a_full_table_or_what_a_pool_that_spills_likes_to_hold, ON_SIM) {
    XMem *spilling = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = MIB, .spill_to = pinned_pool()));
    CHECK_EQUAL(launches_in(test_pool(), false), 128 / TABLE_ROOM);
    CHECK_EQUAL(launches_in(test_pool(), true), 128 / TABLE_ROOM);
    CHECK_EQUAL(launches_in(spilling, false), 256 * KIB / group_bytes(spilling));
}

TEST(an_index_that_cannot_fit_fails_the_step_before_any_other_changes) {
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 256 * KIB, .spill_to = pinned_pool()));
    XTensor *lists[3][2];
    for (int i = 0; i < 6; i++) /* with gaps, which keep it from going in parts */
        lists[i / 2][i % 2] =
            xm_slice(xm_full(tight, XM_F32, XM_SHAPE(i % 2 ? 25000 : 1), 1), 0, 0, INT64_MAX, 2);
    CHECK_FAILS(xm_sgd(lists[0], lists[1], lists[2], 2, MOMENTUM), XM_ERR_NO_MEMORY, "cannot fit");
    lists[2][1] = xm_clone(lists[0][1]); /* they would fit if they went on sharing their data */
    CHECK_FAILS(xm_sgd(lists[0], lists[1], lists[2], 2, MOMENTUM), XM_ERR_NO_MEMORY, "cannot fit");
    CHECK_HOLDS(lists[0][0], (float[]){1}, sizeof(float));
}
