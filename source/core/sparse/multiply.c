#include "core/sparse/multiply.h"

#include "core/call.h"
#include "core/matrices.h"
#include "core/sparse/convert.h"
#include "core/temporaries.h"

static void transpose_matrices(Layout *layout) {
    layout_swap_axes(layout, layout->rank - 2, layout->rank - 1);
}

/* One product under way. */
typedef struct {
    Call call;
    XMem *pool;
    Temporaries made; /* they last until the kernel is queued */
    bool transposed;  /* the kernel computes b' a' into the transpose of the result */
} Product;

/* Sparse matrices whose keys do not run along the rows are added as a sorted copy. */
static XStatus add_factor(Product *product, const XTensor *tensor, FactorSide side) {
    Layout matrices;
    matrix_layout(tensor, side, &matrices);
    if (product->transposed)
        transpose_matrices(&matrices);
    if (tensor_is_sparse(tensor) && !strides_are_row_major(matrices.rank, matrices.dim, matrices.stride)) {
        const XTensor *view = temporaries_keep(&product->made, tensor_view(tensor, &matrices));
        tensor = view ? temporaries_keep(&product->made, sparse_sorted(view, product->pool)) : NULL;
        if (!tensor)
            return noted_cause()->status;
        tensor_layout(tensor, &matrices);
    }
    broadcast_batch(&matrices, &product->call.kernel.operand[0].layout);
    *call_operand(&product->call, tensor, XM_READ) = matrices;
    return XM_OK;
}

static XStatus add_sums(Product *product) {
    const Operand *result = &product->call.kernel.operand[0];
    if (xm_dtype_size(result->dtype) >= sizeof(float))
        return XM_OK;
    XTensor *sums = temporaries_keep(
        &product->made, tensor_scratch(product->pool, XM_F32, 1, (int64_t[]){operand_count(result)}));
    if (!sums)
        return noted_cause()->status;
    call_operand(&product->call, sums, XM_WRITE);
    return XM_OK;
}

static XStatus plan(Product *product, const XTensor *a, const XTensor *b) {
    if (product->transposed) {
        transpose_matrices(&product->call.kernel.operand[0].layout);
        TRY(add_factor(product, b, RIGHT));
        return add_factor(product, a, LEFT);
    }
    TRY(add_factor(product, a, LEFT));
    TRY(add_factor(product, b, RIGHT));
    return tensor_is_sparse(b) ? add_sums(product) : XM_OK;
}

XStatus sparse_multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b) {
    Product product;
    product.pool = result_pool(result);
    product.made.count = 0;
    product.transposed = !tensor_is_sparse(a);
    call_begin(&product.call,
               tensor_is_sparse(a) && tensor_is_sparse(b) ? KERNEL_ENTRY_PRODUCT : KERNEL_SPARSE_PRODUCT);
    layout_row_major(call_operand(&product.call, result, XM_WRITE), matrices->rank, matrices->dim);
    XStatus status = plan(&product, a, b);
    if (status == XM_OK)
        status = call_run(&product.call);
    temporaries_release(&product.made);
    return status;
}
