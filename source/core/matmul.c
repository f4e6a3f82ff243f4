/* Matrix products: their shapes, and the forms in which kernels take their operands. */
#include "core/call.h"
#include "core/check.h"
#include "core/compose.h"
#include "core/linalg/product.h"
#include "core/sparse.h"
#include "xmem/ops.h"

/* ---- shapes ---- */

typedef enum { LEFT, RIGHT } Side;

/* A tensor's layout as matrices: a vector is a row on the left and a column on the right. */
static void matrix_layout(const XTensor *tensor, Side side, Layout *layout) {
    tensor_layout(tensor, layout);
    if (tensor->rank == 1) {
        int64_t length = layout->dim[0];
        layout_reshape(layout, 2, side == LEFT ? (int64_t[]){1, length} : (int64_t[]){length, 1});
    }
}

static void transpose_matrices(Layout *layout) {
    int last = layout->rank - 1;
    int64_t dim = layout->dim[last];
    int64_t stride = layout->stride[last];
    layout->dim[last] = layout->dim[last - 1];
    layout->stride[last] = layout->stride[last - 1];
    layout->dim[last - 1] = dim;
    layout->stride[last - 1] = stride;
}

/* Gives the layout the leading axes of the product's. */
static void broadcast_batch(Layout *layout, const Layout *product) {
    int64_t dims[XM_MAX_RANK];
    memcpy(dims, product->dim, (size_t)(product->rank - 2) * sizeof *dims);
    memcpy(dims + product->rank - 2, layout->dim + layout->rank - 2, 2 * sizeof *dims);
    layout_broadcast(layout, product->rank, dims);
}

bool can_multiply(XDType dtype) {
    return dtype == XM_F16 || dtype == XM_BF16 || dtype == XM_F32 || dtype == XM_F64 ||
           lane_is_complex(dtype);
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
    XTensor *made[3]; /* views, copies and workspace, which last until the kernel is queued */
    size_t made_count;
} Product;

static XTensor *keep(Product *product, XTensor *tensor) {
    if (tensor)
        product->made[product->made_count++] = tensor;
    return tensor;
}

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
        tensor = keep(product, scratch_copy(product->pool, tensor));
        if (!tensor)
            return noted_cause()->status;
        matrix_layout(tensor, side, &matrices);
    }
    add_factor(product, tensor, &matrices);
    return XM_OK;
}

/* Adds sparse matrices as they lie if their keys run along the rows, and otherwise a sorted copy. */
static XStatus add_sparse_factor(Product *product, const XTensor *tensor, Layout *matrices) {
    if (!strides_are_row_major(matrices->rank, matrices->dim, matrices->stride)) {
        const XTensor *view = keep(product, tensor_view(tensor, matrices));
        tensor = view ? keep(product, sparse_sorted(view, product->pool)) : NULL;
        if (!tensor)
            return noted_cause()->status;
        tensor_layout(tensor, matrices);
    }
    add_factor(product, tensor, matrices);
    return XM_OK;
}

/* ---- dense by dense ---- */

static XStatus plan_dense(Product *product, const XTensor *a, const XTensor *b) {
    TRY(add_blas_factor(product, a, LEFT));
    TRY(add_blas_factor(product, b, RIGHT));
    int64_t bytes = (int64_t)product_plan(&product->call, 1, 0);
    if (bytes == 0)
        return XM_OK;
    XTensor *workspace = keep(product, tensor_scratch(product->pool, XM_U8, 1, &bytes));
    if (!workspace)
        return noted_cause()->status;
    call_operand(&product->call, workspace, XM_WRITE);
    return XM_OK;
}

/* ---- sparse by dense ---- */

/* The kernel has its sparse factor on the left, so one on the right makes it compute the transpose. */
static XStatus plan_sparse(Product *product, const XTensor *sparse, Side side, const XTensor *other) {
    if (tensor_is_sparse(other))
        other = keep(product, tensor_to_dense(other));
    if (!other)
        return noted_cause()->status;
    Layout sparse_matrices;
    Layout dense_matrices;
    matrix_layout(sparse, side, &sparse_matrices);
    matrix_layout(other, side == LEFT ? RIGHT : LEFT, &dense_matrices);
    if (side == RIGHT) {
        transpose_matrices(result_layout(product));
        transpose_matrices(&sparse_matrices);
        transpose_matrices(&dense_matrices);
    }
    TRY(add_sparse_factor(product, sparse, &sparse_matrices));
    add_factor(product, other, &dense_matrices);
    return XM_OK;
}

/* ---- the product ---- */

static XStatus plan(Product *product, const XTensor *a, const XTensor *b) {
    if (tensor_is_sparse(b) && (!tensor_is_sparse(a) || tensor_count(b) > tensor_count(a)))
        return plan_sparse(product, b, RIGHT, a);
    return tensor_is_sparse(a) ? plan_sparse(product, a, LEFT, b) : plan_dense(product, a, b);
}

XStatus multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b) {
    Product product;
    product.pool = result_pool(result);
    product.made_count = 0;
    call_begin(&product.call,
               tensor_is_sparse(a) || tensor_is_sparse(b) ? KERNEL_SPARSE_PRODUCT : KERNEL_PRODUCT);
    layout_row_major(call_operand(&product.call, result, XM_WRITE), matrices->rank, matrices->dim);
    XStatus status = plan(&product, a, b);
    if (status == XM_OK)
        status = call_run(&product.call);
    while (product.made_count > 0)
        xm_release(product.made[--product.made_count]);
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
    return a && b ? DELIVER(matmul(a, b)) : MISSING_RESULT();
}
