/* Operations move the elements of a dtype that is only stored, and refuse to compute in it. */
#include "test/harness.h"

SUITE("core/opaque", ON_ALL);

static XTensor *square_of(XDType dtype) {
    return xm_from_host(test_pool(), dtype, XM_SHAPE(2, 2), "\1\2\3\4");
}

static XTensor *swap(void) {
    return xm_from_host(test_pool(), XM_I32, XM_SHAPE(2), (int32_t[]){1, 0});
}

static XTensor *sparse_of(XDType dtype) {
    return xm_sparse(test_pool(), dtype, XM_SHAPE(2, 2), 2, (int64_t[]){1, 2}, "\5\6");
}

TEST(elements_are_moved) {
    for (XDType dtype = XM_F8_E8M0; dtype <= XM_F6_E3M2; dtype++) {
        XTensor *x = square_of(dtype);
        CHECK_HOLDS(xm_contiguous(xm_transpose(x, 0, 1)), "\1\3\2\4", 4);
        CHECK_HOLDS(xm_concatenate((XTensor *[]){x, x}, 2, 1), "\1\2\1\2\3\4\3\4", 8);
        CHECK_HOLDS(xm_gather(x, 0, swap()), "\3\4\1\2", 4);
        CHECK_HOLDS(xm_to_dense(xm_transpose(sparse_of(dtype), 0, 1)), "\0\6\5\0", 4);
        CHECK_OK(xm_assign(x, xm_select(square_of(dtype), 0, 1)));
        CHECK_HOLDS(x, "\3\4\3\4", 4);
        CHECK_OK(xm_assign(x, sparse_of(dtype)));
        CHECK_HOLDS(x, "\0\5\6\0", 4);
    }
}

#define CHECK_REFUSED(call) CHECK_NULL(call, XM_ERR_UNSUPPORTED, xm_dtype_name(dtype))

TEST(arithmetic_is_refused_by_the_name_of_the_dtype) {
    for (XDType dtype = XM_F8_E8M0; dtype <= XM_F6_E3M2; dtype++) {
        XTensor *x = square_of(dtype);
        XTensor *sparse = sparse_of(dtype);
        CHECK_REFUSED(xm_add(x, x));
        CHECK_REFUSED(xm_add(x, sparse));
        CHECK_REFUSED(xm_scale(sparse, 2));
        CHECK_REFUSED(xm_less(x, x));
        CHECK_REFUSED(xm_exp(x));
        CHECK_REFUSED(xm_cast(x, XM_F32));
        CHECK_REFUSED(xm_cast(swap(), dtype));
        CHECK_REFUSED(xm_full(test_pool(), dtype, XM_SHAPE(2), 1));
        CHECK_REFUSED(xm_range(test_pool(), dtype, 0, 2, 1));
        CHECK_REFUSED(xm_one_hot(swap(), 2, dtype));
        CHECK_REFUSED(xm_sum(x, XM_AXIS(0)));
        CHECK_REFUSED(xm_argmax(x, XM_AXIS(0)));
        CHECK_REFUSED(xm_softmax(x, 0));
        CHECK_REFUSED(xm_sort(x, 0, XM_RISING));
        CHECK_REFUSED(xm_matmul(x, x));
        CHECK_REFUSED(xm_matmul(sparse, x));
        CHECK_REFUSED(xm_dot(x, x, XM_AXIS(0)));
        CHECK_REFUSED(xm_norm(x, XM_AXIS(0), XM_NORM_1));
        CHECK_REFUSED(xm_einsum("ij,jk->ik", x, x));
        CHECK_REFUSED(xm_add_by_labels("ij,ji->ij", x, x));
        CHECK_REFUSED(xm_sum_to(x, XM_SHAPE(2)));
        CHECK_REFUSED(xm_variance(x, XM_AXIS(0), 0));
        CHECK_REFUSED(xm_to_sparse(x));
        CHECK_REFUSED(xm_cholesky(x));
        CHECK_REFUSED(xm_sparse(test_pool(), dtype, XM_SHAPE(2), 2, (int64_t[]){1, 1}, "\1\2"));
        CHECK_FAILS(xm_fill(x, 1), XM_ERR_UNSUPPORTED, xm_dtype_name(dtype));
        CHECK_FAILS(xm_add_into(x, xm_transpose(x, 0, 1), sparse), XM_ERR_UNSUPPORTED, xm_dtype_name(dtype));
        CHECK_FAILS(xm_scatter_add(x, 0, swap(), square_of(dtype)), XM_ERR_UNSUPPORTED, xm_dtype_name(dtype));
        CHECK_HOLDS(x, "\1\2\3\4", 4);
    }
}
