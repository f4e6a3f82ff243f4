/* What the checks against NumPy cannot see of the element-wise operations. */
#include <sys/wait.h>
#include <unistd.h>

#include "base/sanitizer.h"
#include "tensor/element.h"
#include "tensor/scalar.h"
#include "test/core/reference.h"
#include "test/spill/support.h"

SUITE("core/map", ON_ALL);

static XTensor *on_host(const XTensor *tensor) {
    XTensor *copy = xm_clone(tensor);
    CHECK_OK(xm_flush(&copy, 1, host_pool()));
    return copy;
}

TEST(every_narrow_float_survives_a_wider_type) {
    const XDType narrow[] = {XM_F8_E4M3, XM_F8_E5M2, XM_F16, XM_BF16};
    const XDType wider[] = {XM_F32, XM_F64, XM_C64};
    for (size_t i = 0; i < COUNT_OF(narrow) * COUNT_OF(wider); i++) {
        XDType dtype = narrow[i % COUNT_OF(narrow)];
        XDType bits = xm_dtype_size(dtype) == 1 ? XM_U8 : XM_U16;
        int64_t count = INT64_C(1) << scalar_value_bits(bits);
        void *codes = test_buffer(2 * (size_t)count);
        for (int64_t code = 0; code < count; code++) {
            store_u64(bits, codes, code, (uint64_t)code);
            if (isnan(load_f32(dtype, codes, code)))
                store_u64(bits, codes, code, 0);
        }
        XTensor *all = xm_from_host(test_pool(), dtype, XM_SHAPE(count), codes);
        CHECK_SAME(xm_cast(xm_cast(all, wider[i / COUNT_OF(narrow)]), dtype), all);
    }
}

TEST(casts_round_once_and_saturate) {
    XTensor *just_over_a_tie =
        VECTOR(XM_F64, double, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-8, -1 - 0x1p-8 - 0x1p-40);
    CHECK_SAME(xm_cast(xm_cast(just_over_a_tie, XM_BF16), XM_F32), FLOATS(1 + 0x1p-7F, 1, -1 - 0x1p-7F));
    XTensor *edges = xm_cast(FLOATS(-300, -1.5F, NAN, 2.5F, INFINITY), XM_BF16);
    CHECK_SAME(xm_cast(edges, XM_I8), VECTOR(XM_I8, int8_t, -128, -1, 0, 2, 127));
    CHECK_SAME(xm_cast(edges, XM_U64), VECTOR(XM_U64, uint64_t, 0, 0, 0, 2, UINT64_MAX));
    CHECK_SAME(xm_cast(xm_cast(VECTOR(XM_I32, int32_t, 17, 19, -448), XM_F8_E4M3), XM_F32),
               FLOATS(16, 20, -448));
}

TEST(a_number_that_is_stored_is_rounded_once) {
    const double under_a_tie = 65520 - 0x1p-20;
    XTensor *infinite = xm_full(test_pool(), XM_F16, XM_SHAPE(1), INFINITY);
    XTensor *results[] = {xm_full(test_pool(), XM_F16, XM_SHAPE(1), under_a_tie),
                          xm_mask(infinite, xm_is_finite(infinite), under_a_tie),
                          xm_clip(infinite, 0, under_a_tie)};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        CHECK_SAME(xm_cast(results[i], XM_F32), FLOATS(65504));
}

TEST(a_floored_quotient_of_zero_has_the_sign_of_the_true_one) {
    CHECK_HOLDS(xm_floor_divide(FLOATS(-1, 1, -0.0F, 0, -1), FLOATS(-3, 3, 2, -2, -INFINITY)),
                ((float[]){0, 0, -0.0F, -0.0F, 0}), 20);
}

static XTensor *gated_by_itself(const XTensor *x) {
    return xm_gated_silu(x, x);
}

TEST(a_value_does_not_depend_on_its_place) {
    XTensor *(*const functions[])(const XTensor *) = {
        xm_exp,  xm_expm1,   xm_log,  xm_log1p, xm_sin,       xm_cos,      xm_tan,         xm_erf,
        xm_tanh, xm_sigmoid, xm_gelu, xm_silu,  xm_gelu_tanh, xm_softplus, gated_by_itself};
    for (XDType dtype = XM_F32; dtype <= XM_C128; dtype++) {
        XTensor *rows = xm_reshape(xm_range(test_pool(), dtype, 1, 3, 0x1p-9), XM_SHAPE(32, 32));
        XTensor *cut = xm_slice(rows, 1, 0, 31, 1);
        for (size_t i = 0; i < (scalar_is_complex(dtype) ? 1 : COUNT_OF(functions)); i++) {
            test_context("function %zu of %s", i, xm_dtype_name(dtype));
            CHECK_SAME(functions[i](cut), xm_slice(functions[i](rows), 1, 0, 31, 1));
        }
        if (scalar_is_float(dtype))
            CHECK_SAME(xm_power(cut, cut), xm_slice(xm_power(rows, rows), 1, 0, 31, 1));
    }
}

TEST(a_complex_product_rounds_each_of_its_terms) {
    for (XDType dtype = XM_C64; dtype <= XM_C128; dtype++) {
        XTensor *a = xm_exp(random_view(dtype, XM_SHAPE(99)));
        XTensor *b = xm_exp(random_view(dtype, XM_SHAPE(99)));
        CHECK_SAME(xm_real_part(xm_multiply(a, b)),
                   xm_subtract(xm_multiply(xm_real_part(a), xm_real_part(b)),
                               xm_multiply(xm_imaginary_part(a), xm_imaginary_part(b))));
    }
}

static XTensor *slope_at(XTensor *(*function)(const XTensor *), XTensor *x) {
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&x, 1);
    CHECK_OK(xm_backward(tape, xm_sum(function(x), XM_ALL_AXES), &gradient));
    return gradient;
}

TEST_WITH(a_gradient_does_not_depend_on_its_place, ON_CPU) {
    XTensor *(*const functions[])(const XTensor *) = {xm_gelu, xm_gelu_tanh, xm_silu, xm_softplus,
                                                      gated_by_itself};
    for (XDType dtype = XM_F32; dtype <= XM_F64; dtype++) {
        XTensor *rows = xm_reshape(xm_range(test_pool(), dtype, -2, 2, 0x1p-9), XM_SHAPE(64, 32));
        XTensor *cut = xm_slice(rows, 1, 0, 31, 1);
        for (size_t i = 0; i < COUNT_OF(functions); i++) {
            test_context("function %zu of %s", i, xm_dtype_name(dtype));
            CHECK_SAME(slope_at(functions[i], cut), xm_slice(slope_at(functions[i], rows), 1, 0, 31, 1));
        }
    }
}

TEST_WITH(a_device_casts_and_drops_as_the_host_does, ON_DEVICES) {
    for (XDType from = XM_BOOL; from <= XM_C128; from++) {
        XTensor *x = xm_cast(xm_scale(random_view(XM_C128, XM_SHAPE(9, 16)), 200), from);
        for (XDType to = XM_BOOL; to <= XM_C128; to++) {
            test_context("%s to %s", xm_dtype_name(from), xm_dtype_name(to));
            XTensor *ours = xm_cast(x, to);
            XTensor *hosts = xm_cast(on_host(x), to);
            CHECK_SAME(xm_not_equal(ours, ours), xm_not_equal(hosts, hosts));
            CHECK_SAME(xm_mask(ours, xm_equal(ours, ours), 0), xm_mask(hosts, xm_equal(hosts, hosts), 0));
        }
        XTensor *odd = xm_slice(xm_cast(random_view(XM_F32, XM_SHAPE(9000)), from), 0, 1, 9000, 1);
        if (scalar_is_float(from)) {
            CHECK_SAME(xm_dropout(odd, 0.3, 7), xm_dropout(on_host(odd), 0.3, 7));
            CHECK_SAME(xm_dropout(xm_negate(odd), 0.3, 7), xm_dropout(xm_negate(on_host(odd)), 0.3, 7));
            CHECK_SAME(xm_range(test_pool(), from, -3, 90, 0.37), xm_range(host_pool(), from, -3, 90, 0.37));
        }
    }
}

TEST(integer_division_never_traps) {
    XTensor *a = VECTOR(XM_I64, int64_t, INT64_MIN, 7, -7, 7);
    XTensor *b = VECTOR(XM_I64, int64_t, -1, 0, 2, -2);
    CHECK_SAME(xm_floor_divide(a, b), VECTOR(XM_I64, int64_t, INT64_MIN, 0, -4, -4));
    CHECK_SAME(xm_remainder(a, b), VECTOR(XM_I64, int64_t, 0, 0, 1, -1));
    XTensor *least = VECTOR(XM_I32, int32_t, INT32_MIN);
    CHECK_SAME(xm_floor_divide(least, xm_scalar_like(least, -1)), least);
}

TEST(vectors_compute_lane_by_lane) {
    XDType triple = XM_VEC(XM_F32, 3);
    XTensor *a = xm_from_host(test_pool(), triple, XM_SHAPE(2), (float[]){1, 5, 3, 4, 2, 6});
    XTensor *b = xm_from_host(test_pool(), triple, XM_SCALAR, (float[]){2, 3, 4});
    XTensor *greater = xm_greater(a, b);
    CHECK_EQUAL(xm_dtype(greater), XM_VEC(XM_BOOL, 3));
    CHECK_HOLDS(xm_cast(xm_where(greater, a, b), XM_VEC(XM_U8, 3)), ((uint8_t[]){2, 5, 4, 4, 3, 6}), 6);
    XTensor *pair = xm_from_host(test_pool(), XM_VEC(XM_C64, 2), XM_SCALAR, (float[]){3, 4, 0, -2});
    CHECK_HOLDS(xm_abs(pair), ((float[]){5, 2}), 8);
    CHECK_HOLDS(xm_multiply(pair, pair), ((float[]){-7, 24, -4, -0.0F}), 16);
    CHECK_NULL(xm_cast(a, XM_F64), XM_ERR_ARGUMENT, "lanes", "f32x3[2]", "f64");
}

TEST(an_operation_in_place_takes_no_memory_and_spares_clones) {
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *x = xm_range(pool, XM_F32, 1, 5, 1);
    XTensor *clone = xm_clone(x);
    XTensor *odd = xm_slice(x, 0, 1, 4, 2);
    CHECK_OK(xm_add_into(x, x, clone));
    size_t peak = xm_pool_stat(pool, XM_PEAK_LIVE_BYTES);
    CHECK_EQUAL(peak, xm_pool_stat(pool, XM_LIVE_BYTES));
    CHECK_OK(xm_add_scaled_into(xm_slice(x, 0, 0, 4, 2), odd, odd, 2));
    CHECK_OK(xm_negate_into(odd, xm_slice(x, 0, 1, 4, 2)));
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), peak);
    CHECK_SAME(x, FLOATS(12, -4, 24, -8));
    CHECK_SAME(clone, FLOATS(1, 2, 3, 4));
}

TEST_WITH(wrapped_memory_may_overlap_under_another_dtype, ON_CPU) {
    union {
        uint8_t bytes[4096];
        int32_t words[1024];
    } memory;
    for (size_t i = 0; i < sizeof memory; i++)
        memory.bytes[i] = (uint8_t)i;
    XTensor *words = xm_wrap(XM_CPU, XM_I32, XM_SHAPE(1024), NULL, &memory, NULL, NULL);
    CHECK_OK(xm_cast_into(words, xm_wrap(XM_CPU, XM_U8, XM_SHAPE(1024), NULL, &memory, NULL, NULL)));
    for (int i = 0; i < 1024; i++)
        CHECK_EQUAL(memory.words[i], i % 256);
}

TEST_WITH(a_small_operation_on_the_host_waits_for_a_download, ON_DEVICES) {
    XTensor *x = FLOATS(1, 2);
    queue_slow_work();
    CHECK_OK(xm_scale_into(x, x, 10));
    CHECK_OK(xm_prefetch(&x, 1, pinned_pool()));
    CHECK_HOLDS(xm_add(x, x), ((float[]){20, 40}), 8);
}

TEST(scaling_and_casting_keep_a_tensor_sparse) {
    const int64_t side = INT64_C(1) << 30;
    XTensor *x =
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(side, side), 2, (int64_t[]){1, 2 * side}, (float[]){3, 5});
    XTensor *clone = xm_clone(x);
    XTensor *turned = xm_cast(xm_scale(xm_transpose(x, 0, 1), -2), XM_I8);
    CHECK_OK(xm_scale_into(x, x, 4));
    XTensor *results[] = {xm_contiguous(turned), xm_cast(x, XM_I8), xm_cast(clone, XM_I8)};
    const int64_t keys[][2] = {{2, side}, {1, 2 * side}, {1, 2 * side}};
    const int8_t values[][2] = {{-10, -6}, {12, 20}, {3, 5}};
    CHECK_OK(xm_flush(results, COUNT_OF(results), host_pool()));
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        XEntries entries;
        CHECK_OK(xm_lock_sparse(results[i], XM_READ, &entries));
        CHECK_EQUAL(entries.count, 2);
        CHECK_BYTES(entries.keys, keys[i], sizeof keys[i]);
        CHECK_BYTES(entries.values, values[i], sizeof values[i]);
        CHECK_OK(xm_unlock(results[i]));
    }
}

TEST(adding_a_sparse_tensor_in_place_takes_no_memory) {
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *dense = xm_full(pool, XM_F32, XM_SHAPE(2, 2), 1);
    XTensor *sparse = xm_sparse(pool, XM_F32, XM_SHAPE(2, 2), 1, (int64_t[]){1}, (float[]){5});
    CHECK_OK(xm_add_into(dense, sparse, dense));
    CHECK_OK(xm_add_scaled_into(dense, dense, xm_transpose(sparse, 0, 1), -0.5));
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), xm_pool_stat(pool, XM_LIVE_BYTES));
    CHECK_SAME(dense, f32_tensor(XM_SHAPE(2, 2), (float[]){1, 6, -1.5F, 1}));
}

TEST(a_sparse_operand_that_cannot_fit_beside_the_destination_leaves_it_alone) {
    XMem *pool = pool_spilling_to(host_pool());
    XShape shape = XM_SHAPE(LIMIT / sizeof(float) / 4);
    XTensor *ones = xm_full(test_pool(), XM_F32, shape, 1);
    XTensor *sparse = xm_to_sparse(ones);
    CHECK_OK(xm_flush(&sparse, 1, pool));
    XTensor *dst = xm_slice(xm_full(pool, XM_F32, XM_SHAPE(2 * shape.dim[0]), 1), 0, 0, shape.dim[0], 1);
    XTensor *two = xm_scalar_like(ones, 2);
    CHECK_FAILS(xm_assign(dst, sparse), XM_ERR_NO_MEMORY, "cannot fit");
    CHECK_SAME(dst, ones);
    CHECK_FAILS(xm_add_into(dst, two, sparse), XM_ERR_NO_MEMORY, "cannot fit");
    CHECK_SAME(dst, ones);
    CHECK_FAILS(xm_subtract_into(dst, sparse, two), XM_ERR_NO_MEMORY, "cannot fit");
    CHECK_SAME(dst, ones);
}

static void fill_up(XMem *pool) {
    for (int64_t bytes = LIMIT; bytes > 0; bytes /= 2)
        while (xm_empty(pool, XM_U8, XM_SHAPE(bytes)))
            continue;
}

TEST(a_product_without_terms_needs_no_room_in_a_full_pool) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT));
    XTensor *c = xm_full(pool, XM_F32, XM_SHAPE(2, 2), 3);
    fill_up(pool);
    CHECK_OK(xm_gemm(c, c, c, 0, 2));
    CHECK_SAME(c, f32_tensor(XM_SHAPE(2, 2), (float[]){6, 6, 6, 6}));
}

TEST(a_sparse_operand_needs_no_room_in_a_full_pool) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT));
    XTensor *dst = xm_transpose(xm_full(pool, XM_F32, XM_SHAPE(2, 2), 3), 0, 1);
    XTensor *sparse = xm_sparse(pool, XM_F32, XM_SHAPE(2, 2), 1, (int64_t[]){1}, (float[]){5});
    fill_up(pool);
    CHECK_OK(xm_multiply_into(dst, dst, sparse));
    CHECK_SAME(dst, f32_tensor(XM_SHAPE(2, 2), (float[]){0, 15, 0, 0}));
    CHECK_OK(xm_assign(dst, xm_transpose(sparse, 0, 1)));
    CHECK_SAME(dst, f32_tensor(XM_SHAPE(2, 2), (float[]){0, 0, 5, 0}));
}

static void compute_in_own_pool(size_t index, void *context) {
    XMem *own = ((XMem **)context)[index];
    XScope scope = xm_scope_begin();
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 2));
    CHECK(xm_pool_of(xm_relu(x)) == test_pool());
    CHECK_OK(xm_pool_set_results(own));
    CHECK(xm_pool_of(xm_relu(x)) == own);
    xm_scope_end(scope);
}

TEST(a_thread_names_the_pool_for_its_results) {
    XMem *pools[] = {xm_pool_new(test_device(), NULL), xm_pool_new(test_device(), NULL)};
    XTensor *x = xm_full(test_pool(), XM_F32, XM_SHAPE(1, 1), 4);
    XTensor *wide = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3));
    XTensor *sparse = xm_to_sparse(wide);
    XTensor *first = xm_zeros(test_pool(), XM_I32, XM_SHAPE(1));
    CHECK_OK(xm_pool_set_results(pools[0]));
    run_threads(1, compute_in_own_pool, &pools[1]);
    CHECK_OK(xm_pool_free(pools[1]));

    XScope scope = xm_scope_begin();
    XTensor *results[] = {xm_add(x, wide),
                          xm_matmul(x, x),
                          xm_cholesky(x),
                          xm_einsum("ij,jk", x, x),
                          xm_gather(x, 0, first),
                          xm_stack(&x, 1, 0),
                          xm_sum_to(x, XM_SCALAR),
                          xm_scale(sparse, 2),
                          xm_to_dense(sparse),
                          xm_to_sparse(x),
                          xm_contiguous(xm_transpose(wide, 0, 1)),
                          xm_dropout(x, 0.5, 1)};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        CHECK_THAT(xm_pool_of(results[i]) == pools[0], "result %zu lies elsewhere", i);
    if (test_device() != XM_CPU)
        CHECK(xm_pool_of(xm_relu(on_host(x))) == host_pool());
    xm_scope_end(scope);

    CHECK_FAILS(xm_pool_free(pools[0]), XM_ERR_IN_USE, "xm_pool_reset_results");
    CHECK_OK(xm_pool_reset_results(test_device()));
    CHECK(xm_pool_of(xm_relu(x)) == test_pool());
    CHECK_OK(xm_pool_free(pools[0]));
}

TEST(the_copy_of_an_overlapping_input_lies_in_the_pool_for_results) {
    XMem *named = extra_pool(test_device(), NULL);
    XTensor *x = FLOATS(1, 2, 3);
    CHECK_OK(xm_pool_set_results(named));
    CHECK_OK(xm_negate_into(xm_slice(x, 0, 1, 3, 1), xm_slice(x, 0, 0, 2, 1)));
    CHECK(xm_pool_stat(named, XM_PEAK_LIVE_BYTES) > 0);
    CHECK_SAME(x, FLOATS(1, -1, -2));
}

/* The child has only the thread that forks. */
static void free_in_a_child(size_t index, void *context) {
    (void)index;
    XMem **pools = context;
    CHECK_OK(xm_pool_set_results(pools[1]));
    pid_t child = fork();
    if (child == 0)
        _exit(xm_pool_free(pools[0]) != XM_OK || xm_pool_free(pools[1]) != XM_ERR_IN_USE);
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

TEST_WITH(a_child_may_free_the_pool_that_another_thread_has_named, ON_CPU | FRESH | BARE) {
    XMem *pools[] = {extra_pool(XM_CPU, NULL), extra_pool(XM_CPU, NULL)};
    CHECK_OK(xm_pool_set_results(pools[0]));
    run_threads(1, free_in_a_child, pools);
}

static uint64_t outside_calls(void) {
    return xm_pool_stat(test_pool(), XM_SYSTEM_CALLS) + (sanitizer_is_present() ? 0 : malloc_count()) +
           xm_transfer_count(XM_HOST_TO_GPU) + xm_transfer_count(XM_GPU_TO_HOST);
}

TEST(a_warm_loop_calls_no_allocator_and_crosses_no_bus) {
    XTensor *x = random_view(XM_F32, XM_SHAPE(70, 70));
    XTensor *sparse = xm_to_sparse(xm_relu(x));
    uint64_t warm = 0;
    for (uint64_t pass = 0; pass < 4; pass++) {
        XScope scope = xm_scope_begin();
        XTensor *labels = xm_range(test_pool(), XM_I32, 0, 70, 1);
        XTensor *y = xm_gelu(xm_add(xm_matmul(x, x), xm_one_hot(labels, 70, XM_F32)));
        y = xm_where(xm_less(y, xm_scalar_like(y, 1)), xm_dropout(y, 0.1, pass), xm_gather(x, 0, labels));
        CHECK_OK(xm_clip_into(x, xm_cast(xm_cast(y, XM_BF16), XM_F32), -1, 1));
        CHECK_OK(xm_add_into(x, x, xm_transpose(x, 0, 1)));
        y = xm_layer_norm(xm_softmax(x, 0), xm_mean(x, XM_AXIS(0)),
                          xm_max(xm_sort(x, 1, XM_RISING), XM_AXIS(1)), 1e-5);
        CHECK_OK(xm_scatter_add(x, 0, labels, xm_einsum("ij,kj->ik", y, xm_matmul(sparse, y))));
        xm_scope_end(scope);
        CHECK_OK(xm_sync(test_device()));
        if (pass > 1)
            CHECK_EQUAL(outside_calls(), warm);
        warm = outside_calls();
    }
}

TEST(bad_operands_are_named_and_nothing_is_written) {
    XTensor *x = FLOATS(1, 2, 3);
    XTensor *bytes = VECTOR(XM_U8, uint8_t, 1, 2, 3);
    XTensor *two = xm_zeros(test_pool(), XM_BOOL, XM_SHAPE(2));
    CHECK_NULL(xm_where(two, xm_scalar_like(x, 0), x), XM_ERR_SHAPE, "xm_where", "bool[2]", "f32[3]");
    CHECK_NULL(xm_where(x, x, x), XM_ERR_UNSUPPORTED, "booleans", "f32[3]");
    CHECK_NULL(xm_where(two, x, bytes), XM_ERR_ARGUMENT, "dtypes", "f32[3]", "u8[3]");
    CHECK_NULL(xm_divide(bytes, bytes), XM_ERR_UNSUPPORTED, "floats or complex", "u8[3]");
    CHECK_NULL(xm_cast(x, 99), XM_ERR_ARGUMENT, "99");
    CHECK_FAILS(xm_less_into(x, x, x), XM_ERR_ARGUMENT, "xm_less_into", "gives bool", "f32[3]");
    CHECK_FAILS(xm_add_into(xm_slice(x, 0, 0, 1, 1), x, x), XM_ERR_SHAPE, "f32[3]", "f32[1]");
    CHECK_FAILS(xm_exp_into(xm_expand(x, XM_SHAPE(2, 3)), x), XM_ERR_ARGUMENT, "repeats");
    CHECK_FAILS(xm_clip_into(x, x, 2, 1), XM_ERR_ARGUMENT, "[2, 1]");
    CHECK_FAILS(xm_clip_into(x, x, NAN, 1), XM_ERR_ARGUMENT, "nan");
    CHECK_FAILS(xm_scale_into(bytes, bytes, 0.5), XM_ERR_ARGUMENT, "0.5", "u8[3]");
    CHECK_FAILS(xm_fill(bytes, 256), XM_ERR_ARGUMENT, "256", "u8[3]");
    CHECK_FAILS(xm_clip_into(bytes, bytes, 300, 400), XM_ERR_ARGUMENT, "300");
    if (test_device() != XM_CPU)
        CHECK_FAILS(xm_cast_into(x, on_host(x)), XM_ERR_ARGUMENT, "on gpu", "on cpu");
    CHECK_SAME(x, FLOATS(1, 2, 3));
    CHECK_SAME(xm_clip(bytes, -INFINITY, 1e30), VECTOR(XM_U8, uint8_t, 1, 2, 3));
}

TEST(bad_ranges_rates_and_labels_are_refused) {
    CHECK_NULL(xm_range(test_pool(), XM_F32, 0, 1, 0), XM_ERR_ARGUMENT, "steps of 0");
    CHECK_NULL(xm_range(test_pool(), XM_F32, 0, 1e300, 1), XM_ERR_SHAPE, "too many");
    CHECK_NULL(xm_range(test_pool(), XM_I8, 0, 200, 1), XM_ERR_ARGUMENT, "199", "i8");
    CHECK_NULL(xm_range(test_pool(), XM_I32, 0, 2, 0.5), XM_ERR_ARGUMENT, "0.5", "i32");
    CHECK_NULL(xm_dropout(FLOATS(1), NAN, 0), XM_ERR_ARGUMENT, "rate");
    XTensor *labels = VECTOR(XM_I8, int8_t, 0, -1);
    CHECK_NULL(xm_one_hot(labels, 0, XM_F32), XM_ERR_ARGUMENT, "0 classes");
    CHECK_NULL(xm_one_hot(labels, INT64_MAX, XM_F32), XM_ERR_SHAPE, "overflows");
    CHECK_FAILS(xm_read(xm_one_hot(labels, 2, XM_U8), (uint8_t[4]){0}, 4), XM_ERR_ARGUMENT, "xm_one_hot",
                "place 1 is -1");
}

TEST_WITH(over_two_billion_elements_are_each_computed_once, ON_GPU | HEAVY) {
    const int64_t rows = 65537;
    const int64_t columns = 32771;
    XTensor *row = xm_cast(xm_range(test_pool(), XM_I32, 0, (double)columns, 1), XM_U8);
    XTensor *column = xm_unsqueeze(xm_cast(xm_range(test_pool(), XM_I32, 0, (double)rows, 1), XM_U8), 1);
    XTensor *sums = xm_add(column, row);
    CHECK_OK(xm_affine_into(sums, sums, 1, 5));
    for (int64_t i = 0; i < rows; i += 4096)
        CHECK_SAME(xm_select(sums, 0, i), xm_affine(row, 1, 5));
    for (int64_t j = 2; j < columns; j += 4096)
        CHECK_SAME(xm_select(sums, 1, j), xm_affine(xm_squeeze(column, 1), 1, 7));
}
