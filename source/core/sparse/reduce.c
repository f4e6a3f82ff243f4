#include "core/sparse/reduce.h"

#include "core/call.h"
#include "core/sparse/arrange.h"
#include "core/temporaries.h"
#include "tensor/access.h"

XTensor *sparse_values_and_zero(const XTensor *x) {
    int64_t entries = x->storage->entries;
    int64_t length = entries + (entries < tensor_count(x));
    XTensor *vector = tensor_scratch_zeros(result_pool(x), x->dtype, 1, &length);
    ByteRange values = {0, sparse_values_offset(entries), (size_t)entries * x->element_bytes};
    return vector ? tensor_if_ok(vector, tensor_copy_ranges(vector, x, &values, 1)) : NULL;
}

/* Only a place depends on the order of the reduced axes. Else they are left as they lie, which may spare a
 * sort. */
static XTensor *as_rows(const XTensor *x, AxisMask mask, bool keeps_order, int64_t rows, Temporaries *made) {
    Layout layout;
    tensor_layout(x, &layout);
    layout_masked_last(&layout, mask);
    int first = layout.rank - __builtin_popcountll(mask);
    for (int next = first + 1; next < layout.rank && !keeps_order; next++)
        for (int axis = next; axis > first && layout.stride[axis - 1] < layout.stride[axis]; axis--)
            layout_swap_axes(&layout, axis - 1, axis);
    const XTensor *ordered = temporaries_keep(made, sparse_laid_out(x, &layout, result_pool(x)));
    layout_row_major(&layout, 2, (int64_t[]){rows, tensor_count(x) / rows});
    return ordered ? temporaries_keep(made, tensor_view(ordered, &layout)) : NULL;
}

XStatus sparse_reduce_into(XTensor *result, const XTensor *x, AxisMask mask, RowFold fold, bool least,
                           double divisor) {
    int64_t rows = tensor_count(result);
    Temporaries made = {0};
    const XTensor *matrix = as_rows(x, mask, fold == ROW_PLACE, rows, &made);
    XTensor *starts =
        matrix ? temporaries_keep(&made, tensor_scratch(result_pool(x), XM_I64, 1, (int64_t[]){rows + 1}))
               : NULL;
    XStatus status = starts ? sparse_find_rows(matrix, starts, NULL) : noted_cause()->status;
    if (status == XM_OK) {
        Call call;
        call_begin(&call, KERNEL_FOLD_ENTRIES);
        call.kernel.parameter[ROW_FOLD] = fold;
        call.kernel.parameter[ROW_LEAST] = least;
        call.kernel.parameter[ROW_DIVISOR] = divisor;
        call_operand(&call, result, XM_WRITE);
        call_operand(&call, matrix, XM_READ);
        call_operand(&call, starts, XM_READ);
        status = call_run(&call);
    }
    temporaries_release(&made);
    return status;
}
