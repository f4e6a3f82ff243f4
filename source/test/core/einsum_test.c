/* What the checks against NumPy cannot see of xmem/einsum.h. */
#include "test/core/reference.h"
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("core/einsum", ON_ALL);

static XTensor *zeros(XShape shape) {
    return xm_zeros(test_pool(), XM_F32, shape);
}

TEST(it_agrees_with_the_matrix_product) {
    const XDType dtypes[] = {XM_F16, XM_BF16, XM_F32, XM_F64, XM_C64, XM_C128};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        test_context("%s", xm_dtype_name(dtypes[i]));
        XTensor *a = random_view(dtypes[i], XM_SHAPE(2, 3, 4, 5));
        XTensor *b = random_view(dtypes[i], XM_SHAPE(2, 3, 5, 6));
        XTensor *product = xm_matmul(a, b);
        double tolerance = 16 * epsilon_of(dtypes[i]);
        CHECK_CLOSE(xm_einsum("...ij,...jk", a, b), array_of(product), tolerance);
        CHECK_CLOSE(xm_einsum("abij,abjk->kbia", a, b), array_of(xm_transpose(product, 0, 3)), tolerance);
        CHECK_CLOSE(xm_einsum("abij,abjk->ik", a, b), array_of(xm_sum_to(product, XM_SHAPE(4, 6))),
                    4 * tolerance);
    }
}

TEST(a_bad_spec_names_its_fault_and_both_operands) {
    const struct {
        const char *spec;
        XStatus status;
        const char *words;
    } cases[] = {
        {NULL, XM_ERR_ARGUMENT, "NULL"},
        {"", XM_ERR_ARGUMENT, "a comma is expected at offset 0"},
        {"i1,jk", XM_ERR_ARGUMENT, "a comma is expected at offset 1"},
        {"i..,jk", XM_ERR_ARGUMENT, "offset 1"},
        {"ij,j\xff", XM_ERR_ARGUMENT, "\"ij,j\" and so on"},
        {"ij,jk,kl", XM_ERR_ARGUMENT, "an arrow is expected at offset 5"},
        {"ij,jk->ik->", XM_ERR_ARGUMENT, "the end is expected at offset 9"},
        {"...i...,jk", XM_ERR_ARGUMENT, "... twice"},
        {"ij,jk->iz", XM_ERR_ARGUMENT, "no operand has the result's label 'z'"},
        {"ij,jk->ii", XM_ERR_ARGUMENT, "label 'i' twice"},
        {"...j,jk->k", XM_ERR_ARGUMENT, "lacks an axis of ..."},
        {"i,jk", XM_ERR_SHAPE, "operand 0 has rank 2"},
        {"ij,...jkl", XM_ERR_SHAPE, "operand 1 has rank 2"},
        {"ij,kj", XM_ERR_SHAPE, "label 'j' has the lengths 3 and 4"},
        {"ii,jk", XM_ERR_SHAPE, "label 'i' has the lengths 2 and 3"},
        {"...,...", XM_ERR_SHAPE, "an axis of ... has the lengths 2 and 3"},
        {"ij,abcdefghijklmnopqrstuvwxyzABCDEFG", XM_ERR_SHAPE, "more than 32 labels"},
    };
    XTensor *a = zeros(XM_SHAPE(2, 3));
    XTensor *b = zeros(XM_SHAPE(3, 4));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_NULL(xm_einsum(cases[i].spec, a, b), cases[i].status, "xm_einsum", cases[i].words, "f32[2, 3]",
                   "f32[3, 4]");
    CHECK_NULL(xm_add_by_labels("ij,jk->ik", a, b), XM_ERR_ARGUMENT, "xm_add_by_labels", "lacks label 'j'");
    CHECK_NULL(xm_einsum("...,ij", zeros((XShape){XM_MAX_RANK}), b), XM_ERR_SHAPE, "34 axes");
}

TEST(operands_must_fit) {
    XTensor *floats = zeros(XM_SHAPE(2));
    XTensor *integers = counting_tensor(test_pool(), XM_SHAPE(2));
    XTensor *vast = xm_expand(zeros(XM_SCALAR), XM_SHAPE(INT64_C(1) << 40));
    CHECK_NULL(xm_einsum("i,i", floats, integers), XM_ERR_ARGUMENT, "dtypes", "f32[2]", "i32[2]");
    CHECK_NULL(xm_einsum("i,i", integers, integers), XM_ERR_UNSUPPORTED, "f16, bf16", "i32[2]");
    CHECK_NULL(xm_add_by_labels("i,j", vast, vast), XM_ERR_SHAPE, "overflows");
    CHECK_NULL(xm_einsum("i,i", floats, xm_select(floats, 0, 5)), XM_ERR_ARGUMENT, "xm_select");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_einsum("i,i", floats, xm_zeros(host_pool(), XM_F32, XM_SHAPE(2))), XM_ERR_ARGUMENT,
                   "on gpu", "on cpu");
}

TEST(only_the_result_stays_and_in_the_first_pool) {
    XMem *other = extra_pool(test_device(), NULL);
    XTensor *a = zeros(XM_SHAPE(2, 3, 4));
    XTensor *b = xm_zeros(other, XM_F32, XM_SHAPE(3, 5, 6));
    CHECK(xm_pool_of(xm_einsum("ijk,jlm->li", a, b)) == test_pool());
    CHECK(xm_pool_of(xm_einsum("ijk,jlm->milk", a, b)) == test_pool());
    CHECK_EQUAL(live_blocks(test_pool()), 3);
    CHECK_EQUAL(live_blocks(other), 1);
}

static size_t kernels_for(const char *spec, XShape a_shape, XShape b_shape) {
    XTensor *a = zeros(a_shape);
    XTensor *b = zeros(b_shape);
    size_t before = sim_call_count(SIM_KERNEL);
    CHECK_MADE(xm_einsum(spec, a, b));
    return sim_call_count(SIM_KERNEL) - before;
}

TEST_WITH(only_strides_force_a_copy, ON_SIM) {
    CHECK_EQUAL(kernels_for("ji,kj->ki", XM_SHAPE(3, 4), XM_SHAPE(5, 3)), 1);
    CHECK_EQUAL(kernels_for("abij,ijcd->cdab", XM_SHAPE(2, 3, 4, 5), XM_SHAPE(4, 5, 6, 7)), 1);
    CHECK_EQUAL(kernels_for("bqhd,bkhd->bhqk", XM_SHAPE(2, 3, 4, 5), XM_SHAPE(2, 6, 4, 5)), 1);
    CHECK_EQUAL(kernels_for("ijk,jl->ilk", XM_SHAPE(2, 3, 16), XM_SHAPE(3, 4)), 1);
    CHECK_EQUAL(kernels_for("aij,jib->ab", XM_SHAPE(2, 3, 4), XM_SHAPE(4, 3, 5)), 2);
}

TEST_WITH(operands_are_awaited_across_streams, ON_DEVICES) {
    XTensor *values = f32_tensor(XM_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    XTensor *a = zeros(XM_SHAPE(2, 2));
    CHECK_OK(xm_stream_set_current(extra_stream()));
    queue_slow_work();
    CHECK_OK(xm_assign(a, values));
    CHECK_OK(xm_stream_set_current(extra_stream()));
    XTensor *product = xm_einsum("ij,kl->ki", a, a);
    XTensor *sum = xm_add_by_labels("ij,ji", a, a);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_OK(xm_assign(a, zeros(XM_SCALAR)));
    CHECK_SAME(product, f32_tensor(XM_SHAPE(2, 2), (float[]){9, 21, 21, 49}));
    CHECK_SAME(sum, f32_tensor(XM_SHAPE(2, 2), (float[]){2, 5, 5, 8}));
}

TEST(the_second_operand_lends_no_workspace) {
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *b = xm_full(pool, XM_F32, XM_SHAPE(2, 300000), 1);
    size_t peak = xm_pool_stat(pool, XM_PEAK_LIVE_BYTES);
    CHECK_SAME(xm_einsum("i,jk->i", f32_tensor(XM_SHAPE(2), (float[]){1, 2}), b),
               f32_tensor(XM_SHAPE(2), (float[]){600000, 1200000}));
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), peak);
}
