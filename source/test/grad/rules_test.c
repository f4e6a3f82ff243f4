/* Each rule against finite differences, and its value where there is no slope. */
#include "test/grad/differences.h"

SUITE("grad/rules", ON_ALL);

#define INDICES(shape, ...) xm_from_host(test_pool(), XM_I32, shape, (int32_t[]){__VA_ARGS__})
#define ALL_SETTINGS ((XLoss){.skips = true, .skipped = -100, .smoothing = 0.2, .mean = true})
#define LIST(...) ((XTensor *[]){__VA_ARGS__})

static XTensor *positive(const XTensor *x) {
    return xm_greater(x, xm_scalar_like(x, 0));
}

/* The same elements, stored sparsely. */
static XTensor *thinned(const XTensor *x) {
    return xm_to_sparse(xm_relu(x));
}

static XTensor *split_and_mix(XTensor *x) {
    XTensor *parts[3];
    CHECK_OK(xm_split(xm_exp(x), -1, NULL, 3, parts));
    return xm_add(xm_multiply(parts[0], parts[1]), parts[2]);
}

static XTensor *values_by_columns(XTensor *x) {
    XCsr csr;
    CHECK_OK(xm_to_csr(xm_transpose(thinned(x), 0, 1), &csr));
    return csr.values;
}

static XTensor *matrix_of(XTensor *values) {
    return xm_from_csr((XCsr){INDICES(XM_SHAPE(4), 0, 2, 2, 5), INDICES(XM_SHAPE(5), 1, 3, 0, 1, 2), values},
                       4);
}

static XTensor *used_twice(XTensor *sparse, const XTensor *x) {
    return xm_add(xm_multiply(sparse, sparse), xm_matmul(sparse, x));
}

static XTensor *summed_and_squared(const XTensor *sparse) {
    return xm_add(xm_sum(sparse, XM_AXIS(0)), xm_square(sparse));
}

static XTensor *many_rows(XTensor *x) {
    XTensor *sum = xm_select(x, 0, 0);
    for (int64_t row = 1; row < xm_shape(x).dim[0]; row++)
        sum = xm_add(xm_sin(sum), xm_select(x, 0, row));
    return sum;
}

/* X(name, the least value of a source, the result of a, b and c, their shapes) */
// clang-format off
#define S(...) {sizeof((int[]){__VA_ARGS__}) / sizeof(int), {__VA_ARGS__}}
#define SCALAR {0, {1}}
#define UNARY(X, name, least) X(name, least, xm_##name(a), S(2, 3, 2))
#define BINARY(X, name, least)                                    \
    X(name, least, xm_##name(a, b), S(3, 4), S(3, 4))             \
    X(name##_broadcast, least, xm_##name(a, b), S(2, 1, 3), S(4, 1))
#define CASES(X)                                                                                          \
    UNARY(X, negate, -2) UNARY(X, square, -2) UNARY(X, conjugate, -2) UNARY(X, abs, -2)                   \
    UNARY(X, real_part, -2) UNARY(X, imaginary_part, -2) UNARY(X, sign, -2) UNARY(X, reciprocal, 0.3)     \
    UNARY(X, exp, -2) UNARY(X, sqrt, 0.3) UNARY(X, rsqrt, 0.3) UNARY(X, expm1, -2) UNARY(X, log, 0.3)     \
    UNARY(X, log1p, -0.7) UNARY(X, sin, -2) UNARY(X, cos, -2) UNARY(X, erf, -2) UNARY(X, floor, -2)       \
    UNARY(X, ceil, -2) UNARY(X, round, -2) UNARY(X, relu, -2) UNARY(X, sigmoid, -6) UNARY(X, tanh, -2)    \
    UNARY(X, silu, -6) UNARY(X, softplus, -6) UNARY(X, gelu, -4) UNARY(X, gelu_tanh, -4)                  \
    UNARY(X, clone, -2) UNARY(X, contiguous, -2) UNARY(X, to_dense, -2) UNARY(X, to_sparse, -2)           \
    BINARY(X, add, -2) BINARY(X, subtract, -2) BINARY(X, multiply, -2) BINARY(X, divide, 0.3)             \
    BINARY(X, floor_divide, 0.3) BINARY(X, remainder, 0.3) BINARY(X, power, 0.3)                          \
    BINARY(X, maximum, -2) BINARY(X, minimum, -2)                                                         \
    BINARY(X, gated_silu, -4)                                                                             \
    X(gated_halves, -4, xm_gated_silu(xm_slice(a, 1, 0, 3, 1), xm_slice(a, 1, 3, 6, 1)), S(2, 6))         \
    X(gated_by_itself, -4, xm_add(xm_gated_silu(a, a), xm_gated_silu(xm_expand(b, xm_shape(a)), a)), S(2, 3), S(3)) \
    X(tan, -2, xm_tan(xm_scale(a, 0.6)), S(7))                                                            \
    X(leaky_relu, -2, xm_leaky_relu(a, -0.2), S(3, 3))                                                    \
    X(affine, -2, xm_affine(a, -3, 1), SCALAR)                                                            \
    X(clip, -2, xm_clip(a, -1, 0.5), S(9))                                                                \
    X(add_scaled, -2, xm_add_scaled(a, b, 0.3), S(3), S(2, 3))                                            \
    X(where, -2, xm_where(positive(c), a, b), S(4, 1), S(3), S(4, 3))                                     \
    X(mask, -2, xm_mask(a, positive(b), 7), S(3), S(4, 3))                                                \
    X(cast, -2, xm_cast(a, XM_F64), S(2, 3))                                                              \
    X(dropout, -2, xm_dropout(a, 0.4, UINT64_MAX - 5), S(4, 5))                                           \
    X(both_sides, -2, xm_subtract(xm_multiply(a, a), xm_add(a, a)), S(2, 3))                              \
    X(shared_gradient, -2, xm_add(xm_add(xm_tanh(a), xm_gelu(b)), xm_add(a, b)), S(2, 3), S(2, 3))        \
    X(sum, -2, xm_sum(a, XM_AXIS(0) | XM_AXIS(-1)), S(2, 3, 4))                                           \
    X(sum_of_nothing, -2, xm_sum(a, 0), S(2, 3))                                                          \
    X(cumsum, -2, xm_add(xm_cumsum(a, 1), xm_cumsum(xm_exp(a), -1)), S(2, 3, 4))                          \
    X(sum_to, -2, xm_sum_to(a, XM_SHAPE(3, 1)), S(2, 3, 4))                                               \
    X(mean, -2, xm_mean(xm_exp(a), XM_AXIS(1) | XM_KEEP_AXES), S(2, 3, 4))                                \
    X(variance, -2, xm_variance(a, XM_AXIS(0) | XM_AXIS(2), 1), S(2, 3, 4))                               \
    X(max, -2, xm_max(a, XM_AXIS(1)), S(2, 3, 4))                                                         \
    X(min, -2, xm_min(a, XM_ALL_AXES), S(3, 4))                                                           \
    X(cross_entropy, -2, xm_cross_entropy(a, INDICES(XM_SHAPE(2, 2), 4, 0, 1, 1)), S(2, 2, 5))            \
    X(smoothed_loss, -2, xm_cross_entropy_with(a, INDICES(XM_SHAPE(3), 4, -100, 1), ALL_SETTINGS), S(3, 5)) \
    X(fused_loss, -2, xm_linear_cross_entropy_with(a, b, INDICES(XM_SHAPE(3), 4, -100, 1), ALL_SETTINGS), S(3, 2), S(2, 5)) \
    X(softmax, -2, xm_add(xm_softmax(a, 0), xm_log_softmax(a, -1)), S(3, 4))                              \
    X(layer_norm, -2, xm_layer_norm(xm_add(a, xm_standardize(a, 0.1)), b, c, 0.1), S(2, 4), S(4), S(4))   \
    X(rms_norm, -2, xm_rms_norm(xm_add(a, xm_rms_norm(a, XM_NONE, 0.1)), b, 0.1), S(2, 4), S(4))          \
    X(rotary_halves, -2, xm_rotary(a, b, c, XM_HALVES), S(2, 3, 2, 4), S(3, 2), S(2, 1, 2))               \
    X(rotary_pairs, -2, xm_rotary(a, b, c, XM_PAIRS), S(3, 2, 6), S(3, 3), S(3))                          \
    X(matmul, -2, xm_matmul(a, b), S(3, 4), S(4, 2))                                                      \
    X(matmul_batched, -2, xm_matmul(a, b), S(2, 3, 4), S(2, 4, 2))                                        \
    X(matmul_shared_right, -2, xm_matmul(a, b), S(2, 2, 3, 4), S(4, 5))                                   \
    X(matmul_shared_left, -2, xm_matmul(a, b), S(3, 4), S(2, 4, 5))                                       \
    X(matmul_crossed, -2, xm_matmul(a, b), S(2, 1, 2, 3, 4), S(3, 2, 4, 2))                               \
    X(matmul_row, -2, xm_matmul(a, b), S(4), S(2, 4, 3))                                                  \
    X(matmul_column, -2, xm_matmul(a, b), S(2, 3, 4), S(4))                                               \
    X(matmul_vectors, -2, xm_matmul(a, b), S(4), S(4))                                                    \
    X(matmul_itself, -2, xm_matmul(a, xm_transpose(a, 0, 1)), S(3, 4))                                    \
    X(matmul_expanded, -2, xm_matmul(xm_expand(a, XM_SHAPE(2, 3, 4)), b), S(3, 1), S(4, 2))               \
    X(matmul_sparse_left, -2, xm_matmul(thinned(a), b), S(2, 3, 4), S(4, 2))                              \
    X(matmul_sparse_shared, -2, xm_matmul(thinned(a), b), S(3, 4), S(2, 4, 2))                            \
    X(matmul_sparse_right, -2, xm_matmul(a, xm_transpose(thinned(b), -1, -2)), S(3, 4), S(2, 5, 4))       \
    X(matmul_sparse_vector, -2, xm_matmul(thinned(a), b), S(4), S(4, 2))                                  \
    X(matmul_sparse_both, -2, xm_matmul(thinned(a), thinned(b)), S(3, 4), S(4, 2))                        \
    X(sparse_maps, -2, xm_add(xm_scale(xm_transpose(thinned(a), 0, 1), 3), b), S(3, 4), S(4, 3))          \
    X(sparse_sorted, -2, xm_to_dense(xm_contiguous(xm_transpose(thinned(a), 0, 2))), S(2, 3, 4))          \
    X(to_csr, -2, values_by_columns(a), S(3, 4))                                                          \
    X(from_csr, -2, xm_matmul(matrix_of(a), b), S(5), S(4, 2))                                            \
    X(from_csr_shared, -2, xm_matmul(b, xm_transpose(matrix_of(a), 0, 1)), S(5), S(2, 2, 4))              \
    X(from_csr_mixed, -2, xm_matmul(xm_scale(matrix_of(a), 2), xm_transpose(matrix_of(a), 0, 1)), S(5))   \
    X(from_csr_twice, -2, used_twice(matrix_of(a), b), S(5), S(4, 4))                                     \
    X(entries_mapped, -2, xm_matmul(xm_tanh(xm_multiply(b, xm_transpose(matrix_of(a), 0, 1))), c), S(5), S(4, 1), S(3, 2)) \
    X(entries_scaled_view, -2, xm_matmul(b, xm_scale(xm_transpose(matrix_of(a), 0, 1), 3)), S(5), S(2, 4)) \
    X(entries_merged, -2, xm_maximum(matrix_of(a), xm_reshape(xm_contiguous(xm_transpose(matrix_of(b), 0, 1)), XM_SHAPE(3, 4))), S(5), S(5)) \
    X(entries_repeated, -2, xm_divide(matrix_of(a), xm_exp(b)), S(5), S(2, 1, 4)) \
    X(entries_and_dense_uses, -2, summed_and_squared(matrix_of(a)), S(5)) \
    X(entries_to_a_power, 0.3, xm_power(matrix_of(a), b), S(5), S(1)) \
    X(sparse_unary, -2, xm_expm1(xm_sin(xm_transpose(thinned(a), 0, 1))), S(3, 4)) \
    X(sparse_pair, -2, xm_subtract(xm_multiply(thinned(a), thinned(b)), thinned(b)), S(3, 4), S(4)) \
    X(sparse_quotient, -2, xm_divide(xm_gated_silu(thinned(a), b), xm_exp(b)), S(3, 4), S(3, 1)) \
    X(sparse_moments, -2, xm_add(xm_variance(thinned(a), XM_AXIS(0), 1), xm_max(thinned(a), XM_AXIS(0))), S(3, 4)) \
    X(sparse_norms, -2, xm_add(xm_norm(thinned(a), XM_ALL_AXES, XM_NORM_2), xm_dot(thinned(a), b, XM_AXIS(1))), S(3, 4), S(4)) \
    X(sparse_joined, -2, xm_dropout(xm_concatenate(LIST(thinned(a), thinned(b)), 2, 1), 0.3, 1), S(3, 4), S(3, 2)) \
    X(sparse_layers, -2, xm_linear(thinned(a), xm_softmax(thinned(b), 0), thinned(c)), S(3, 4), S(4, 2), S(2)) \
    X(sparse_matmul, -2, xm_sparse_matmul(matrix_of(a), thinned(b)), S(5), S(4, 2)) \
    X(from_coo, -2, xm_from_coo(xm_cast(xm_range(test_pool(), XM_F32, 0, 3.5, 0.7), XM_I8), a, XM_SHAPE(2, 2)), S(5)) \
    X(einsum, -2, xm_einsum("bij,jbk->kbi", a, b), S(2, 3, 4), S(4, 2, 2))                                \
    X(einsum_lone_labels, -2, xm_einsum("ijl,jkm->ik", a, b), S(2, 3, 2), S(3, 4, 2))                     \
    X(einsum_diagonal, -2, xm_einsum("iij,jkk", a, b), S(3, 3, 2), S(2, 2, 2))                            \
    X(einsum_outer, -2, xm_einsum("i,j->ji", a, b), S(3), S(2))                                           \
    X(einsum_broadcast, -2, xm_einsum("...ij,...j->...i", a, b), S(2, 1, 3, 4), S(5, 1))                  \
    X(einsum_scalar, -2, xm_einsum(",ii->", a, b), SCALAR, S(3, 3))                                       \
    X(add_by_labels, -2, xm_add_by_labels("ij,kj->kji", a, b), S(2, 3), S(4, 1))                          \
    X(add_by_diagonal, -2, xm_add_by_labels("ii,ji", a, b), S(3, 3), S(2, 3))                             \
    X(dot, -2, xm_dot(a, b, XM_AXIS(-2) | XM_AXIS(-1)), S(2, 1, 3, 2), S(4, 3, 2))                        \
    X(dot_across, -2, xm_dot(a, b, XM_AXIS(0) | XM_KEEP_AXES), S(2, 3), S(3))                             \
    X(norm_across, -2, xm_norm(a, XM_AXIS(1) | XM_KEEP_AXES, XM_NORM_2), S(2, 3, 4))                      \
    X(norm_1, -2, xm_norm(a, XM_AXIS(-1), XM_NORM_1), S(3, 4))                                            \
    X(norm_2, -2, xm_norm(a, XM_AXIS(-2) | XM_AXIS(-1), XM_NORM_2), S(2, 3, 4))                           \
    X(norm_max, -1.5, xm_norm(a, XM_AXIS(-1), XM_NORM_MAX), S(3, 4))                                      \
    X(gather, -2, xm_gather(a, -2, INDICES(XM_SHAPE(2, 2), 2, -1, 0, 2)), S(2, 4, 3))                     \
    X(take_along_axis, -2, xm_take_along_axis(a, 1, INDICES(XM_SHAPE(2, 3, 1), 2, -1, 3, 0, 0, -4)), S(1, 4, 3)) \
    X(tied, -2, xm_matmul(xm_gather(a, 0, INDICES(XM_SHAPE(3), 1, 4, 1)), xm_transpose(a, 0, 1)), S(5, 3)) \
    X(concatenate, -2, xm_concatenate(LIST(a, c, xm_exp(b), a), 4, -1), S(2, 3), S(2, 1), S(2, 0))        \
    X(stack, -2, xm_stack(LIST(xm_sin(a), b, a), 3, -2), S(2, 3), S(2, 3))                                \
    X(split, -2, split_and_mix(a), S(2, 6))                                                               \
    X(sort, -2, xm_sort(a, 1, XM_FALLING), S(2, 4, 3))                                                    \
    X(top_k, -2, xm_top_k(a, -1, 2, XM_RISING, NULL), S(3, 5))                                            \
    X(slices, -2, xm_multiply(xm_slice(a, 1, 0, 4, 2), xm_slice(xm_exp(a), 1, 2, 4, 1)), S(2, 5))         \
    X(many_rows, -2, many_rows(a), S(12, 2))                                                              \
    X(permute, -2, xm_sin(xm_permute(xm_exp(a), 3, (int[]){2, 0, 1})), S(2, 3, 4))                        \
    X(reshape, -2, xm_reshape(xm_contiguous(xm_transpose(xm_exp(a), 0, 1)), XM_SHAPE(2, 6)), S(3, 4))     \
    X(squeeze, -2, xm_unsqueeze(xm_squeeze(a, 1), 0), S(3, 1, 2))                                         \
    X(expand, -2, xm_clone(xm_expand(xm_exp(a), XM_SHAPE(2, 3, 4))), S(3, 1))
// clang-format on

#define DEFINE(name, least, result, ...)             \
    static XTensor *case_##name(XTensor *const *x) { \
        XTensor *a = x[0];                           \
        __attribute__((unused)) XTensor *b = x[1];   \
        __attribute__((unused)) XTensor *c = x[2];   \
        return result;                               \
    }
CASES(DEFINE)

typedef struct {
    const char *name;
    Function *function;
    double least;
    XShape shapes[MOST_SOURCES]; /* those left out are all zeros */
} Case;

#define DESCRIBE(name, least, result, ...) {#name, case_##name, least, {__VA_ARGS__}},
static const Case cases[] = {CASES(DESCRIBE)};

static size_t make_sources(const Case *test, bool scattered, XTensor **sources) {
    size_t count = 0;
    for (; count < MOST_SOURCES && test->shapes[count].dim[0] > 0; count++) {
        XTensor *view = spread_view(test->shapes[count], test->least, 2);
        sources[count] = scattered ? view : array_to_tensor(XM_F64, array_of(view));
    }
    return count;
}

TEST(every_rule_matches_finite_differences) {
    for (const Case *test = cases; test < cases + COUNT_OF(cases); test++) {
        for (int scattered = 0; scattered < 2; scattered++) {
            test_context("%s, on %s", test->name, scattered ? "views" : "whole tensors");
            XScope scope = xm_scope_begin();
            XTensor *sources[MOST_SOURCES] = {NULL};
            size_t count = make_sources(test, scattered, sources);
            check_gradients(test->function, sources, count);
            if (count > 1) /* a rule keeps less when only one input wants a gradient */
                check_gradients(test->function, sources, 1);
            xm_scope_end(scope);
        }
    }
}

/* The gradient of the sum of the squares, for one source alone. */
static XTensor *gradient_for(const Case *test, XTensor **sources, size_t which) {
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&sources[which], 1);
    XTensor *result = xm_cast(test->function(sources), XM_F64);
    CHECK_OK(xm_backward(tape, xm_sum(xm_square(result), XM_ALL_AXES), &gradient));
    return gradient;
}

TEST(the_last_source_alone_gets_the_same_gradient_in_f32) {
    for (const Case *test = cases; test < cases + COUNT_OF(cases); test++) {
        test_context("%s", test->name);
        XScope scope = xm_scope_begin();
        XTensor *wide[MOST_SOURCES] = {NULL};
        XTensor *narrow[MOST_SOURCES] = {NULL};
        size_t count = make_sources(test, true, wide);
        for (size_t i = 0; i < count; i++)
            wide[i] = xm_cast(narrow[i] = xm_cast(wide[i], XM_F32), XM_F64);
        XTensor *expected[MOST_SOURCES] = {NULL};
        XTape *tape = xm_tape_begin(wide, count);
        CHECK_OK(xm_backward(tape, xm_sum(xm_square(test->function(wide)), XM_ALL_AXES), expected));
        XTensor *gradient = gradient_for(test, narrow, count - 1);
        CHECK_EQUAL(xm_dtype(gradient), XM_F32);
        CHECK_CLOSE(gradient, array_of(expected[count - 1]), 5e-3);
        xm_scope_end(scope);
    }
}

static XTensor *call_case(XTensor *const *inputs, const void *test) {
    const Case *it = test;
    XTensor *all[MOST_SOURCES] = {NULL};
    for (size_t i = 0; i < MOST_SOURCES && it->shapes[i].dim[0] > 0; i++)
        all[i] = inputs[i];
    return it->function(all);
}

typedef struct {
    XTensor **sources, **expected;
} Comparison;

static XStatus compare_and_spoil(size_t source, XTensor *gradient, void *context) {
    const Comparison *it = context;
    CHECK_SAME(gradient, it->expected[source]);
    return xm_fill(it->sources[source], NAN);
}

TEST(every_rule_gives_the_same_bits_when_it_is_recomputed_and_handed_over) {
    for (const Case *test = cases; test < cases + COUNT_OF(cases); test++) {
        test_context("%s", test->name);
        XScope scope = xm_scope_begin();
        XTensor *sources[MOST_SOURCES] = {NULL};
        XTensor *expected[MOST_SOURCES] = {NULL};
        size_t count = make_sources(test, true, sources);
        XTape *tape = xm_tape_begin(sources, count);
        CHECK_OK(xm_backward(tape, xm_sum(xm_square(test->function(sources)), XM_ALL_AXES), expected));
        tape = xm_tape_begin(sources, count);
        XTensor *loss = xm_sum(xm_square(xm_recompute(call_case, sources, count, test, 0)), XM_ALL_AXES);
        CHECK_OK(xm_backward_each(tape, loss, compare_and_spoil, &(Comparison){sources, expected}));
        xm_scope_end(scope);
    }
}

TEST(a_sparse_source_has_the_gradient_of_the_dense_tensor_that_it_stands_for) {
    XTensor *sparse = xm_transpose(thinned(spread_view(XM_SHAPE(4, 3), -1, 1)), 0, 1);
    check_gradients(case_matmul, LIST(sparse, spread_view(XM_SHAPE(4, 2), -1, 1), NULL), 2);
    check_gradients(case_multiply, LIST(sparse, spread_view(XM_SHAPE(4), -1, 1), NULL), 2);
}

TEST(narrow_floats_get_gradients_of_their_own_dtype) {
    for (XDType dtype = XM_F16; dtype <= XM_BF16; dtype++) {
        XTensor *sources[] = {xm_full(test_pool(), dtype, XM_SHAPE(2, 3, 4), 0.5),
                              xm_full(test_pool(), dtype, XM_SHAPE(4, 5), 2)};
        XTensor *gradients[2] = {NULL};
        XTape *tape = xm_tape_begin(sources, 2);
        XTensor *product = xm_cast(xm_matmul(sources[0], sources[1]), XM_F32);
        CHECK_OK(xm_backward(tape, xm_sum(product, XM_ALL_AXES), gradients));
        CHECK_SAME(gradients[0], xm_full(test_pool(), dtype, XM_SHAPE(2, 3, 4), 10));
        CHECK_SAME(gradients[1], xm_full(test_pool(), dtype, XM_SHAPE(4, 5), 3));
    }
}

#define CORNER(expression, values, slopes)                                              \
    do {                                                                                \
        XTensor *x = f32_tensor(XM_SHAPE(3), (float[]){OPEN values});                   \
        XTensor *gradient = NULL;                                                       \
        XTape *tape = xm_tape_begin(&x, 1);                                             \
        CHECK_OK(xm_backward(tape, xm_sum(expression, XM_ALL_AXES), &gradient));        \
        CHECK_CLOSE(gradient, ((Array){XM_SHAPE(3), 3, (Value[]){OPEN slopes}}), 1e-6); \
    } while (0)
#define OPEN(...) __VA_ARGS__

TEST(corners_and_extremes_have_their_documented_slopes) {
    CORNER(xm_relu(x), (-1, 0, 1), (0, 0, 1));
    CORNER(xm_abs(x), (-1, 0, 1), (-1, 0, 1));
    CORNER(xm_leaky_relu(x, 0.25), (-1, 0, 1), (0.25, 0.25, 1));
    CORNER(xm_clip(x, 0, 1), (0, 1, 2), (1, 1, 0));
    CORNER(xm_maximum(x, xm_scalar_like(x, 1)), (0, 1, 2), (0, 0.5, 1));
    CORNER(xm_max(x, XM_ALL_AXES), (2, 1, 2), (0.5, 0, 0.5));
    CORNER(xm_min(x, XM_ALL_AXES), (2, NAN, 1), (0, 1, 0));
    CORNER(xm_norm(x, XM_AXIS(-1), XM_NORM_2), (0, 0, 0), (0, 0, 0));
    CORNER(xm_power(x, xm_scalar_like(x, 0)), (-1, 0, 1), (0, 0, 0));
    CORNER(xm_power(x, xm_scalar_like(x, 2)), (-1, 0, 3), (-2, 0, 6));
    CORNER(xm_power(xm_scalar_like(x, 0), x), (0, 1, 2), (0, 0, 0));
    CORNER(xm_gelu_tanh(x), (-1e30F, 0, 1e30F), (0, 0.5, 1));
    CORNER(xm_gelu(x), (-1e30F, 0, INFINITY), (0, 0.5, 1));
    CORNER(xm_silu(x), (-1e30F, 0, INFINITY), (0, 0.5, 1));
    CORNER(xm_gated_silu(x, xm_scalar_like(x, 2)), (-1e30F, 0, INFINITY), (0, 1, 2));
    CORNER(xm_softplus(x), (-1e30F, 0, 1e30F), (0, 0.5, 1));
    CORNER(xm_multiply(x, xm_stop_gradient(x)), (1, 2, 3), (1, 2, 3));
    CORNER(xm_cast(xm_cast(x, XM_I32), XM_F32), (1, 2, 3), (0, 0, 0));
}

/* The slope of the root is infinite at 0. */
TEST(an_input_that_does_not_affect_the_result_gets_0_even_from_an_infinite_gradient) {
    CORNER(xm_sqrt(xm_maximum(x, xm_scalar_like(x, 0))), (-2, -1, 4), (0, 0, 0.25));
    CORNER(xm_sqrt(xm_negate(xm_minimum(xm_scalar_like(x, 0), x))), (2, 1, -4), (0, 0, -0.25));
    CORNER(xm_sqrt(xm_affine(xm_power(x, xm_scalar_like(x, 0)), 1, -1)), (-1, 0, 1), (0, 0, 0));
    CORNER(xm_sqrt(xm_power(xm_scalar_like(x, 0), x)), (1, 2, 3), (0, 0, 0));
    CORNER(xm_sqrt(xm_relu(x)), (-2, -1, 4), (0, 0, 0.25));
    CORNER(xm_sqrt(xm_clip(x, 0, 9)), (-2, -1, 4), (0, 0, 0.25));
    CORNER(xm_sqrt(xm_dropout(x, 1, 0)), (1, 2, 3), (0, 0, 0));
}
