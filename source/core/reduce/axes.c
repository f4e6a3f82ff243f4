#include "core/reduce/axes.h"

#include "tensor/access.h"
#include "tensor/element.h"

int64_t parts_of(const XTensor *tensor) {
    return (int64_t)dtype_components(tensor->dtype) * scalar_part_count(dtype_scalar(tensor->dtype));
}

XDType part_dtype(const XTensor *tensor) {
    return scalar_part(dtype_scalar(tensor->dtype));
}

static bool continues(const Axis *outer, const Axis *inner) {
    for (int i = 0; i < REDUCE_OPERANDS; i++)
        if (outer->stride[i] != inner->stride[i] * inner->length)
            return false;
    return true;
}

void axes_append(AxisList *list, Axis axis) {
    if (axis.length == 1)
        return;
    if (list->count > 0 && continues(&list->at[list->count - 1], &axis))
        axis.length *= list->at[--list->count].length;
    list->at[list->count++] = axis;
}

/* A broadcast axis counts as the outermost. */
static uint64_t reach(const Axis *axis) {
    return (uint64_t)axis->stride[SOURCE] - 1;
}

void axes_sort(AxisList *list) {
    int count = list->count;
    for (int next = 1; next < count; next++) {
        Axis axis = list->at[next];
        int place = next;
        for (; place > 0 && reach(&list->at[place - 1]) < reach(&axis); place--)
            list->at[place] = list->at[place - 1];
        list->at[place] = axis;
    }
    list->count = 0;
    for (int i = 0; i < count; i++)
        axes_append(list, list->at[i]);
}

int64_t axes_volume(const AxisList *list) {
    int64_t volume = 1;
    for (int i = 0; i < list->count; i++)
        volume *= list->at[i].length;
    return volume;
}

static void add_axis(Layout *layout, int64_t length, int64_t stride) {
    layout->dim[layout->rank] = length;
    layout->stride[layout->rank++] = stride;
}

void call_rows(Call *call, const XTensor *tensor, XDType dtype, const AxisList *rows, Axis along) {
    size_t index = call->kernel.operand_count;
    Layout *layout = call_operand(call, tensor, index == RESULT ? XM_WRITE : XM_READ);
    layout->rank = 0;
    for (int i = 0; i < rows->count; i++)
        add_axis(layout, rows->at[i].length, rows->at[i].stride[index]);
    if (rows->count == 0)
        add_axis(layout, 1, 0);
    add_axis(layout, along.length, along.stride[index]);
    call->kernel.operand[index].dtype = dtype;
}

XTensor *copy_as_laid_out(XMem *pool, const XTensor *tensor, const Layout *layout) {
    XTensor *view = tensor_view(tensor, layout);
    XTensor *copy = view ? scratch_copy(pool, view) : NULL;
    xm_release(view);
    return copy;
}
