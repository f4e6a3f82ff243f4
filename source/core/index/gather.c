/* Picking elements by their indices along an axis. */
#include "core/check.h"
#include "core/grad/rule.h"
#include "core/index/selection.h"
#include "xmem.h"

static const Rule GATHER_RULE = {"xm_gather", "index at place", "elements of the axis"};

static XStatus gather_into(XTensor *result, const Selection *selection) {
    if (tensor_count(selection->indices) == 0)
        return XM_OK;
    Call call;
    call_begin(&call, KERNEL_GATHER);
    layout_row_major(call_operand(&call, result, XM_WRITE), selection->flat.rank, selection->flat.dim);
    call_operand(&call, selection->tensor, XM_READ);
    selection_arrange(selection, &call);
    selection_add_indices(selection, &call);
    return call_run_checking(&call, &GATHER_RULE);
}

static XTensor *gather(const XTensor *x, int axis, const XTensor *indices) {
    Selection selection;
    TRY_OR_NULL(check_dense(x));
    TRY_OR_NULL(select_along(&selection, x, axis, indices));
    XTensor *result = tensor_new(result_pool(x), x->dtype, selection.shape.rank, selection.shape.dim);
    return result ? tensor_if_ok(result, gather_into(result, &selection)) : NULL;
}

/* It has saved the indices, and its whole number is the axis. */
static XStatus gather_backward(Node *node) {
    bool fresh = false;
    XTensor *sum = gradient_accumulator(node, 0, &fresh);
    if (!sum)
        return noted_cause()->status;
    if (fresh)
        TRY(xm_fill(sum, 0));
    const XTensor *terms =
        sum->dtype == node->gradient->dtype ? node->gradient : xm_cast(node->gradient, sum->dtype);
    return xm_scatter_add(sum, (int)node->whole[0], node->saved[0], terms);
}

XTensor *xm_gather(const XTensor *x, int axis, const XTensor *indices) {
    if (!LIVE(x) || !LIVE(indices))
        return MISSING_RESULT();
    return DELIVER(RECORD(gather(x, axis, indices), gather_backward, {x}, {indices}, .whole = {axis}));
}
