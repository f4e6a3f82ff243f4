#include "core/index/selection.h"

#include "core/check.h"

XStatus select_along(Selection *selection, const XTensor *tensor, int axis, const XTensor *indices) {
    TRY(axis_resolve(tensor->rank, &axis));
    TRY(check_same_device(tensor, indices));
    TRY(check_integers(indices, "indices"));
    if (tensor->rank - 1 + indices->rank > XM_MAX_RANK)
        return fail_pair(XM_ERR_SHAPE, "the picked elements would have too many axes", tensor, indices);

    *selection = (Selection){tensor, axis, indices, xm_shape(tensor), xm_shape(tensor)};
    selection->flat.dim[axis] = tensor_count(indices);
    XShape *shape = &selection->shape;
    shape->rank = axis;
    for (int i = 0; i < indices->rank; i++)
        shape->dim[shape->rank++] = tensor_dims(indices)[i];
    for (int i = axis + 1; i < tensor->rank; i++)
        shape->dim[shape->rank++] = tensor_dims(tensor)[i];
    return dims_check(shape->rank, shape->dim, tensor_is_sparse(tensor) ? 1 : tensor->element_bytes);
}

static void make_one_row(Layout *vector) {
    layout_broadcast(vector, 2, (int64_t[]){1, vector->dim[0]});
}

void selection_arrange(const Selection *selection, Call *call) {
    Layout *to = &call->kernel.operand[0].layout;
    Layout *from = &call->kernel.operand[1].layout;
    layout_move_last(to, selection->axis);
    layout_move_last(from, selection->axis);
    call_merge_axes(call, to->rank - 1);
    if (to->rank == 1) {
        make_one_row(to);
        make_one_row(from);
    }
}

void selection_add_indices(const Selection *selection, Call *call) {
    layout_reshape(call_operand(call, selection->indices, XM_READ), 1,
                   (int64_t[]){tensor_count(selection->indices)});
}
