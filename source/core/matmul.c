/* xm_matmul and xm_sparse_matmul: their checks, their shapes and their gradient. */
#include "core/check.h"
#include "core/grad/entries.h"
#include "core/linalg/multiply.h"
#include "core/math/pairs.h"
#include "core/matrices.h"
#include "core/sparse/values.h"
#include "xmem.h"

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

static XStatus check_sparse_matrices(const XTensor *a, const XTensor *b) {
    if (!tensor_is_sparse(a) || !tensor_is_sparse(b))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes sparse tensors", a, b);
    if (a->rank != 2 || b->rank != 2)
        return fail_pair(XM_ERR_SHAPE, "it takes matrices", a, b);
    return product_shape(a, b, &(XShape){0});
}

/* ---- the gradient ---- */

/* Each factor is saved in the place of its FactorSide, and once more, so many places on, for its keys. */
enum { FOR_KEYS = RIGHT + 1 };

/* Of u and of v, that are gathered at a time for the entries of a sparse factor. */
enum { MOST_GATHERED = 1 << 22 };

static int64_t dim_from_end(const XTensor *tensor, int back) {
    return tensor_dims(tensor)[tensor->rank - back];
}

static XTensor *transposed(XTensor *matrices) {
    return xm_transpose(matrices, -1, -2);
}

/* A view if the strides allow one, and else a copy. */
static XTensor *reshaped(XTensor *tensor, XShape shape) {
    if (!tensor)
        return NULL;
    Layout layout;
    tensor_layout(tensor, &layout);
    return xm_reshape(layout_reshape(&layout, shape.rank, shape.dim) ? tensor : xm_contiguous(tensor), shape);
}

/* A vector is a row on the left and a column on the right. */
static XTensor *as_matrices(XTensor *factor, size_t side) {
    return factor && factor->rank == 1 ? xm_unsqueeze(factor, side == LEFT ? 0 : 1) : factor;
}

/* ---- a factor's gradient, as u' v for u [..., terms, rows] and v [..., terms, columns] ---- */

/* Whether the factor was repeated along this axis of the product's batch. */
static bool is_shared_along(const XShape *factor, const XTensor *product, int axis) {
    int own = axis - (product->rank - factor->rank);
    return tensor_dims(product)[axis] > 1 && (own < 0 || factor->dim[own] == 1);
}

/* Makes the batch axes along which the factor was repeated part of the terms, so that one product sums over
 * them. The operand is u or v, and has those axes in full. */
static XTensor *fold_shared_axes(XTensor *operand, const XShape *factor, const XTensor *product) {
    while (operand && operand->rank < product->rank)
        operand = xm_unsqueeze(operand, 0);
    if (!operand)
        return NULL;
    int batch = product->rank - 2;
    int axes[XM_MAX_RANK];
    int placed = 0;
    XShape folded = xm_shape(operand);
    for (int axis = 0; axis < batch; axis++)
        if (!is_shared_along(factor, product, axis))
            axes[placed++] = axis;
    for (int axis = 0; axis < product->rank; axis++) {
        if (axis < batch && !is_shared_along(factor, product, axis))
            continue;
        axes[placed++] = axis;
        if (axis < batch) {
            folded.dim[batch] *= folded.dim[axis];
            folded.dim[axis] = 1;
        }
    }
    operand = reshaped(xm_permute(operand, product->rank, axes), folded);
    while (operand && operand->rank > factor->rank)
        operand = xm_squeeze(operand, 0);
    return operand;
}

static bool suits_gemm(const XTensor *operand) {
    return !tensor_is_sparse(operand) && (operand->dtype == XM_F32 || operand->dtype == XM_F64) &&
           dim_from_end(operand, 1) <= INT32_MAX && dim_from_end(operand, 2) <= INT32_MAX;
}

/* The index that each key has along an axis of a sparse tensor. */
static XTensor *indices_along(const XTensor *sparse, int axis, const XTensor *keys) {
    XTensor *steps = xm_floor_divide(keys, xm_scalar_like(keys, (double)tensor_strides(sparse)[axis]));
    return xm_remainder(steps, xm_scalar_like(keys, (double)tensor_dims(sparse)[axis]));
}

/* u' v only where a sparse matrix has entries, in their order. */
static XTensor *product_at_entries(XTensor *u, XTensor *v, const XTensor *sparse, XMem *pool) {
    int64_t entries = xm_stored_count(sparse);
    int64_t stretch = MOST_GATHERED / dim_from_end(u, 2) + 1;
    XTensor *keys = DELIVER(sparse_keys(sparse, pool));
    XTensor *products = xm_empty(pool, u->dtype, XM_SHAPE(entries));
    for (int64_t first = 0; products && first < entries; first += stretch) {
        XScope scope = xm_scope_begin();
        XTensor *some = xm_slice(keys, 0, first, first + stretch, 1);
        XTensor *rows = xm_gather(transposed(u), 0, indices_along(sparse, 0, some));
        XTensor *columns = xm_gather(transposed(v), 0, indices_along(sparse, 1, some));
        XTensor *place = xm_slice(products, 0, first, first + stretch, 1);
        XStatus status = xm_assign(place, xm_einsum("et,et->e", rows, columns));
        xm_scope_end(scope);
        TRY_OR_NULL(status);
    }
    return products;
}

static XStatus give_product(Node *node, size_t side, XTensor *u, XTensor *v) {
    if (!u || !v)
        return noted_cause()->status;
    const XTensor *sparse = node->saved[FOR_KEYS + side];
    Node *maker = sparse ? maker_of(node, side, entries_backward) : NULL;
    if (maker)
        return gradient_give(maker, 0, product_at_entries(u, v, sparse, node->pool));
    if (!suits_gemm(u) || !suits_gemm(v))
        return gradient_give(node, side, xm_reshape(xm_matmul(transposed(u), v), input_shape(node, side)));
    bool fresh = false;
    XTensor *sum = as_matrices(gradient_accumulator(node, side, &fresh), side);
    XTensor *turned = sum ? transposed(u) : NULL;
    return turned ? xm_gemm(sum, turned, v, 1, fresh ? 0 : 1) : noted_cause()->status;
}

static XStatus factor_backward(Node *node, size_t side, XTensor *gradient) {
    XShape shape = input_shape(node, side);
    if (shape.rank == 1)
        shape = side == LEFT ? XM_SHAPE(1, shape.dim[0]) : XM_SHAPE(shape.dim[0], 1);
    XTensor *other = as_matrices(node->saved[!side], !side);
    XTensor *u = fold_shared_axes(side == LEFT ? transposed(gradient) : other, &shape, gradient);
    XTensor *v = fold_shared_axes(side == LEFT ? transposed(other) : gradient, &shape, gradient);
    return give_product(node, side, u, v);
}

/* The right factor goes first, since it is mostly a weight, and the large left one can then be let go. */
static XStatus matmul_backward(Node *node) {
    XTensor *gradient = node->gradient;
    if (input_shape(node, RIGHT).rank == 1)
        gradient = xm_unsqueeze(gradient, -1);
    if (input_shape(node, LEFT).rank == 1)
        gradient = xm_unsqueeze(gradient, -2);
    if (!gradient)
        return noted_cause()->status;
    if (wants_gradient(node, RIGHT)) {
        XScope scope = xm_scope_begin();
        XStatus status = factor_backward(node, RIGHT, gradient);
        xm_scope_end(scope);
        TRY(status);
        xm_release(node->saved[LEFT]);
        node->saved[LEFT] = NULL;
    }
    return wants_gradient(node, LEFT) ? factor_backward(node, LEFT, gradient) : XM_OK;
}

static XTensor *record_matmul(XTensor *result, const XTensor *a, const XTensor *b) {
    Operation operation = {"xm_matmul", matmul_backward, FACTORS(a, b)};
    for (size_t side = LEFT; side <= RIGHT; side++) {
        const XTensor *factor = operation.input[side];
        if (tensor_is_sparse(factor) && !tensor_is_sparse(operation.input[!side]) && factor->rank == 2 &&
            is_recorded(factor))
            operation.saved[FOR_KEYS + side] = factor;
    }
    return tape_record(result, &operation);
}

XTensor *xm_matmul(const XTensor *a, const XTensor *b) {
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    return DELIVER(tape_is_open() ? record_matmul(matmul(a, b), a, b) : matmul(a, b));
}

XTensor *xm_sparse_matmul(const XTensor *a, const XTensor *b) {
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    TRY_OR_NULL(REPORT(check_sparse_matrices(a, b)));
    return DELIVER(RECORD(multiply_pairs(a, b, result_pool(a)), matmul_backward, FACTORS(a, b)));
}
