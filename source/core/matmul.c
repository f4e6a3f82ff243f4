/* Matrix products: their shapes, and the forms in which kernels take their operands. */
#include "core/call.h"
#include "core/check.h"
#include "core/compose.h"
#include "core/grad/rules.h"
#include "core/linalg/product.h"
#include "core/matrices.h"
#include "core/sparse.h"
#include "core/temporaries.h"
#include "xmem/ops.h"

/* ---- shapes ---- */

bool can_multiply(XDType dtype) {
    return dtype == XM_F16 || dtype == XM_BF16 || dtype == XM_F32 || dtype == XM_F64 ||
           scalar_is_complex(dtype);
}

/* The product's shape as matrices, [..., m, n]. */
static XStatus product_shape(const XTensor *a, const XTensor *b, XShape *shape) {
    TRY(check_alike(a, b));
    if (!can_multiply(a->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes f16, bf16, f32, f64, c64 or c128", a, b);
    if (a->rank == 0 || b->rank == 0)
        return fail_pair(XM_ERR_SHAPE, "a scalar is not a matrix", a, b);
    Layout left;
    Layout right;
    matrix_layout(a, LEFT, &left);
    matrix_layout(b, RIGHT, &right);
    if (left.dim[left.rank - 1] != right.dim[right.rank - 2])
        return fail_pair(XM_ERR_SHAPE, "the inner dimensions differ", a, b);
    if (!broadcast_dims(left.rank - 2, left.dim, right.rank - 2, right.dim, shape))
        return fail_pair(XM_ERR_SHAPE, "the leading axes do not broadcast", a, b);
    shape->dim[shape->rank++] = left.dim[left.rank - 2];
    shape->dim[shape->rank++] = right.dim[right.rank - 1];
    return XM_OK;
}

/* ---- operands ---- */

/* One product under way. */
typedef struct {
    Call call;
    XMem *pool;
    Temporaries made; /* they last until the kernel is queued */
} Product;

static Layout *result_layout(Product *product) {
    return &product->call.kernel.operand[0].layout;
}

static void add_factor(Product *product, const XTensor *tensor, const Layout *matrices) {
    Layout *layout = call_operand(&product->call, tensor, XM_READ);
    *layout = *matrices;
    broadcast_batch(layout, result_layout(product));
}

/* Adds a dense factor as it lies if a BLAS can take it so, and otherwise a row-major copy. */
static XStatus add_blas_factor(Product *product, const XTensor *tensor, Side side) {
    Layout matrices;
    matrix_layout(tensor, side, &matrices);
    if (blas_matrix(&matrices).lead == 0) {
        tensor = temporaries_keep(&product->made, scratch_copy(product->pool, tensor));
        if (!tensor)
            return noted_cause()->status;
        matrix_layout(tensor, side, &matrices);
    }
    add_factor(product, tensor, &matrices);
    return XM_OK;
}

static XStatus plan_dense(Product *product, const XTensor *a, const XTensor *b) {
    TRY(add_blas_factor(product, a, LEFT));
    TRY(add_blas_factor(product, b, RIGHT));
    int64_t bytes = (int64_t)product_plan(&product->call, 1, 0);
    if (bytes == 0)
        return XM_OK;
    XTensor *workspace = temporaries_keep(&product->made, tensor_scratch(product->pool, XM_U8, 1, &bytes));
    if (!workspace)
        return noted_cause()->status;
    call_operand(&product->call, workspace, XM_WRITE);
    return XM_OK;
}

/* ---- the product ---- */

XStatus multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b) {
    if (tensor_is_sparse(a) || tensor_is_sparse(b))
        return sparse_multiply_into(result, matrices, a, b);
    Product product;
    product.pool = result_pool(result);
    product.made.count = 0;
    call_begin(&product.call, KERNEL_PRODUCT);
    layout_row_major(call_operand(&product.call, result, XM_WRITE), matrices->rank, matrices->dim);
    XStatus status = plan_dense(&product, a, b);
    if (status == XM_OK)
        status = call_run(&product.call);
    temporaries_release(&product.made);
    return status;
}

static XTensor *matmul(const XTensor *a, const XTensor *b) {
    XShape matrices;
    TRY_OR_NULL(product_shape(a, b, &matrices));
    XShape shape = matrices;
    if (a->rank == 1)
        shape.dim[shape.rank - 2] = shape.dim[shape.rank - 1];
    shape.rank -= (a->rank == 1) + (b->rank == 1);

    if (tensor_count(a) == 0 || tensor_count(b) == 0)
        return tensor_zeros(result_pool(a), a->dtype, shape.rank, shape.dim);
    XTensor *result = tensor_new(result_pool(a), a->dtype, shape.rank, shape.dim);
    return result ? tensor_if_ok(result, multiply_into(result, &matrices, a, b)) : NULL;
}

XTensor *xm_matmul(const XTensor *a, const XTensor *b) {
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    return DELIVER(tape_is_open() ? record_matmul(matmul(a, b), a, b) : matmul(a, b));
}
