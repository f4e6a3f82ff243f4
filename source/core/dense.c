#include "core/dense.h"

static XTensor *view_or_dense_copy(const char *call, const XTensor *tensor) {
    if (tensor_is_sparse(tensor))
        return tell_copied(call, tensor_to_dense(tensor), tensor);
    Layout layout;
    tensor_layout(tensor, &layout);
    return tensor_view(tensor, &layout);
}

XStatus dense_list(const char *call, XTensor *const **operands, size_t count, DenseList *list) {
    size_t dense = 0;
    while (dense < count && !tensor_is_sparse((*operands)[dense]))
        dense++;
    if (dense == count)
        return XM_OK;
    if (!(list->tensors = list_new(count)))
        return XM_ERR_NO_MEMORY;
    for (; list->count < count; list->count++)
        if (!(list->tensors[list->count] = view_or_dense_copy(call, (*operands)[list->count])))
            return noted_cause()->status;
    *operands = list->tensors;
    return XM_OK;
}
