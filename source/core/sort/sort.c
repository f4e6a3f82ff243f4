/* Sorting and top-k. The kernel takes contiguous rows, so any other axis is first copied into that form. */
#include "core/sort/sort.h"

#include "core/call.h"
#include "core/sort/sorting.h"
#include "tensor/access.h"

/* For row-major tensors, whose last axis is sorted. */
static XStatus sort_rows(const Sort *sort, XTensor *const *results, const XTensor *rows) {
    int64_t length = tensor_dims(rows)[rows->rank - 1];
    SortPlan plan = sort_plan(rows->dtype, tensor_count(rows) / length, length, sort->k);
    Call call;
    call_begin(&call, KERNEL_SORT);
    double *parameter = call.kernel.parameter;
    parameter[SORT_FALLS] = sort->order == XM_FALLING;
    parameter[SORT_NAN_FIRST] = sort->nan_first;
    parameter[SORT_KEY_BITS] = sort->key_bits;
    parameter[SORT_WANTS_VALUES] = sort->wanted[SORTED_VALUES];
    parameter[SORT_WANTS_PLACES] = sort->wanted[SORTED_PLACES];
    for (int i = 0; i < SORT_RESULTS; i++)
        if (sort->wanted[i])
            layout_row_major(call_operand(&call, results[i], XM_WRITE), 2, (int64_t[]){plan.rows, plan.k});
    layout_row_major(call_operand(&call, rows, XM_READ), 2, (int64_t[]){plan.rows, length});

    int64_t units = sort_workspace(&plan);
    if (units == 0)
        return call_run(&call);
    XTensor *workspace = tensor_scratch(sort->pool, XM_VEC(XM_U64, 2), 1, &units);
    if (!workspace)
        return noted_cause()->status;
    call_operand(&call, workspace, XM_WRITE);
    XStatus status = call_run(&call);
    xm_release(workspace);
    return status;
}

/* A tensor with the sorted axis last: a view of it, and row-major workspace if that view is not row-major. */
typedef struct {
    XTensor *view, *packed;
} Turned;

static XStatus turn(const Sort *sort, const XTensor *tensor, Turned *turned) {
    Layout layout;
    tensor_layout(tensor, &layout);
    layout_move_last(&layout, sort->axis);
    turned->view = tensor_view(tensor, &layout);
    if (turned->view && !tensor_is_row_major(turned->view))
        turned->packed = tensor_scratch(sort->pool, tensor->dtype, layout.rank, layout.dim);
    return turned->packed || (turned->view && tensor_is_row_major(turned->view)) ? XM_OK
                                                                                 : noted_cause()->status;
}

static XTensor *rows_of(const Turned *turned) {
    return turned->packed ? turned->packed : turned->view;
}

static XStatus sort_turned(const Sort *sort, const XTensor *x, Turned *source, Turned *results) {
    TRY(turn(sort, x, source));
    if (source->packed)
        TRY(tensor_copy_within(source->packed, source->view));
    for (int i = 0; i < SORT_RESULTS; i++)
        if (sort->wanted[i])
            TRY(turn(sort, sort->result[i], &results[i]));
    TRY(sort_rows(sort, (XTensor *[]){rows_of(&results[SORTED_VALUES]), rows_of(&results[SORTED_PLACES])},
                  rows_of(source)));
    for (int i = 0; i < SORT_RESULTS; i++)
        if (results[i].packed)
            TRY(tensor_copy_within(results[i].view, results[i].packed));
    return XM_OK;
}

static XStatus fill_results(Sort *sort, const XTensor *x) {
    XShape shape = xm_shape(x);
    shape.dim[sort->axis] = sort->k;
    for (int i = 0; i < SORT_RESULTS; i++) {
        if (!sort->wanted[i])
            continue;
        sort->result[i] =
            tensor_new(sort->pool, i == SORTED_VALUES ? x->dtype : XM_I64, shape.rank, shape.dim);
        if (!sort->result[i])
            return noted_cause()->status;
    }
    if (dims_count(shape.rank, shape.dim) == 0)
        return XM_OK;
    if (tensor_is_row_major(x) && sort->axis == x->rank - 1)
        return sort_rows(sort, sort->result, x);
    Turned turned[SORT_RESULTS + 1] = {{NULL}};
    XStatus status = sort_turned(sort, x, &turned[SORT_RESULTS], turned);
    for (size_t i = 0; i < COUNT_OF(turned); i++) {
        xm_release(turned[i].view);
        xm_release(turned[i].packed);
    }
    return status;
}

XStatus sort_run(Sort *sort, const XTensor *x) {
    sort->pool = result_pool(x);
    XStatus status = fill_results(sort, x);
    for (int i = 0; i < SORT_RESULTS; i++)
        sort->result[i] = tensor_if_ok(sort->result[i], status);
    return status;
}

/* ---- keys ---- */

XTensor *keys_new(XMem *pool, int64_t count, int64_t greatest) {
    return tensor_scratch(pool, greatest > UINT32_MAX ? XM_U64 : XM_U32, 1, &count);
}

XStatus keys_sort(const XTensor *keys, int64_t greatest, int64_t spare, SortedKeys *sorted) {
    Sort sort = {.pool = result_pool(keys),
                 .k = tensor_count(keys),
                 .key_bits = floor_log2((size_t)greatest | 1) + 1,
                 .wanted = {true, true}};
    sorted->keys = keys_new(sort.pool, sort.k, greatest);
    sorted->places = sorted->keys ? tensor_scratch(sort.pool, XM_I64, 1, (int64_t[]){sort.k + spare}) : NULL;
    return sorted->places ? sort_rows(&sort, (XTensor *[]){sorted->keys, sorted->places}, keys)
                          : noted_cause()->status;
}

void sorted_keys_release(SortedKeys *sorted) {
    xm_release(sorted->keys);
    xm_release(sorted->places);
}
