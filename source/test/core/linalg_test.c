/* Linear algebra: identities that its results must meet, failures, moved operands and costs. The comparisons
 * with NumPy are in numpy/test_linalg.py. */
#include <stdio.h>

#include "test/core/reference.h"
#include "test/core/warm.h"
#include "test/support/sample.h"

SUITE("core/linalg", ON_ALL);

static const XDType DTYPES[] = {XM_F32, XM_F64};

static XTensor *turned(XTensor *matrices) {
    return xm_transpose(matrices, -1, -2);
}

static XTensor *one_of(XTensor *batch, int64_t index) {
    return xm_slice(batch, 0, index, index + 1, 1);
}

/* A view of random matrices with a dominant diagonal, which have full rank. */
static XTensor *dominant(XDType dtype, int64_t count, int64_t m, int64_t n) {
    Array values = array_random(dtype, XM_SHAPE(count, m, n));
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = values.at[i] / (double)(m + n) + (i / n % m == i % n);
    XTensor *view = scattered_view(dtype, values.shape);
    CHECK_OK(xm_assign(view, array_to_tensor(dtype, values)));
    return view;
}

static XTensor *definite(XDType dtype, int64_t count, int64_t n) {
    XTensor *a = dominant(dtype, count, n, n);
    return xm_matmul(a, turned(a));
}

static void set_element(XTensor *batch, int64_t index, int64_t row, int64_t column, double value) {
    XTensor *element = xm_slice(xm_slice(one_of(batch, index), 1, row, row + 1, 1), 2, column, column + 1, 1);
    Array scalar = array_zeros(XM_SCALAR);
    scalar.at[0] = value;
    CHECK_OK(xm_assign(element, array_to_tensor(xm_dtype(batch), scalar)));
}

#define CHECK_AGREE(tensor, expected) \
    CHECK_CLOSE(tensor, array_of(expected), 1000 * epsilon_of(xm_dtype(expected)))

static void check_identities(XDType dtype, int64_t count, int64_t m, int64_t n) {
    XTensor *square = definite(dtype, count, m);
    XTensor *b = random_view(dtype, XM_SHAPE(count, m, 3));
    XTensor *l = xm_cholesky(square);
    CHECK_AGREE(xm_matmul(l, turned(l)), square);
    CHECK_AGREE(xm_matmul(square, xm_cholesky_solve(l, b)), b);

    XTensor *a = dominant(dtype, count, m, n);
    XTensor *normal = xm_matmul(turned(a), b);
    CHECK_AGREE(xm_matmul(turned(a), xm_matmul(a, xm_lstsq(a, b))), normal);

    XTensor *q = NULL;
    XTensor *r = NULL;
    CHECK_OK(xm_qr(a, &q, &r));
    CHECK_AGREE(xm_matmul(q, r), a);

    XTensor *u = NULL;
    XTensor *s = NULL;
    XTensor *vt = NULL;
    CHECK_OK(xm_svd(a, &u, &s, &vt));
    CHECK_AGREE(xm_norm(xm_matmul(turned(u), a), XM_AXIS(-1), XM_NORM_2), s);
    CHECK_AGREE(xm_dot(xm_matmul(turned(u), a), vt, XM_AXIS(-1)), s);
    CHECK_AGREE(xm_singular_values(a), s);

    XTensor *residual = xm_clone(a);
    CHECK_OK(xm_gemm(residual, q, r, -2, 2));
    CHECK_OK(xm_gemm(xm_slice(residual, 2, 0, n, 1), a, xm_null_space(a, 0, NULL), 1, 1));
    CHECK_AGREE(residual, xm_zeros(test_pool(), dtype, xm_shape(a)));
}

/* On a GPU, these take the batched and the plain form of each routine. */
TEST(the_factors_and_solutions_meet_their_equations) {
    static const int64_t sizes[][3] = {{1, 1, 1},   {1, 7, 4},   {5, 3, 9},
                                       {9, 40, 32}, {4, 33, 35}, {2, 70, 50}};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i / 2];
        test_context("%s, size %zu", xm_dtype_name(DTYPES[i % 2]), i / 2);
        check_identities(DTYPES[i % 2], size[0], size[1], size[2]);
    }
}

TEST_WITH(a_batch_may_be_longer_than_a_grid_axis, HEAVY) {
    check_identities(XM_F32, 70000, 3, 2);
}

TEST(operands_that_have_moved_give_the_same_bits) {
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *gap = xm_zeros(pool, XM_U8, XM_SHAPE(5000));
    XTensor *both[] = {definite(XM_F64, 12, 5), random_view(XM_F64, XM_SHAPE(2, 3, 5, 2))};
    XTensor *a = xm_reshape(xm_slice(both[0], 0, 1, 12, 2), XM_SHAPE(2, 3, 5, 5));
    XTensor *l = xm_cholesky(a);
    XTensor *x = xm_lstsq(a, both[1]);
    CHECK_AGREE(xm_cholesky_solve(l, both[1]), x);

    CHECK_OK(xm_flush(both, 2, host_pool()));
    CHECK_OK(xm_flush(both, 2, pool));
    CHECK_SAME(xm_cholesky(a), l);
    xm_release(gap);
    queue_slow_work();
    XTensor *pending = xm_cholesky_solve(l, both[1]);
    CHECK_OK(xm_pool_compact(pool));
    CHECK_SAME(xm_cholesky(a), l);
    CHECK_SAME(xm_lstsq(a, both[1]), x);
    CHECK_AGREE(pending, x);
}

/* ---- matrices at fault ---- */

static void check_only_failure(XTensor *result, const XTensor *status, XTensor *sound, int64_t index) {
    int32_t expected[6] = {0};
    expected[index] = XM_ERR_NUMERIC;
    CHECK_HOLDS(status, expected, sizeof expected);
    Array voided = array_of(one_of(result, index));
    for (int64_t i = 0; i < voided.count; i++)
        CHECK(isnan(creal(voided.at[i])));
    CHECK_AGREE(xm_slice(result, 0, 0, index, 1), xm_slice(sound, 0, 0, index, 1));
    CHECK_AGREE(one_of(result, 5), one_of(sound, 5));
}

TEST(a_matrix_that_is_not_positive_definite_is_named) {
    static const struct {
        int64_t row, column;
        double value;
    } faults[] = {{2, 2, -1}, {0, 0, 0}, {3, 3, NAN}, {3, 1, NAN}, {1, 1, INFINITY}, {2, 0, 100}};
    for (size_t i = 0; i < 2 * COUNT_OF(faults); i++) {
        test_context("%s, fault %zu", xm_dtype_name(DTYPES[i % 2]), i / 2);
        XTensor *a = definite(DTYPES[i % 2], 6, 4);
        XTensor *sound = xm_cholesky(a);
        set_element(a, 3, faults[i / 2].row, faults[i / 2].column, faults[i / 2].value);
        XTensor *status = NULL;
        XTensor *l = xm_cholesky_nowait(a, &status);
        check_only_failure(l, status, sound, 3);
        set_element(a, 5, 0, 0, -1);
        CHECK_NULL(xm_cholesky(a), XM_ERR_NUMERIC, "xm_cholesky", "matrix 3 of", "[6, 4, 4]", "definite");
        CHECK_NULL(xm_cholesky(one_of(a, 3)), XM_ERR_NUMERIC, "matrix 0 of");
    }
}

static XTensor *identities(XDType dtype, int64_t count, int64_t n) {
    Array values = array_zeros(XM_SHAPE(count, n, n));
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = i / n % n == i % n;
    return array_to_tensor(dtype, values);
}

/* Among zeros, which a library may skip. The longer statuses are searched where they lie. */
TEST(a_value_that_is_not_finite_is_found_anywhere) {
    static const int64_t sizes[][2] = {{1, 3}, {1, 150}, {3, 70}, {20, 17}, {700, 5}};
    for (size_t i = 0; i < 8 * COUNT_OF(sizes); i++) {
        int64_t count = sizes[i / 8][0];
        int64_t n = sizes[i / 8][1];
        int64_t index = random_between(0, count - 1);
        int64_t row = random_between(0, n - 1);
        XTensor *a = identities(DTYPES[i % 2], count, n);
        set_element(a, index, row, i / 2 % 2 ? row : random_between(0, row), i / 4 % 2 ? NAN : INFINITY);
        char named[40];
        (void)snprintf(named, sizeof named, "matrix %d of", (int)index);
        test_context("case %zu, row %d", i, (int)row);
        CHECK_NULL(xm_cholesky(a), XM_ERR_NUMERIC, named);
        CHECK_NULL(xm_lstsq(a, a), XM_ERR_NUMERIC, named);
        CHECK_NULL(xm_singular_values(a), XM_ERR_NUMERIC, named);
    }
}

TEST(a_matrix_that_broadcasts_is_named_by_its_own_index) {
    XTensor *a = identities(XM_F32, 2, 3);
    set_element(a, 1, 2, 2, 0);
    CHECK_NULL(xm_lstsq(xm_reshape(a, XM_SHAPE(2, 1, 3, 3)), identities(XM_F32, 5, 3)), XM_ERR_NUMERIC,
               "matrix 1 of f32[2, 1, 3, 3]");
}

TEST(a_matrix_without_full_rank_is_named) {
    for (size_t i = 0; i < 8; i++) {
        test_context("case %zu", i);
        XDType dtype = DTYPES[i % 2];
        XTensor *tall = dominant(dtype, 6, 7, 4);
        XTensor *a = i / 2 % 2 ? turned(tall) : tall;
        XTensor *b = random_view(dtype, XM_SHAPE(xm_shape(a).dim[1], 2));
        XTensor *sound = xm_lstsq(a, b);
        XTensor *first_column = xm_slice(one_of(tall, 2), 2, 0, 1, 1);
        if (i < 4)
            CHECK_OK(xm_assign(xm_slice(one_of(tall, 2), 2, 3, 4, 1), xm_add(first_column, first_column)));
        else
            set_element(tall, 2, 0, 3, NAN);
        CHECK_NULL(xm_lstsq(a, b), XM_ERR_NUMERIC, "xm_lstsq", "matrix 2 of", "rank");
        XTensor *status = NULL;
        XTensor *x = xm_lstsq_nowait(a, b, &status);
        check_only_failure(x, status, sound, 2);
    }
}

TEST(singular_values_take_finite_matrices) {
    XTensor *a = dominant(XM_F32, 3, 5, 4);
    XTensor *untouched = NULL;
    set_element(a, 2, 4, 1, INFINITY);
    CHECK_FAILS(xm_svd(a, &untouched, &untouched, &untouched), XM_ERR_NUMERIC, "xm_svd", "matrix 2 of");
    set_element(a, 1, 0, 3, NAN);
    CHECK_NULL(xm_null_space(a, 0, &untouched), XM_ERR_NUMERIC, "matrix 1 of", "finite");
    CHECK(untouched == NULL);
}

/* ---- overlaps and bad input ---- */

TEST(factors_that_overlap_the_destination_are_read_as_they_were) {
    XTensor *c = array_to_tensor(XM_F32, array_random(XM_F32, XM_SHAPE(3, 20, 20)));
    XTensor *expected = xm_add(xm_matmul(c, turned(one_of(c, 0))), c);
    CHECK_OK(xm_gemm(c, c, turned(one_of(c, 0)), 1, 1));
    CHECK_AGREE(c, expected);
}

static XTensor *zeros(XShape shape) {
    return xm_zeros(test_pool(), XM_F32, shape);
}

TEST(operands_that_do_not_fit_are_both_named) {
    XTensor *a = zeros(XM_SHAPE(2, 3, 3));
    XTensor *tall = zeros(XM_SHAPE(4, 3));
    XTensor *doubles = xm_zeros(test_pool(), XM_F64, XM_SHAPE(3, 3));
    CHECK_NULL(xm_lstsq(a, tall), XM_ERR_SHAPE, "rows", "f32[2, 3, 3]", "f32[4, 3]");
    CHECK_NULL(xm_lstsq(a, zeros(XM_SCALAR)), XM_ERR_SHAPE, "rows");
    CHECK_NULL(xm_cholesky_solve(a, zeros(XM_SHAPE(5, 3, 1))), XM_ERR_SHAPE, "f32[2, 3, 3]", "f32[5, 3, 1]");
    CHECK_NULL(xm_lstsq(a, doubles), XM_ERR_ARGUMENT, "f32[2, 3, 3]", "f64[3, 3]");
    CHECK_NULL(xm_dot(a, tall, XM_AXIS(-1)), XM_ERR_SHAPE, "broadcast", "f32[2, 3, 3]", "f32[4, 3]");
    CHECK_FAILS(xm_gemm(a, a, tall, 1, 0), XM_ERR_SHAPE, "inner", "f32[2, 3, 3]", "f32[4, 3]");
    CHECK_FAILS(xm_gemm(a, tall, a, 1, 0), XM_ERR_SHAPE, "does not fit", "f32[2, 3, 3]", "f32[4, 3]");
    CHECK_FAILS(xm_gemm(tall, tall, a, 1, 0), XM_ERR_SHAPE, "leading", "f32[2, 3, 3]", "f32[4, 3]");
    CHECK_FAILS(xm_gemm(a, a, doubles, 1, 0), XM_ERR_ARGUMENT, "f32[2, 3, 3]", "f64[3, 3]");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_lstsq(a, xm_zeros(host_pool(), XM_F32, XM_SHAPE(3))), XM_ERR_ARGUMENT, "on gpu",
                   "on cpu");
}

TEST(a_failed_call_leaves_its_further_results_null) {
    XTensor *vector = zeros(XM_SHAPE(3));
    XTensor *out[8];
    for (size_t i = 0; i < COUNT_OF(out); i++)
        out[i] = vector;
    CHECK_FAILS(xm_qr(vector, &out[0], &out[1]), XM_ERR_SHAPE, "matrices");
    CHECK_FAILS(xm_svd(NULL, &out[2], &out[3], &out[4]), XM_ERR_SHAPE, "xm_qr");
    CHECK_NULL(xm_null_space(vector, 0, &out[5]), XM_ERR_SHAPE, "matrices");
    CHECK_NULL(xm_cholesky_nowait(vector, &out[6]), XM_ERR_SHAPE, "matrices");
    CHECK_NULL(xm_lstsq_nowait(vector, vector, &out[7]), XM_ERR_SHAPE, "matrices");
    for (size_t i = 0; i < COUNT_OF(out); i++)
        CHECK(out[i] == NULL);
}

TEST(other_bad_arguments_are_refused) {
    XTensor *a = zeros(XM_SHAPE(3, 3));
    XTensor *q = NULL;
    CHECK_NULL(xm_cholesky(zeros(XM_SHAPE(4, 3))), XM_ERR_SHAPE, "square", "f32[4, 3]");
    CHECK_NULL(xm_singular_values(zeros(XM_SHAPE(3))), XM_ERR_SHAPE, "matrices", "f32[3]");
    CHECK_NULL(xm_cholesky(xm_zeros(test_pool(), XM_F16, XM_SHAPE(3, 3))), XM_ERR_UNSUPPORTED, "f16[3, 3]");
    CHECK_NULL(xm_cholesky_nowait(a, NULL), XM_ERR_ARGUMENT, "status", "NULL");
    CHECK_FAILS(xm_qr(a, &q, NULL), XM_ERR_ARGUMENT, "for r", "NULL");
    CHECK_NULL(xm_matrix_rank(a, -1), XM_ERR_ARGUMENT, "tolerance");
    CHECK_NULL(xm_norm(a, XM_AXIS(2), XM_NORM_2), XM_ERR_ARGUMENT, "no axis 2", "f32[3, 3]");
    CHECK_NULL(xm_norm(a, XM_AXIS(-1), (XNorm)0), XM_ERR_ARGUMENT, "XNorm");
    CHECK_FAILS(xm_gemm(xm_expand(a, XM_SHAPE(2, 3, 3)), a, a, 1, 0), XM_ERR_ARGUMENT, "xm_gemm");
    CHECK_NULL(xm_lstsq(xm_cholesky(a), a), XM_ERR_NUMERIC, "xm_cholesky");
}

TEST(sizes_past_the_limits_are_refused_before_memory_is_taken) {
    const int64_t many = (int64_t)1 << 40;
    XTensor *one = zeros(XM_SCALAR);
    XTensor *huge = xm_expand(one, XM_SHAPE(1 << 24, 1 << 24));
    XTensor *column = xm_expand(one, XM_SHAPE(1 << 24));
    XTensor *out[3];
    CHECK_NULL(xm_cholesky(huge), XM_ERR_UNSUPPORTED, "2^31", "f32[16777216, 16777216]");
    CHECK_NULL(xm_cholesky_solve(huge, column), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_NULL(xm_lstsq(huge, column), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_NULL(xm_lstsq(xm_reshape(column, XM_SHAPE(1 << 24, 1)), huge), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_FAILS(xm_qr(huge, &out[0], &out[1]), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_FAILS(xm_svd(huge, &out[0], &out[1], &out[2]), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_NULL(xm_singular_values(huge), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_NULL(xm_matrix_rank(huge, 0), XM_ERR_UNSUPPORTED, "2^31");
    CHECK_NULL(xm_null_space(huge, 0, NULL), XM_ERR_UNSUPPORTED, "2^31");

    XTensor *a = xm_expand(one, XM_SHAPE(many, 1, 1, 1));
    XTensor *b = xm_expand(one, XM_SHAPE(many, 1, 1));
    CHECK_NULL(xm_cholesky_solve(a, b), XM_ERR_SHAPE, "overflows");
    CHECK_NULL(xm_lstsq(a, b), XM_ERR_SHAPE, "overflows");
}

TEST_WITH(the_workspace_for_many_short_columns_follows_their_size, ON_CPU) {
    enum { COLUMNS = 20000, BYTES = sizeof(float) * 2 * COLUMNS };
    XTensor *a = definite(XM_F32, 1, 2);
    XTensor *wide = random_view(XM_F32, XM_SHAPE(1, 2, COLUMNS));
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *q = NULL;
    XTensor *r = NULL;
    CHECK_OK(xm_pool_set_results(pool));
    XTensor *x = xm_lstsq(a, wide);
    XStatus factored = xm_qr(wide, &q, &r);
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK_OK(factored);
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), BYTES, 5 * BYTES);
    CHECK_AGREE(xm_matmul(a, x), wide);
    CHECK_AGREE(xm_matmul(q, r), wide);
}

/* ---- TF32 ---- */

static void check_starts_without_tf32(size_t index, void *context) {
    (void)index;
    (void)context;
    CHECK(!xm_allow_tf32(true));
}

static XTensor *product_by(int way, XTensor *a, XTensor *b) {
    if (way < 2)
        return way == 0 ? xm_matmul(a, b) : xm_einsum("bij,bjk->bik", a, b);
    XTensor *c = xm_zeros(test_pool(), xm_dtype(a), xm_shape(a));
    CHECK_OK(xm_gemm(c, a, b, 1, 0));
    return c;
}

/* A product with the identity keeps all the bits that its factors had. */
TEST(tf32_is_a_threads_choice) {
    static const XDType dtypes[] = {XM_F32, XM_F64, XM_C64};
    for (int i = 0; i < 8; i++) {
        test_context("case %d", i);
        XDType dtype = dtypes[i / 3];
        Array values = array_zeros(XM_SHAPE(1 + i % 2, 256, 256));
        for (int64_t place = 0; place < values.count; place++)
            values.at[place] = 1 + 0x1p-20;
        XTensor *a = array_to_tensor(dtype, values);
        XTensor *identity = identities(dtype, 1, 256);
        CHECK_SAME(product_by(i % 3, a, identity), a);
        CHECK(!xm_allow_tf32(true));
        XTensor *quick = product_by(i % 3, a, identity);
        run_threads(2, check_starts_without_tf32, NULL);
        CHECK(xm_allow_tf32(false));
        bool rounds = test_backend() == ON_GPU && dtype != XM_F64;
        CHECK(array_of(quick).at[0] == (rounds ? 1 : values.at[0]));
    }
}

static XTensor *solve_and_square(XTensor *a) {
    XTensor *x = xm_cholesky_solve(xm_cholesky_nowait(a, &(XTensor *){NULL}), a);
    XTensor *y = xm_lstsq_nowait(a, x, &(XTensor *){NULL});
    return xm_matmul(y, y);
}

/* One handle of each library serves both streams, while the other's work is still queued. */
TEST_WITH(two_streams_take_turns_without_waiting, ON_DEVICES) {
    enum { TURNS = 8 };
    XStream *streams[] = {extra_stream(), extra_stream()};
    for (int64_t count = 1; count <= 16; count *= 16) {
        XTensor *matrices[] = {definite(XM_F32, count, 200), definite(XM_F32, count, 200)};
        XTensor *expected[] = {solve_and_square(matrices[0]), solve_and_square(matrices[1])};
        XTensor *results[TURNS];
        for (int turn = 0; turn < TURNS; turn++) {
            CHECK_OK(xm_stream_set_current(streams[turn % 2]));
            results[turn] = solve_and_square(matrices[turn % 2]);
        }
        for (int turn = 0; turn < TURNS; turn++)
            CHECK_SAME(results[turn], expected[turn % 2]);
    }
}

/* ---- costs ---- */

TEST(copies_of_operands_lie_in_the_pool_for_results) {
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *a = xm_zeros(pool, XM_F32, XM_SHAPE(2, 40, 40));
    XTensor *strided =
        xm_slice(xm_slice(xm_zeros(pool, XM_F32, XM_SHAPE(2, 81, 81)), 1, 0, 80, 2), 2, 0, 80, 2);
    size_t peak = xm_pool_stat(pool, XM_PEAK_LIVE_BYTES);
    CHECK_OK(xm_pool_set_results(extra_pool(test_device(), NULL)));
    XTensor *results[] = {xm_matmul(strided, a), xm_einsum("bij,bij->j", strided, a),
                          xm_norm(strided, XM_ALL_AXES, XM_NORM_1), xm_cholesky_solve(strided, a)};
    XStatus status = xm_gemm(a, a, strided, 1, 1);
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK_OK(status);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        CHECK_MADE(results[i]);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), peak);
}

enum { STATUS_READS = 4 }; /* one each for xm_cholesky and xm_lstsq, and two for xm_null_space */

static void compute_all(XTensor *a, XTensor *b, bool waits) {
    XTensor *status = NULL;
    XTensor *q = NULL;
    XTensor *r = NULL;
    XTensor *x = waits ? xm_lstsq(a, b) : xm_lstsq_nowait(a, b, &status);
    CHECK_OK(
        xm_gemm(x, a, xm_cholesky_solve(waits ? xm_cholesky(a) : xm_cholesky_nowait(a, &status), b), 1, 1));
    CHECK_OK(xm_qr(a, &q, &r));
    CHECK_MADE(xm_norm(xm_dot(q, waits ? xm_null_space(a, 0, NULL) : r, XM_AXIS(-1)),
                       XM_AXIS(-2) | XM_AXIS(-1), XM_NORM_2));
}

static void compute_without_waiting(XTensor *const *operands) {
    compute_all(operands[0], operands[1], false);
}

static void compute_and_wait(XTensor *const *operands) {
    compute_all(operands[0], operands[1], true);
}

TEST(a_warm_loop_takes_no_memory_and_moves_only_the_status) {
    XTensor *operands[] = {definite(XM_F32, 300, 8), random_view(XM_F32, XM_SHAPE(300, 8, 3))};
    CHECK_EQUAL(run_warm(compute_without_waiting, operands, 2), 0);
    CHECK_BETWEEN(run_warm(compute_and_wait, operands, 2), 0, sizeof(int64_t) * STATUS_READS * WARM_PASSES);
}
