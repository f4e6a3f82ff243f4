/* Element-wise operations with a new result. Their arithmetic is in formula.inc. */
#include "core/call.h"
#include "core/check.h"
#include "core/compose.h"
#include "xmem/ops.h"
#include "xmem/train.h"

enum { MAX_INPUTS = MAX_OPERANDS - 1 };

static bool takes_any_dtype(FormulaId formula) {
#define IS_FORMULA(ID, name, results, operands) formula == FORMULA_##ID ||
    return GENERAL_FORMULAS(IS_FORMULA) false;
#undef IS_FORMULA
}

static XStatus map_into(XTensor *result, FormulaId formula, const XTensor *const *inputs, size_t count) {
    if (tensor_count(result) == 0)
        return XM_OK;
    Call call;
    call_begin(&call, KERNEL_MAP);
    call.kernel.formula = formula;
    call_operand(&call, result, XM_WRITE);

    XTensor *made_dense[MAX_INPUTS] = {NULL};
    XStatus status = XM_OK;
    for (size_t i = 0; i < count && status == XM_OK; i++) {
        const XTensor *input = inputs[i];
        if (tensor_is_sparse(input))
            input = made_dense[i] = tensor_to_dense(input);
        if (input)
            layout_broadcast(call_operand(&call, input, XM_READ), result->rank, tensor_dims(result));
        else
            status = noted_cause()->status;
    }
    if (status == XM_OK)
        status = call_flatten(&call);
    if (status == XM_OK)
        status = call_run(&call);
    for (size_t i = 0; i < count; i++)
        xm_release(made_dense[i]);
    return status;
}

static XTensor *map(FormulaId formula, int rank, const int64_t *dims, const XTensor *const *inputs,
                    size_t count) {
    if (!takes_any_dtype(formula))
        TRY_OR_NULL(check_floats(inputs[0]));
    XTensor *result = tensor_new(result_pool(inputs[0]), inputs[0]->dtype, rank, dims);
    return result ? tensor_if_ok(result, map_into(result, formula, inputs, count)) : NULL;
}

static XTensor *unary(FormulaId formula, const XTensor *x) {
    return map(formula, x->rank, tensor_dims(x), &x, 1);
}

static XStatus binary_shape(const XTensor *a, const XTensor *b, XShape *shape) {
    TRY(check_alike(a, b));
    if (!broadcast_dims(a->rank, tensor_dims(a), b->rank, tensor_dims(b), shape))
        return fail_pair(XM_ERR_SHAPE, "the shapes do not broadcast", a, b);
    return XM_OK;
}

static XTensor *binary(FormulaId formula, const XTensor *a, const XTensor *b) {
    XShape shape;
    TRY_OR_NULL(binary_shape(a, b, &shape));
    return map(formula, shape.rank, shape.dim, (const XTensor *[]){a, b}, 2);
}

XTensor *tensor_add(const XTensor *a, const XTensor *b) {
    return binary(FORMULA_ADD, a, b);
}

XTensor *xm_add(const XTensor *a, const XTensor *b) {
    return a && b ? DELIVER(tensor_add(a, b)) : MISSING_RESULT();
}

XTensor *xm_relu(const XTensor *x) {
    return x ? DELIVER(unary(FORMULA_RELU, x)) : MISSING_RESULT();
}

XTensor *xm_tanh(const XTensor *x) {
    return x ? DELIVER(unary(FORMULA_TANH, x)) : MISSING_RESULT();
}

XTensor *xm_relu_backward(const XTensor *gradient, const XTensor *result) {
    return gradient && result ? DELIVER(binary(FORMULA_RELU_BACKWARD, gradient, result)) : MISSING_RESULT();
}

XTensor *xm_tanh_backward(const XTensor *gradient, const XTensor *result) {
    return gradient && result ? DELIVER(binary(FORMULA_TANH_BACKWARD, gradient, result)) : MISSING_RESULT();
}
