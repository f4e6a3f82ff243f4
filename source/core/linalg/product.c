#include "core/linalg/product.h"

#include "core/linalg/kernels.h"
#include "core/tf32.h"

static bool lie_one_below_the_other(const Operand *matrices) {
    BlasMatrix form = blas_matrix(&matrices->layout);
    return !form.transposed && last_stride(matrices, 3) == last_dim(matrices, 2) * form.lead;
}

/* Such matrices that share their right factor are multiplied as one tall matrix. */
static void fold_batch_into_rows(Call *call) {
    Operand *operand = call->kernel.operand;
    int batch = operand[0].layout.rank - 3;
    if (batch < 0 || last_stride(&operand[2], 3) != 0 || !lie_one_below_the_other(&operand[0]) ||
        !lie_one_below_the_other(&operand[1]) ||
        last_dim(&operand[0], 3) * last_dim(&operand[0], 2) > INT32_MAX)
        return;
    for (int i = 0; i < 2; i++) {
        Layout *layout = &operand[i].layout;
        layout->stride[batch + 1] = blas_matrix(layout).lead;
        layout->dim[batch + 1] *= layout->dim[batch];
    }
    for (int i = 0; i < 3; i++)
        operand[i].layout.dim[batch] = 1;
    call_merge_axes(call, batch + 1);
}

/* A GPU takes the last leading axis in one launch, and a launch for each index of the others. */
static void put_longest_batch_last(KernelCall *kernel) {
    const Layout *result = &kernel->operand[0].layout;
    int last = result->rank - 3;
    for (int axis = 0; axis < last; axis++) {
        if (result->dim[axis] <= result->dim[last])
            continue;
        for (int i = 0; i < 3; i++)
            layout_swap_axes(&kernel->operand[i].layout, axis, last);
    }
}

/* Sizes follow from the shapes alone, so that those alone decide the order in which terms are summed. The
 * host's workspace holds its tiles. */
static size_t host_workspace(const KernelCall *kernel) {
    if (!cpu_product_needs_workspace(kernel))
        return 0;
    const Operand *c = &kernel->operand[0];
    size_t result_bytes = min_size((size_t)operand_count(c) * xm_dtype_size(c->dtype), MOST_WORKSPACE);
    return clamp_size(16 * result_bytes, LEAST_WORKSPACE, MOST_WORKSPACE);
}

/* With a byte less than it asks for, cuBLAS leaves out its fastest kernels. Small products lose nothing by
 * that, and cuBLASLt can be asked what a kernel really needs. Half the largest operand leaves a layer room in
 * twice its weight. */
static size_t gpu_workspace(const KernelCall *kernel) {
    enum { FEW_TERMS = 128, FEW_MULTIPLICATIONS = 1 << 22 };
    const Operand *operand = kernel->operand;
    int64_t terms = last_dim(&operand[1], 1);
    if (product_is_tiny(kernel) ||
        (terms <= FEW_TERMS && operand_count(&operand[0]) <= FEW_MULTIPLICATIONS / terms))
        return LEAST_WORKSPACE;
    if (!product_is_usual(kernel))
        return MOST_WORKSPACE;
    size_t largest = 0;
    for (int i = 0; i < 3; i++)
        largest = max_size(largest, (size_t)operand_count(&operand[i]) * xm_dtype_size(operand[i].dtype));
    return clamp_size(round_down(largest / 2, LEAST_WORKSPACE), LEAST_WORKSPACE, MOST_WORKSPACE);
}

size_t product_plan(Call *call, double alpha, double beta) {
    KernelCall *kernel = &call->kernel;
    kernel->parameter[PRODUCT_ALPHA] = alpha;
    kernel->parameter[PRODUCT_BETA] = beta;
    kernel->parameter[PRODUCT_TF32] = tf32_is_allowed();
    call_merge_axes(call, kernel->operand[0].layout.rank - 2);
    fold_batch_into_rows(call);
    if (device_is_host(tensor_device(call->use[0].tensor)))
        return host_workspace(kernel);
    put_longest_batch_last(kernel);
    return gpu_workspace(kernel) + WORKSPACE_ALIGNMENT;
}
