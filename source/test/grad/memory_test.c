/* What a tape keeps, and for how long. Sizes count in units of one large tensor. */
#include "test/grad/differences.h"
#include "test/support/sample.h"

SUITE("grad/memory", ON_ALL);

enum { ROWS = 256, COLUMNS = 96, UNIT = sizeof(float) * ROWS * COLUMNS };

static size_t units(XMemStat which) {
    return xm_pool_stat(test_pool(), which) / UNIT;
}

static XTensor *large(void) {
    return xm_full(test_pool(), XM_F32, XM_SHAPE(ROWS, COLUMNS), 0.5);
}

/* Applies a function so many times, and keeps only the last result. */
static XTensor *repeated(Function *function, int times, XTensor *x) {
    for (int i = 0; i < times; i++) {
        XScope scope = xm_scope_begin();
        XTensor *next = xm_keep(function(&x));
        xm_scope_end(scope);
        if (i > 0)
            xm_release(x);
        x = next;
    }
    XTensor *loss = xm_sum(x, XM_ALL_AXES);
    xm_release(x);
    return loss;
}

static XTensor *shift(XTensor *const *x) {
    return xm_affine(xm_transpose(xm_transpose(*x, 0, 1), 0, 1), 0.5, 1);
}

static XTensor *squash(XTensor *const *x) {
    return xm_tanh(*x);
}

static XTensor *residual(XTensor *const *x) {
    return xm_add(*x, xm_gelu_tanh(*x));
}

TEST(a_rule_that_needs_no_values_keeps_none) {
    XTensor *x = large();
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *loss = repeated(shift, 10, x);
    CHECK_EQUAL(units(XM_LIVE_BYTES), 1);
    CHECK_OK(xm_backward(tape, loss, &gradient));
    CHECK_EQUAL(units(XM_PEAK_LIVE_BYTES), 3);
    CHECK_SAME(gradient, xm_full(test_pool(), XM_F32, xm_shape(x), 0x1p-10));
}

TEST(saved_tensors_make_room_for_the_gradients) {
    XTensor *x = large();
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    XTensor *loss = repeated(squash, 10, x);
    CHECK_EQUAL(units(XM_LIVE_BYTES), 11);
    CHECK_OK(xm_backward(tape, loss, &gradient));
    CHECK_EQUAL(units(XM_PEAK_LIVE_BYTES), 12);
    CHECK_EQUAL(units(XM_LIVE_BYTES), 2);
}

TEST(a_residual_branch_shares_its_gradient) {
    XTensor *x = large();
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_backward(tape, repeated(residual, 10, x), &gradient));
    CHECK_EQUAL(units(XM_PEAK_LIVE_BYTES), 12);
}

TEST(ending_a_tape_frees_what_it_kept) {
    XTensor *x = large();
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_MADE(repeated(squash, 3, x));
    xm_tape_end(tape);
    xm_tape_end(NULL);
    CHECK_MADE(repeated(squash, 3, x));
    CHECK_EQUAL(units(XM_LIVE_BYTES), 1);
}

/* All else lies in another pool, so the table's own shows its gradient alone. */
TEST(a_tied_table_gets_one_gradient_in_its_own_layout) {
    XMem *rest = extra_pool(test_device(), NULL);
    XTensor *table = large();
    XTensor *turned = xm_transpose(table, 0, 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&table, 1);
    XTensor *rows = xm_gather(table, 0, xm_zeros(rest, XM_I32, XM_SHAPE(2, 3)));
    XTensor *hidden = xm_add(xm_zeros(rest, XM_F32, XM_SCALAR), rows);
    CHECK_OK(xm_backward(tape, xm_sum(xm_matmul(hidden, turned), XM_ALL_AXES), &gradient));
    CHECK_EQUAL(units(XM_LIVE_BYTES), 2);
    if (test_backend() == ON_CPU) /* a GPU's products take a large workspace */
        CHECK_EQUAL(units(XM_PEAK_LIVE_BYTES), 2);
}

TEST(slices_of_one_tensor_share_one_gradient) {
    XTensor *x = large();
    XTensor *gradient = NULL;
    XTensor *parts[COLUMNS];
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_split(x, 1, NULL, COLUMNS, parts));
    XTensor *loss = xm_scalar_like(x, 0);
    for (int i = 0; i < 12; i++)
        loss = xm_add(loss, xm_sum(parts[i], XM_ALL_AXES));
    CHECK_OK(xm_backward(tape, loss, &gradient));
    CHECK_EQUAL(units(XM_PEAK_LIVE_BYTES), 2);
    CHECK_SAME(xm_sum(gradient, XM_ALL_AXES), xm_scalar_like(x, 12 * ROWS));
}

TEST(a_constant_sparse_factor_is_never_made_dense) {
    const int64_t side = 1 << 18; /* dense, it would take 256 GiB */
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, XM_SHAPE(side, side), 2, (int64_t[]){1, 5 * side + 1},
                                (float[]){2, 3});
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(side));
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_backward(tape, xm_sum(xm_matmul(sparse, x), XM_ALL_AXES), &gradient));
    CHECK_SAME(xm_slice(gradient, 0, 0, 3, 1), f32_tensor(XM_SHAPE(3), (float[]){0, 5, 0}));
}

TEST(the_values_of_a_sparse_factor_get_their_gradient_without_a_dense_one) {
    const int64_t side = 1 << 18;
    XTensor *values = f32_tensor(XM_SHAPE(2), (float[]){2, 3});
    XTensor *starts = xm_clip(xm_range(test_pool(), XM_I32, 0, (double)side + 1, 1), 0, 2);
    XTensor *columns = xm_from_host(test_pool(), XM_I32, XM_SHAPE(2), (int32_t[]){7, 70000});
    XTensor *x = xm_range(test_pool(), XM_F32, 0, (double)side, 1);
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&values, 1);
    XTensor *product = xm_matmul(xm_from_csr((XCsr){starts, columns, values}, side), x);
    CHECK_OK(xm_backward(tape, xm_sum(product, XM_ALL_AXES), &gradient));
    CHECK_SAME(gradient, f32_tensor(XM_SHAPE(2), (float[]){7, 70000}));
}
