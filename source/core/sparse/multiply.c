#include "core/sparse/multiply.h"

#include "core/call.h"
#include "core/matrices.h"
#include "core/sparse/arrange.h"
#include "core/sparse/product.h"
#include "core/temporaries.h"
#include "tensor/access.h"

/* One product under way. */
typedef struct {
    Call call;
    XMem *pool;
    Temporaries made; /* they last until the kernel is queued */
    bool transposed;  /* the kernel computes b' a' */
} Product;

static void transpose_matrices(Layout *layout) {
    layout_swap_axes(layout, layout->rank - 2, layout->rank - 1);
}

/* Whether a dense factor's rows are scattered, and used often enough to pay for a copy. */
static bool is_worth_packing(const Layout *matrices, const Operand *sparse) {
    enum { SPARED_BY_A_USE = 8 }; /* times what the copy of a row costs */
    int last = matrices->rank - 1;
    return matrices->stride[matrices->dim[last] > 1 ? last : last - 1] > 1 &&
           sparse->entries >= count_over(matrices, last) / SPARED_BY_A_USE;
}

/* Sparse matrices whose keys do not run along the rows are added as a sorted copy. */
static XStatus add_factor(Product *product, const XTensor *tensor, FactorSide side) {
    Layout matrices;
    matrix_layout(tensor, side, &matrices);
    if (product->transposed)
        transpose_matrices(&matrices);
    if (tensor_is_sparse(tensor) ? !strides_are_row_major(matrices.rank, matrices.dim, matrices.stride)
                                 : is_worth_packing(&matrices, &product->call.kernel.operand[1])) {
        const XTensor *view = temporaries_keep(&product->made, tensor_view(tensor, &matrices));
        if (!view)
            return noted_cause()->status;
        tensor = temporaries_keep(&product->made, tensor_is_sparse(view) ? sparse_sorted(view, product->pool)
                                                                         : scratch_copy(product->pool, view));
        if (!tensor)
            return noted_cause()->status;
        tensor_layout(tensor, &matrices);
    }
    broadcast_batch(&matrices, &product->call.kernel.operand[0].layout);
    *call_operand(&product->call, tensor, XM_READ) = matrices;
    return XM_OK;
}

static XStatus add_workspace(Product *product, XDType dtype, int64_t count) {
    XTensor *workspace = temporaries_keep(&product->made, tensor_scratch(product->pool, dtype, 1, &count));
    if (!workspace)
        return noted_cause()->status;
    call_operand(&product->call, workspace, XM_WRITE);
    return XM_OK;
}

static void put_repeats_first(KernelCall *kernel) {
    const Layout *sparse = &kernel->operand[1].layout;
    for (int next = 1; next < sparse->rank - 2; next++)
        for (int axis = next; axis > 0 && sparse->stride[axis] == 0 && sparse->stride[axis - 1] != 0; axis--)
            for (size_t k = 0; k < kernel->operand_count; k++)
                layout_swap_axes(&kernel->operand[k].layout, axis - 1, axis);
}

/* For a row-major result of the kernel's shape. */
static XStatus multiply(Product *product, XTensor *result, const XShape *matrices, const XTensor *a,
                        const XTensor *b) {
    KernelCall *kernel = &product->call.kernel;
    bool has_dense = !tensor_is_sparse(a) || !tensor_is_sparse(b);
    call_begin(&product->call, has_dense ? KERNEL_SPARSE_PRODUCT : KERNEL_ENTRY_PRODUCT);
    layout_row_major(call_operand(&product->call, result, XM_WRITE), matrices->rank, matrices->dim);
    TRY(add_factor(product, product->transposed ? b : a, product->transposed ? RIGHT : LEFT));
    TRY(add_factor(product, product->transposed ? a : b, product->transposed ? LEFT : RIGHT));
    XDType wide = xm_dtype_size(result->dtype) < sizeof(float) ? XM_F32 : result->dtype;
    if (has_dense) {
        put_repeats_first(kernel);
        Tall tall = tall_of(kernel);
        if (!device_is_host(tensor_device(result)))
            TRY(add_workspace(product, wide, carry_count(&tall, kernel->operand[1].entries)));
    } else if (wide != result->dtype) {
        TRY(add_workspace(product, wide, tensor_count(result)));
    }
    return call_run(&product->call);
}

/* Through the result's transpose, which for a row or a column lies as the result does. */
static XStatus multiply_transposes(Product *product, XTensor *result, const XShape *matrices,
                                   const XTensor *a, const XTensor *b) {
    int last = matrices->rank - 1;
    XShape turned = *matrices;
    turned.dim[last] = matrices->dim[last - 1];
    turned.dim[last - 1] = matrices->dim[last];
    if (turned.dim[last] == 1 || turned.dim[last - 1] == 1)
        return multiply(product, result, &turned, a, b);
    XTensor *transpose = temporaries_keep(
        &product->made, tensor_scratch(product->pool, result->dtype, turned.rank, turned.dim));
    if (!transpose)
        return noted_cause()->status;
    TRY(multiply(product, transpose, &turned, a, b));
    Layout layout;
    tensor_layout(transpose, &layout);
    transpose_matrices(&layout);
    const XTensor *view = temporaries_keep(&product->made, tensor_view(transpose, &layout));
    return view ? tensor_copy_within(result, view) : noted_cause()->status;
}

XStatus sparse_multiply_into(XTensor *result, const XShape *matrices, const XTensor *a, const XTensor *b) {
    if (a->storage->entries == 0 || b->storage->entries == 0)
        return tensor_clear(result);
    Product product;
    product.pool = result_pool(result);
    product.made.count = 0;
    product.transposed = !tensor_is_sparse(a);
    XStatus status = (product.transposed ? multiply_transposes : multiply)(&product, result, matrices, a, b);
    temporaries_release(&product.made);
    return status;
}
