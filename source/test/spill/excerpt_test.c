/* Calls that work in parts, through tensors that do not fit in their pool together. */
#include "test/sim/sim.h"
#include "test/spill/support.h"

SUITE("spill/excerpt", ON_ALL);

static XTensor *normal(XMem *pool, XDType dtype, XShape shape, uint64_t seed) {
    XTensor *tensor = xm_empty(pool, dtype, shape);
    CHECK_OK(xm_fill_normal(tensor, 0, 1, seed));
    return tensor;
}

static void check_same_bits(const XTensor *actual, const XTensor *expected) {
    size_t bytes = (size_t)xm_element_count(expected) * xm_dtype_size(xm_dtype(expected));
    void *values = test_buffer(bytes);
    CHECK_OK(xm_read(expected, values, bytes));
    CHECK_HOLDS(actual, values, bytes);
}

/* ---- optimizers ---- */

enum { WEIGHTS, GRADIENTS, MEANS, SQUARES, ROLES };
enum { INDICES = 3 };

typedef struct {
    XTensor *list[ROLES][INDICES];
} Run;

/* The large tensors stand between small ones, are transposed, and begin at an odd element. */
static Run begin_run(XMem *pool, XDType scalar, uint32_t lanes, size_t large_bytes) {
    Run run;
    XDType wide = scalar == XM_F64 ? XM_F64 : XM_F32;
    int64_t large = (int64_t)(large_bytes / xm_dtype_size(XM_VEC(wide, lanes)) / 3);
    for (int role = 0; role < ROLES; role++) {
        for (int i = 0; i < INDICES; i++) {
            XShape shape = XM_SHAPE(i == 1 ? large : 5, 3);
            XTensor *all = role < MEANS ? normal(pool, XM_VEC(scalar, lanes), shape, (uint64_t)role)
                                        : xm_zeros(pool, XM_VEC(wide, lanes), shape);
            run.list[role][i] = xm_transpose(xm_slice(all, 0, 1, INT64_MAX, 1), 0, 1);
        }
    }
    return run;
}

static XStatus take_step(const Run *run, int64_t step) {
    XTensor *const(*list)[INDICES] = run->list;
    if (step % 3 == 0)
        return xm_sgd(list[WEIGHTS], list[GRADIENTS], list[MEANS], INDICES, (XSgd){0.01, 0.9, .step = step});
    return xm_adamw(list[WEIGHTS], list[GRADIENTS], list[MEANS], list[SQUARES], INDICES, step,
                    (XAdamW){1e-3, 0.9, 0.999, 1e-8, 0.01});
}

static void check_same_runs(const Run *actual, const Run *expected) {
    for (int role = 0; role < ROLES; role++)
        for (int i = 0; i < INDICES; i++)
            check_same_bits(xm_transpose(actual->list[role][i], 0, 1),
                            xm_transpose(expected->list[role][i], 0, 1));
}

static void check_steps(XMem *pool, XDType scalar, uint32_t lanes, size_t large_bytes) {
    XScope scope = xm_scope_begin();
    Run tight = begin_run(pool, scalar, lanes, large_bytes);
    Run free = begin_run(test_pool(), scalar, lanes, large_bytes);
    for (int64_t step = 1; step <= 4; step++) {
        queue_slow_work();
        CHECK_OK(take_step(&tight, step));
        CHECK_OK(take_step(&free, step));
        CHECK_OK(xm_pool_step(pool));
    }
    check_same_runs(&tight, &free);
    xm_scope_end(scope);
}

TEST(an_optimizer_needs_room_for_one_tensor_and_changes_no_bit) {
    XMem *pool = pool_spilling_to(pinned_pool());
    check_steps(pool, XM_F32, 1, LIMIT / 2);
    check_steps(pool, XM_BF16, 1, LIMIT * 9 / 10);
    check_steps(pool, XM_F64, 3, LIMIT / 2);
    CHECK_WITHIN_LIMIT(pool, LIMIT);
}

TEST(parts_may_be_shorter_than_a_tile) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 96 * KIB, .spill_to = host_pool()));
    check_steps(pool, XM_F16, 1, 48 * KIB);
    check_steps(pool, XM_F32, 1, 48 * KIB);
}

TEST(parts_reach_through_two_tiers) {
    XMem *middle = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = host_pool()));
    check_steps(pool_spilling_to(middle), XM_BF16, 1, LIMIT / 2);
    CHECK_WITHIN_LIMIT(middle, LIMIT);
}

TEST(the_tensors_may_share_a_pack_or_lie_in_other_pools) {
    XMem *pool = pool_spilling_to(pinned_pool());
    Run tight = begin_run(pool, XM_F32, 1, LIMIT / 5);
    Run free = begin_run(test_pool(), XM_F32, 1, LIMIT / 5);
    CHECK_MADE(xm_pack((XTensor *[]){tight.list[MEANS][1], tight.list[SQUARES][1]}, 2));
    CHECK_OK(xm_flush(tight.list[GRADIENTS], INDICES, test_pool()));
    for (int64_t step = 1; step <= 2; step++) {
        crowd_out(pool);
        CHECK_OK(take_step(&tight, step));
        CHECK_OK(take_step(&free, step));
    }
    check_same_runs(&tight, &free);
}

TEST(a_step_in_parts_spares_a_clone_and_drops_a_mirror) {
    XMem *pool = pool_spilling_to(pinned_pool());
    Run tight = begin_run(pool, XM_F32, 1, LIMIT / 2);
    Run free = begin_run(test_pool(), XM_F32, 1, LIMIT / 2);
    XTensor *clone = xm_clone(tight.list[WEIGHTS][1]);
    XTensor *before = xm_clone(free.list[WEIGHTS][1]);
    CHECK_OK(xm_mirror(&tight.list[MEANS][1], 1, host_pool()));
    CHECK_OK(take_step(&tight, 1));
    CHECK_OK(take_step(&free, 1));
    check_same_runs(&tight, &free);
    check_same_bits(xm_transpose(clone, 0, 1), xm_transpose(before, 0, 1));
}

/* The lower pool has room for more and more of the state, until the step succeeds. */
TEST(for_want_of_room_or_records_all_parts_change_or_none) {
    size_t failures = 0;
    for (size_t attempt = 0; attempt < 12; attempt++) {
        test_context("attempt %zu", attempt);
        XScope scope = xm_scope_begin();
        const size_t large = 64 * KIB;
        size_t below = attempt < 6 ? 2 * large + attempt * large / 2 + 8 * KIB : 0;
        XMem *lower = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = below));
        XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * large, .spill_to = lower));
        Run tight = begin_run(pool, XM_F32, 1, large + KIB);
        Run free = begin_run(test_pool(), XM_F32, 1, large + KIB);
        malloc_fail_nth(attempt < 6 ? 0 : attempt - 5);
        XStatus status = take_step(&tight, 1);
        malloc_stop_failing();
        failures += status != XM_OK;
        CHECK(status == XM_OK ? take_step(&free, 1) == XM_OK : status == XM_ERR_NO_MEMORY);
        for (int role = 0; role < ROLES; role++)
            CHECK_OK(xm_flush(tight.list[role], INDICES, test_pool()));
        check_same_runs(&tight, &free);
        xm_scope_end(scope);
    }
    CHECK_BETWEEN(failures, 1, 11);
}

/* ---- gathering ---- */

/* For a table of over half the limit, which another of its size sends away. */
static XTensor *spilled_copy(XMem *pool, const XTensor *table) {
    XTensor *copy = xm_clone(table);
    CHECK_OK(xm_flush(&copy, 1, pool));
    xm_release(
        xm_empty(pool, XM_U8, XM_SHAPE(xm_element_count(table) * (int64_t)xm_dtype_size(xm_dtype(table)))));
    return copy;
}

static XTensor *some_indices(XMem *pool, XDType dtype) {
    int64_t values[] = {0, -1, 7, 7, -8, 3, 5, 1, 2, 4, -2, 6};
    return xm_transpose(xm_cast(xm_from_host(pool, XM_I64, XM_SHAPE(3, 4), values), dtype), 0, 1);
}

static void check_gather(XTensor *tight, XTensor *free, int axis, const XTensor *indices) {
    queue_slow_work();
    check_same_bits(xm_gather(tight, axis, indices), xm_gather(free, axis, indices));
}

/* Parts end within rows, and within elements of three lanes. */
static void check_gathers(XMem *pool, XDType dtype) {
    XScope scope = xm_scope_begin();
    XShape shape = XM_SHAPE((int64_t)(LIMIT / 8800 / xm_dtype_size(dtype)), 100, 88);
    XTensor *free = normal(test_pool(), dtype, shape, 1);
    XTensor *tight = spilled_copy(pool, free);
    (void)spilled_copy(pool, free); /* which pushes the first out of a middle tier */
    for (int axis = 0; axis < 3; axis++) {
        XTensor *indices = some_indices(axis ? pool : test_pool(), axis ? XM_I8 : XM_I64);
        check_gather(xm_slice(tight, 2, 0, 9, 1), xm_slice(free, 2, 0, 9, 1), axis, xm_select(indices, 0, 1));
        check_gather(xm_transpose(xm_slice(tight, 1, 1, 99, 3), 0, 2),
                     xm_transpose(xm_slice(free, 1, 1, 99, 3), 0, 2), axis, indices);
    }
    XTensor *every_fourth = xm_range(pool, XM_U16, 0, (double)shape.dim[0], 4);
    Moved before = moved_so_far(pool);
    check_gather(tight, free, 0, every_fourth);
    CHECK_EQUAL(moved_since(pool, before).misses, 0);
    xm_scope_end(scope);
}

TEST(a_table_that_fills_the_limit_is_gathered_from_in_any_tier) {
    XMem *middle = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = host_pool()));
    XMem *tiers[] = {pinned_pool(), host_pool(), peer_pool(), middle};
    XDType dtypes[] = {XM_F32, XM_VEC(XM_F32, 3), XM_BF16, XM_F64};
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        test_context("tier %zu", i);
        XMem *pool = pool_spilling_to(tiers[i]);
        check_gathers(pool, dtypes[i]);
        CHECK_WITHIN_LIMIT(pool, LIMIT);
    }
}

static XStatus gather_and_wait(const XTensor *table, const XTensor *indices) {
    return xm_gather(table, 0, indices) ? xm_sync(test_device()) : xm_last_status();
}

TEST(a_spilled_table_refuses_the_same_indices) {
    XMem *tiers[] = {pinned_pool(), host_pool()};
    XTensor *free = xm_zeros(test_pool(), XM_U8, XM_SHAPE(600, 3000));
    XTensor *low = xm_from_host(test_pool(), XM_I16, XM_SHAPE(3), (int16_t[]){599, -600, -601});
    XTensor *high = xm_from_host(test_pool(), XM_U32, XM_SHAPE(2), (uint32_t[]){0, 600});
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        XTensor *table = spilled_copy(pool_spilling_to(tiers[i]), free);
        CHECK_FAILS(gather_and_wait(table, low), XM_ERR_ARGUMENT, "place 2 is -601, outside the 600");
        CHECK_FAILS(gather_and_wait(table, high), XM_ERR_ARGUMENT, "place 1 is 600, outside the 600");
        CHECK_OK(gather_and_wait(table, xm_slice(low, 0, 0, 2, 1)));
    }
}

TEST(a_table_may_share_a_pack_with_its_indices) {
    XMem *tiers[] = {pinned_pool(), host_pool()};
    XTensor *free = normal(test_pool(), XM_F32, XM_SHAPE(300, 1024), 1);
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        XMem *pool = pool_spilling_to(tiers[i]);
        XTensor *both[] = {spilled_copy(pool, free), xm_range(pool, XM_I32, 0, 300, 50)};
        xm_release(xm_pack(both, 2));
        crowd_out(pool);
        check_gather(both[0], free, 0, both[1]);
    }
}

TEST(a_loop_moves_only_the_rows_that_it_picks) {
    XMem *pool = pool_spilling_to(pinned_pool());
    XTensor *table = normal(pool, XM_F32, XM_SHAPE(256, 1024), 1);
    XTensor *token = xm_from_host(test_pool(), XM_I32, XM_SHAPE(1), &(int32_t){200});
    XTensor *layer = normal(pool, XM_F32, XM_SHAPE(1024, 384), 2);
    Moved before = {0};
    for (int pass = 0; pass < 5; pass++) {
        XScope scope = xm_scope_begin();
        before = moved_so_far(pool);
        CHECK_MADE(xm_add(xm_gather(table, 0, token), xm_select(layer, 1, 0)));
        xm_scope_end(scope);
        CHECK_OK(xm_pool_step(pool));
    }
    CHECK_EQUAL(moved_since(pool, before).in, 1024 * sizeof(float));
    CHECK_EQUAL(moved_since(pool, before).misses, 0);
}

static void fail_nth_device_call(size_t n) {
    sim_fail_nth(SIM_ANY_CALL, n);
}

static void sweep_gather(XMem *tier, void (*fail_nth)(size_t), bool (*stop_failing)(void)) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 32 * KIB, .spill_to = tier));
    XTensor *free = normal(test_pool(), XM_F32, XM_SHAPE(32, 256), 1);
    XTensor *table = spilled_copy(pool, free);
    XTensor *indices = some_indices(pool, XM_I32);
    XTensor *expected = xm_gather(free, 0, indices);
    size_t refusals = 0;
    for (size_t n = 1, reached = true; reached; n++) {
        test_context("step %zu", n);
        fail_nth(n);
        XTensor *result = xm_gather(table, 0, indices);
        reached = stop_failing();
        CHECK(result || reached);
        refusals += !result;
        result = result ? result : xm_gather(table, 0, indices);
        check_same_bits(result, expected);
        xm_release(result);
    }
    CHECK(refusals > 0);
}

TEST_WITH(a_gather_from_a_spilled_table_survives_each_fault, ON_CPU | ON_SIM) {
    XMem *tiers[] = {pinned_pool(), host_pool()};
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        sweep_gather(tiers[i], malloc_fail_nth, malloc_stop_failing);
        if (test_backend() == ON_SIM)
            sweep_gather(tiers[i], fail_nth_device_call, sim_stop_failing);
    }
}

/* ---- a tied embedding ---- */

enum { TOKENS = 6 };

/* Of f32. */
static size_t room_for_two(XShape shape) {
    return 2 * shape_count(shape) * sizeof(float);
}

/* Adds the gradient of a loss that reads the table at both ends. */
static XTensor *add_gradient(XTensor *table, XDType dtype, XTensor **gradient) {
    XTensor *tokens =
        xm_from_host(xm_pool_of(table), XM_I32, XM_SHAPE(TOKENS), (int32_t[]){0, 9000, 5, 9000, 20000, 1});
    XTape *tape = xm_tape_begin(&table, 1);
    XTensor *x = xm_cast(xm_gather(table, 0, tokens), dtype);
    XTensor *losses = xm_linear_cross_entropy(xm_scale(x, 0.1), xm_transpose(table, 0, 1), tokens);
    CHECK_OK(xm_backward(tape, xm_sum(losses, XM_ALL_AXES), gradient));
    return losses;
}

TEST(twice_a_tied_embedding_is_room_enough_to_accumulate_its_gradients) {
    const XShape shape = XM_SHAPE(24576, 32);
    const size_t limit = room_for_two(shape);
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit, .spill_to = pinned_pool()));
    XTensor *tables[] = {normal(pool, XM_F32, shape, 1), normal(test_pool(), XM_F32, shape, 1)};
    XTensor *gradients[2] = {NULL};
    for (int batch = 0; batch < 2; batch++) {
        XDType dtype = batch == 0 ? XM_F32 : XM_BF16;
        check_same_bits(add_gradient(tables[0], dtype, &gradients[0]),
                        add_gradient(tables[1], dtype, &gradients[1]));
    }
    check_same_bits(gradients[0], gradients[1]);
    CHECK_WITHIN_LIMIT(pool, limit);
}

static XTensor *output_gradient(XMem *pool, XShape shape, int64_t rows) {
    XTensor *weight = normal(pool, XM_F32, shape, 1);
    XTensor *x = normal(pool, XM_F32, XM_SHAPE(rows, shape.dim[1]), 2);
    XTensor *labels = xm_range(pool, XM_I32, 0, (double)rows, 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&weight, 1);
    XTensor *losses = xm_linear_cross_entropy(x, xm_transpose(weight, 0, 1), labels);
    CHECK_OK(xm_backward(tape, xm_sum(losses, XM_ALL_AXES), &gradient));
    return gradient;
}

TEST(twice_a_small_output_layer_is_room_enough_for_logits_that_outgrow_it) {
    const XShape shape = XM_SHAPE(test_device() == XM_CPU ? 1001 : 8001, 64); /* beside a workspace */
    const size_t limit = room_for_two(shape);
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit, .spill_to = pinned_pool()));
    check_same_bits(output_gradient(pool, shape, 128), output_gradient(test_pool(), shape, 128));
}
