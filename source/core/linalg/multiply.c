#include "core/linalg/multiply.h"

#include "core/call.h"
#include "core/linalg/product.h"
#include "core/matrices.h"
#include "core/sparse/multiply.h"
#include "core/temporaries.h"
#include "tensor/access.h"

bool can_multiply(XDType dtype) {
    return dtype == XM_F16 || dtype == XM_BF16 || dtype == XM_F32 || dtype == XM_F64 ||
           scalar_is_complex(dtype);
}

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
static XStatus add_blas_factor(Product *product, const XTensor *tensor, FactorSide side) {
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
