/* The tape itself: its sources and gradients, its end, and all that must fail rather than be wrong. */
#include "test/grad/differences.h"
#include "test/spill/support.h"

SUITE("grad/tape", ON_ALL);

#define LIST(...) ((XTensor *[]){__VA_ARGS__})

static XTensor *total(const XTensor *x) {
    return xm_sum(x, XM_ALL_AXES);
}

static XTensor *sum_of_squares(const XTensor *x) {
    return total(xm_square(x));
}

/* ---- sources and their gradients ---- */

TEST(a_source_that_the_loss_does_not_depend_on_gets_zeros) {
    XTensor *sources[] = {FLOATS(1, 2), FLOATS(3), xm_zeros(test_pool(), XM_F32, XM_SHAPE(0, 2))};
    XTensor *gradients[3] = {NULL};
    XTape *tape = xm_tape_begin(sources, 3);
    CHECK_MADE(xm_exp(sources[1]));
    CHECK_OK(xm_backward(tape, xm_add(sum_of_squares(sources[0]), total(sources[2])), gradients));
    CHECK_SAME(gradients[0], FLOATS(2, 4));
    CHECK_SAME(gradients[1], FLOATS(0));
    CHECK_SAME(gradients[2], sources[2]);
    CHECK_OK(xm_backward(xm_tape_begin(NULL, 0), sources[1], NULL));
}

TEST(a_source_may_be_the_loss) {
    XTensor *x = xm_slice(FLOATS(5, 6, 7), 0, 1, 2, 1);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(xm_tape_begin(&x, 1), x, &gradient));
    CHECK_SAME(gradient, FLOATS(1));
}

TEST(sources_that_repeat_or_overlap_get_gradients_of_their_own) {
    XTensor *x = FLOATS(1, 2, 3);
    XTensor *y = FLOATS(0, 0, 0);
    XTensor *gradients[4] = {NULL};
    XTape *tape = xm_tape_begin(LIST(x, xm_slice(x, 0, 1, 3, 1), x, y), 4);
    CHECK_OK(xm_backward(tape, sum_of_squares(xm_add(x, y)), gradients));
    CHECK_SAME(gradients[1], FLOATS(4, 6));
    for (int i = 0; i < 4; i++) {
        CHECK_SAME(gradients[i], i == 1 ? FLOATS(4, 6) : FLOATS(2, 4, 6));
        CHECK_OK(xm_fill(gradients[i], -1));
    }
}

TEST(a_view_from_before_the_tape_stands_for_the_same_elements) {
    XTensor *matrix = f32_tensor(XM_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    XTensor *column = xm_select(matrix, 1, 0);
    XTensor *turned = xm_transpose(matrix, 0, 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&turned, 1);
    CHECK_OK(xm_backward(tape, xm_add(sum_of_squares(column), total(matrix)), &gradient));
    CHECK_SAME(gradient, f32_tensor(XM_SHAPE(2, 2), (float[]){3, 7, 1, 1}));
}

TEST(the_rest_of_a_sliced_source_is_constant) {
    XTensor *whole = FLOATS(4, 9);
    XTensor *x = xm_slice(whole, 0, 0, 1, 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *root = xm_cholesky(xm_reshape(xm_slice(whole, 0, 1, 2, 1), XM_SHAPE(1, 1)));
    CHECK_OK(xm_backward(tape, xm_multiply(x, root), &gradient));
    CHECK_SAME(gradient, FLOATS(3));
}

TEST(a_pack_and_its_members_are_the_same_elements) {
    XTensor *a = FLOATS(1, 2);
    XTensor *b = FLOATS(3);
    XTensor *frozen = FLOATS(5);
    XTensor *flat = xm_pack(LIST(frozen, a, b), 3);
    XTensor *outer = xm_pack(LIST(FLOATS(7), flat), 2);
    for (int with_pack = 0; with_pack < 2; with_pack++) {
        XTensor *gradients[4] = {NULL};
        XTape *tape = xm_tape_begin(LIST(a, b, a, flat), with_pack ? 4 : 3);
        XTensor *loss = xm_add(xm_add(sum_of_squares(flat), total(outer)), total(xm_multiply(a, frozen)));
        CHECK_OK(xm_backward(tape, loss, gradients));
        CHECK_SAME(gradients[0], FLOATS(8, 10));
        CHECK_SAME(gradients[1], FLOATS(7));
        CHECK_SAME(gradients[2], FLOATS(8, 10));
        if (with_pack)
            CHECK_SAME(xm_slice(gradients[3], 0, 0, 2, 1), FLOATS(14, 1));
    }
}

TEST(given_gradients_are_added_to) {
    XTensor *sources[] = {FLOATS(1, 2), FLOATS(3), FLOATS(4)};
    XTensor *gradients[] = {FLOATS(10, 20), FLOATS(30), FLOATS(40)};
    XTensor *before = xm_clone(gradients[0]);
    XTensor *flat = xm_pack(gradients + 1, 2);
    for (int pass = 0; pass < 2; pass++) {
        XTape *tape = xm_tape_begin(sources, 3);
        CHECK_OK(xm_backward(tape, total(xm_multiply(sources[0], sources[1])), gradients));
    }
    CHECK_SAME(gradients[0], FLOATS(16, 26));
    CHECK_SAME(total(flat), total(FLOATS(36, 40)));
    CHECK_SAME(before, FLOATS(10, 20));
}

TEST(gradients_go_where_results_do) {
    XTensor *x = FLOATS(1, 2);
    XTensor *other = xm_full(extra_pool(test_device(), NULL), XM_F32, XM_SHAPE(2), 3);
    XMem *named = extra_pool(test_device(), NULL);
    for (int naming = 0; naming < 2; naming++) {
        XTensor *gradient = NULL;
        if (naming)
            CHECK_OK(xm_pool_set_results(named));
        XTape *tape = xm_tape_begin(&x, 1);
        XStatus status = xm_backward(tape, total(xm_multiply(other, x)), &gradient);
        CHECK_OK(xm_pool_reset_results(test_device()));
        CHECK_OK(status);
        CHECK(xm_pool_of(gradient) == (naming ? named : test_pool()));
    }
}

TEST(recorded_tensors_may_be_flushed_anywhere) {
    for (int flushed = 0; flushed < 16; flushed++) {
        test_context("choice %d", flushed);
        XTensor *x = FLOATS(1, 2);
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(&x, 1);
        XTensor *square = xm_multiply(x, x);
        XTensor *here = total(xm_scale(square, 3));
        CHECK_OK(xm_flush(LIST(square, here), 2, flushed & 1 ? host_pool() : test_pool()));
        XTensor *loss = xm_add(sum_of_squares(square), here);
        CHECK_OK(xm_flush(&x, flushed >> 1 & 1, pinned_pool()));
        CHECK_OK(xm_flush(&square, flushed >> 2 & 1, peer_pool()));
        CHECK_OK(xm_flush(&loss, flushed >> 3 & 1, host_pool()));
        CHECK_OK(xm_backward(tape, loss, &gradient));
        CHECK(xm_pool_of(gradient) == xm_pool_of(x));
        CHECK_SAME(gradient, FLOATS(10, 44));
    }
}

TEST(handles_may_end_inside_the_tape_or_outlive_it) {
    XTensor *x = FLOATS(1, 2);
    XTensor *alias = xm_slice(x, 0, 0, 2, 1);
    XTensor *gradient = NULL;
    XScope scope = xm_scope_begin();
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *square = xm_keep(xm_square(x));
    XTensor *loss = xm_keep(total(xm_multiply(xm_scale(square, 1), xm_scale(x, 1))));
    xm_release(x);
    xm_scope_end(scope);
    CHECK_OK(xm_backward(tape, loss, &gradient));
    CHECK_SAME(gradient, FLOATS(3, 12));

    gradient = NULL;
    tape = xm_tape_begin(&alias, 1);
    CHECK_OK(xm_backward(tape, total(xm_multiply(square, alias)), &gradient));
    CHECK_SAME(gradient, FLOATS(1, 4));
}

/* ---- the end of a tape ---- */

TEST(bad_arguments_end_the_tape_and_change_nothing) {
    XTensor *x = FLOATS(1, 2);
    XTensor *good = FLOATS(0, 0);
    const struct {
        XTensor *gradient;
        XStatus status;
        const char *word;
    } cases[] = {{FLOATS(1), XM_ERR_SHAPE, "shapes differ"},
                 {xm_cast(x, XM_F64), XM_ERR_ARGUMENT, "dtypes differ"},
                 {xm_expand(FLOATS(1), XM_SHAPE(2)), XM_ERR_ARGUMENT, "repeats"},
                 {xm_slice(x, 0, 0, 2, 1), XM_ERR_ARGUMENT, "overlaps a source"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        XTape *tape = xm_tape_begin(LIST(x, x), 2);
        CHECK_FAILS(xm_backward(tape, total(x), LIST(good, cases[i].gradient)), cases[i].status, "gradient 1",
                    cases[i].word);
    }
    CHECK_FAILS(xm_backward(xm_tape_begin(&x, 1), x, &good), XM_ERR_SHAPE, "one element", "f32[2]");
    CHECK_FAILS(xm_backward(xm_tape_begin(&x, 1), xm_argmax(x, XM_ALL_AXES), &good), XM_ERR_UNSUPPORTED,
                "i64");
    CHECK_FAILS(xm_backward(xm_tape_begin(&x, 1), total(x), NULL), XM_ERR_ARGUMENT, "gradients is NULL");
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_FAILS(xm_backward(tape, total(xm_add(x, FLOATS(1, 2, 3))), &good), XM_ERR_SHAPE, "xm_add");
    CHECK_FAILS(xm_backward(tape, total(x), &good), XM_ERR_ARGUMENT, "has ended");
    tape = xm_tape_begin(LIST(x, xm_cast(x, XM_I32)), 2);
    CHECK_FAILS(xm_backward(tape, total(x), &good), XM_ERR_UNSUPPORTED, "xm_tape_begin", "source 1", "i32");
    CHECK_NULL(xm_tape_begin(LIST(xm_expand(x, XM_SHAPE(2, 2))), 1), XM_ERR_ARGUMENT, "repeats");
    CHECK_NULL(xm_tape_begin(NULL, 1), XM_ERR_ARGUMENT, "NULL");
    CHECK_SAME(good, FLOATS(0, 0));
    CHECK_SAME(x, FLOATS(1, 2));
}

TEST(a_given_gradient_that_cannot_be_added_to_under_a_limit_changes_none) {
    XMem *pool = pool_spilling_to(host_pool());
    XShape over_a_third = XM_SHAPE(LIMIT / sizeof(float) * 3 / 8);
    XTensor *sources[] = {FLOATS(1), xm_zeros(pool, XM_F32, over_a_third)};
    XTensor *with_gaps = xm_select(xm_zeros(pool, XM_F32, XM_SHAPE(over_a_third.dim[0], 2)), 1, 0);
    XTensor *gradients[] = {FLOATS(10), with_gaps};
    XTape *tape = xm_tape_begin(sources, 2);
    XTensor *loss = xm_add(sources[0], xm_select(sources[1], 0, 0));
    CHECK_FAILS(xm_backward(tape, loss, gradients), XM_ERR_NO_MEMORY, "cannot fit");
    CHECK_SAME(gradients[0], FLOATS(10));
}

TEST(a_thread_has_one_tape_at_a_time) {
    XTensor *x = FLOATS(3);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTape *second = xm_tape_begin(&x, 1);
    CHECK_FAILS(xm_backward(second, x, &gradient), XM_ERR_IN_USE, "has a tape open");
    CHECK_OK(xm_backward(tape, xm_square(x), &gradient));
    CHECK_SAME(gradient, FLOATS(6));
}

typedef struct {
    XTensor *x;
    XTape *tape;
} Shared;

static void leave_a_tape_open(size_t index, void *context) {
    Shared *shared = context;
    XScope scope = xm_scope_begin();
    XTensor *gradient = NULL;
    CHECK_FAILS(xm_backward(shared->tape, shared->x, &gradient), XM_ERR_ARGUMENT, "another thread's");
    XTape *tape = xm_tape_begin(&shared->x, 1);
    CHECK_OK(xm_backward(tape, xm_scale(shared->x, (double)index), &gradient));
    CHECK_SAME(gradient, FLOATS((float)index));
    CHECK_MADE(xm_tape_begin(&shared->x, 1));
    CHECK_MADE(xm_exp(shared->x));
    xm_scope_end(scope);
}

TEST(each_thread_has_its_own_tape_which_ends_with_it) {
    Shared shared = {FLOATS(3)};
    shared.tape = xm_tape_begin(&shared.x, 1);
    run_threads(4, leave_a_tape_open, &shared);
    CHECK_EQUAL(live_blocks(test_pool()), 1);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(shared.tape, xm_square(shared.x), &gradient));
    CHECK_SAME(gradient, FLOATS(6));
}

/* ---- never a wrong gradient ---- */

enum { WRITES = 11 };

/* For a vector of two that is the first member of `flat`. */
static XStatus overwrite(int way, XTensor *x, XTensor *flat) {
    XTensor *ones = FLOATS(1, 1);
    XTensor *index = xm_zeros(test_pool(), XM_I32, XM_SHAPE(1));
    switch (way) {
    case 0:
        return xm_write(x, (float[]){1, 1}, 2 * sizeof(float));
    case 1:
        return xm_fill(xm_select(x, 0, 1), 9);
    case 2:
        return xm_lock(x, XM_WRITE) ? xm_unlock(x) : xm_last_status();
    case 3:
        return xm_copy_many(&x, &ones, 1);
    case 4:
        return xm_scale_into(flat, flat, 2);
    case 5:
        return xm_set_element(x, 1, (int64_t[]){0}, &(float){5}, sizeof(float));
    case 6:
        return xm_scatter_add(x, 0, index, FLOATS(1));
    case 7:
        return xm_fill_normal(x, 0, 1, 1);
    case 8:
        return xm_fill(xm_pack(LIST(ones, x), 2), 0);
    case 9:
        return xm_sgd(&x, &ones, NULL, 1, (XSgd){.rate = 1});
    default:
        return xm_assign(x, ones);
    }
}

TEST(overwriting_a_saved_tensor_fails_the_pass) {
    for (int way = 0; way < 2 * WRITES; way++) {
        test_context("way %d", way);
        XTensor *x = FLOATS(1, 2);
        XTensor *factor = FLOATS(3, 4);
        XTensor *flat = way < WRITES ? factor : xm_pack(&factor, 1);
        XTensor *gradients[] = {FLOATS(0, 0), NULL};
        XTape *tape = xm_tape_begin(LIST(x, x), 2);
        XTensor *loss = xm_add(total(xm_multiply(x, factor)), total(x));
        CHECK_OK(overwrite(way % WRITES, factor, flat));
        CHECK_FAILS(xm_backward(tape, loss, gradients), XM_ERR_IN_USE, "xm_multiply", "f32[2]",
                    "overwritten");
        CHECK_SAME(gradients[0], FLOATS(0, 0));
        CHECK(gradients[1] == NULL);
    }
}

TEST(reading_a_recorded_value_that_was_overwritten_fails_the_pass) {
    for (int way = 0; way < 2 * WRITES; way++) {
        test_context("way %d", way);
        XTensor *x = FLOATS(1, 2);
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(&x, 1);
        XTensor *value = way < WRITES ? x : xm_negate(x);
        CHECK_OK(overwrite(way % WRITES, value, value));
        XStatus status = xm_backward(tape, total(value), &gradient);
        CHECK(status == XM_ERR_IN_USE || status == XM_ERR_UNSUPPORTED);
        CHECK_FAILS(status, status, status == XM_ERR_IN_USE ? "xm_sum read" : "in place");
    }
}

TEST(replacing_the_entries_of_a_saved_sparse_tensor_fails_the_pass) {
    for (int way = 0; way < 3; way++) {
        XTensor *x = FLOATS(1, 2);
        XTensor *sparse = xm_to_sparse(FLOATS(0, 4));
        XTensor *gradient = NULL;
        XTape *tape = xm_tape_begin(&x, 1);
        XTensor *loss = xm_matmul(sparse, x);
        CHECK_OK(way == 2 ? xm_copy_many(&sparse, LIST(xm_to_sparse(FLOATS(1, 0))), 1)
                          : overwrite(way * 5, sparse, NULL));
        CHECK_FAILS(xm_backward(tape, loss, &gradient), XM_ERR_IN_USE, "xm_matmul", "sparse f32[2]");
    }
}

TEST(writes_that_change_nothing_needed_do_no_harm) {
    XTensor *x = FLOATS(1, 2);
    XTensor *factor = FLOATS(3, 4);
    XTensor *sibling = FLOATS(0);
    XTensor *shift = FLOATS(0, 0);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *product = xm_multiply(x, factor);
    XTensor *loss = total(xm_add(product, shift));
    CHECK_MADE(xm_pack(LIST(factor, sibling, x), 3));
    CHECK_OK(xm_add_into(sibling, sibling, loss));
    CHECK_OK(xm_fill(xm_clone(factor), 0));
    CHECK_OK(xm_fill(shift, 1));
    CHECK_OK(xm_fill(product, 1));
    CHECK(xm_lock(factor, XM_READ) && xm_unlock(factor) == XM_OK);
    CHECK_OK(xm_backward(tape, xm_add(loss, total(xm_multiply(x, factor))), &gradient));
    CHECK_SAME(gradient, FLOATS(6, 8));
}

TEST_WITH(data_in_the_users_hands_is_saved_as_a_copy, ON_CPU) {
    float own[] = {3, 4};
    XTensor *wrapped = xm_wrap(XM_CPU, XM_F32, XM_SHAPE(2), NULL, own, NULL, NULL);
    XTensor *locked = FLOATS(5, 6);
    float *values = xm_lock(locked, XM_WRITE);
    XTensor *x = FLOATS(1, 2);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *loss = total(xm_multiply(xm_multiply(x, wrapped), locked));
    own[0] = values[1] = 0;
    CHECK_OK(xm_unlock(locked));
    CHECK_OK(xm_backward(tape, loss, &gradient));
    CHECK_SAME(gradient, FLOATS(15, 24));
    xm_release(wrapped);
}

/* Each expression makes `y`, which starts as a constant matrix in the pack `flat`, depend on `x`. */
#define CHECK_REFUSED(name, ...)                                                                 \
    do {                                                                                         \
        XTensor *y = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 2));                              \
        __attribute__((unused)) XTensor *flat = xm_pack(&y, 1);                                  \
        XTensor *gradient = NULL;                                                                \
        XTape *tape = xm_tape_begin(&x, 1);                                                      \
        CHECK(__VA_ARGS__);                                                                      \
        CHECK_FAILS(xm_backward(tape, total(y), &gradient), XM_ERR_UNSUPPORTED, name ", which"); \
    } while (0)

TEST(a_loss_that_depends_on_a_call_without_a_rule_fails_the_pass) {
    XTensor *x = f32_tensor(XM_SHAPE(2, 2), (float[]){4, 1, 1, 3});
    XTensor *eye = f32_tensor(XM_SHAPE(2, 2), (float[]){1, 0, 0, 1});
    XTensor *rows = xm_range(test_pool(), XM_I32, 0, 2, 1);
    XTensor *other[2];
    CHECK_REFUSED("xm_cholesky", y = xm_cholesky(x));
    CHECK_REFUSED("xm_cholesky_nowait", y = xm_cholesky_nowait(x, other));
    CHECK_REFUSED("xm_cholesky_solve", y = xm_cholesky_solve(eye, x));
    CHECK_REFUSED("xm_lstsq", y = xm_lstsq(eye, x));
    CHECK_REFUSED("xm_lstsq_nowait", y = xm_lstsq_nowait(x, eye, other));
    CHECK_REFUSED("xm_qr", xm_qr(x, other, &y) == XM_OK);
    CHECK_REFUSED("xm_svd", xm_svd(x, other, &y, other + 1) == XM_OK);
    CHECK_REFUSED("xm_singular_values", y = xm_singular_values(x));
    CHECK_REFUSED("xm_null_space", y = xm_null_space(x, 0, NULL));
    CHECK_REFUSED("xm_imaginary_part", y = xm_imaginary_part(xm_exp(xm_cast(x, XM_C64))));
    CHECK_REFUSED("xm_add_into", xm_add_into(y, y, x) == XM_OK);
    CHECK_REFUSED("xm_cast_into", xm_cast_into(y, x) == XM_OK);
    CHECK_REFUSED("xm_assign", xm_assign(flat, xm_select(xm_select(x, 0, 0), 0, 0)) == XM_OK);
    CHECK_REFUSED("xm_assign", xm_assign(y, x) == XM_OK && (y = flat));
    CHECK_REFUSED("xm_assign_at", xm_assign_at(y, 0, rows, x) == XM_OK);
    CHECK_REFUSED("xm_scatter_add", xm_scatter_add(y, 0, rows, x) == XM_OK);
    CHECK_REFUSED("xm_gemm", xm_gemm(y, eye, x, 1, 0) == XM_OK);
    CHECK_REFUSED("xm_copy_many", xm_copy_many(&y, &x, 1) == XM_OK);
    CHECK_REFUSED("xm_sgd", xm_sgd(&y, &x, NULL, 1, (XSgd){.rate = 1}) == XM_OK);
    CHECK_REFUSED("xm_clip_norm", y = xm_clip_norm(&x, 1, INFINITY));
    CHECK_REFUSED("xm_pack", y = xm_pack(LIST(xm_exp(x), y), 2));
}
