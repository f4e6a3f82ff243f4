#include "core/sparse/arrange.h"

#include "core/call.h"
#include "core/sort/sort.h"
#include "core/sparse/cpu/transpose.h"

/* ---- sorting ---- */

/* The sort is stable, so it needs only the axes before those last ones that are in order as they lie. */
static void keep_sorted_axes(Layout *view) {
    for (int64_t inner = 0; view->rank > 0; view->rank--) {
        int last = view->rank - 1;
        if (view->dim[last] > 1 && view->stride[last] < inner)
            return;
        inner = view->dim[last] > 1 ? view->stride[last] : inner;
    }
}

static XStatus find_order(const XTensor *view, const Layout *axes, XTensor *records, SortedKeys *order) {
    int64_t greatest = dims_count(axes->rank, axes->dim) - 1;
    XTensor *keys = keys_new(result_pool(records), view->storage->entries, greatest);
    if (!keys)
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_VIEW_KEYS);
    call.kernel.seed = (uint64_t)axes->rank;
    call_operand(&call, keys, XM_WRITE);
    call_operand(&call, view, XM_READ);
    call_operand(&call, records, XM_WRITE);
    XStatus status = call_run(&call);
    if (status == XM_OK)
        status = keys_sort(keys, greatest, 0, order);
    xm_release(keys);
    return status;
}

static XStatus sort_into(XTensor *sorted, const XTensor *view, const Layout *axes) {
    int64_t dims[] = {view->storage->entries, 1 + divided_up(view->element_bytes, sizeof(int64_t))};
    XTensor *records = tensor_scratch(result_pool(sorted), XM_I64, 2, dims);
    SortedKeys order = {NULL};
    XStatus status = records ? find_order(view, axes, records, &order) : noted_cause()->status;
    if (status == XM_OK) {
        Call call;
        call_begin(&call, KERNEL_PICK_ENTRIES);
        call_operand(&call, records, XM_READ);
        call_operand(&call, sorted, XM_WRITE);
        call_operand(&call, order.places, XM_READ);
        status = call_run(&call);
    }
    sorted_keys_release(&order);
    xm_release(records);
    return status;
}

/* Whether the view is that of a matrix which is stored with rows of this width. */
static bool is_transpose(const XTensor *view, int64_t width) {
    Layout layout;
    tensor_layout(view, &layout);
    return layout_reshape(&layout, 2, (int64_t[]){width, tensor_count(view) / width}) &&
           layout.stride[0] == 1;
}

XTensor *sparse_sorted(const XTensor *view, XMem *pool) {
    int64_t entries = view->storage->entries;
    XTensor *sorted = tensor_new_sparse(pool, view->dtype, view->rank, tensor_dims(view), entries);
    if (!sorted || entries == 0)
        return sorted;
    Layout axes;
    tensor_layout(view, &axes);
    keep_sorted_axes(&axes);
    int64_t width = dims_count(axes.rank, axes.dim);
    if (device_is_host(tensor_device(view)) && is_transpose(view, width) && suits_counting(width, entries))
        return tensor_if_ok(sorted, transpose_by_counting(sorted, view, width));
    return tensor_if_ok(sorted, sort_into(sorted, view, &axes));
}

XTensor *sparse_laid_out(const XTensor *tensor, const Layout *layout, XMem *pool) {
    XTensor *view = tensor_view(tensor, layout);
    if (!view || view->row_major)
        return view;
    XTensor *sorted = sparse_sorted(view, pool);
    xm_release(view);
    return sorted;
}

/* ---- end to end: the entries stay in order if the axes that grow are the outermost ---- */

typedef struct {
    int64_t entry, key; /* the next ones */
} End;

/* Puts copies of a part, as that layout has it, at the end. */
static XStatus append(XTensor *whole, End *end, const XTensor *part, const Layout *layout, int64_t copies) {
    Call call;
    call_begin(&call, KERNEL_APPEND_ENTRIES);
    call.kernel.seed = (uint64_t)end->key;
    call.kernel.parameter[APPEND_AT] = (double)end->entry;
    call.kernel.parameter[APPEND_COPIES] = (double)copies;
    end->key += copies * tensor_count(part);
    end->entry += copies * part->storage->entries;
    if (copies * part->storage->entries == 0)
        return XM_OK;
    XTensor *ordered = sparse_laid_out(part, layout, result_pool(whole));
    if (!ordered)
        return noted_cause()->status;
    call_operand(&call, whole, XM_WRITE);
    layout_row_major(call_operand(&call, ordered, XM_READ), 1, (int64_t[]){tensor_count(part)});
    XStatus status = call_run(&call);
    xm_release(ordered);
    return status;
}

/* Row-major strides, but with the axes of a mask outside all others. */
static void layout_with_outermost(Layout *layout, const XShape *shape, uint64_t outer) {
    layout_row_major(layout, shape->rank, shape->dim);
    int64_t stride = 1;
    for (uint64_t is_outer = 0; is_outer <= 1; is_outer++) {
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            if ((outer >> axis & 1) == is_outer) {
                layout->stride[axis] = stride;
                stride *= shape->dim[axis] > 0 ? shape->dim[axis] : 1;
            }
        }
    }
}

/* Releases the whole. */
static XTensor *finish(XTensor *whole, XStatus status, uint64_t outer) {
    XShape shape = xm_shape(whole);
    Layout layout;
    layout_with_outermost(&layout, &shape, outer);
    XTensor *result = status == XM_OK ? sparse_laid_out(whole, &layout, tensor_pool(whole)) : NULL;
    xm_release(whole);
    return result;
}

XTensor *sparse_expanded(const XTensor *tensor, const XShape *shape, XMem *pool) {
    TRY_OR_NULL(dims_check(shape->rank, shape->dim, 1));
    Layout layout;
    tensor_layout(tensor, &layout);
    while (layout.rank < shape->rank)
        layout_insert_axis(&layout, 0);
    int64_t copies = 1;
    uint64_t repeated = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (layout.dim[axis] != shape->dim[axis]) {
            copies *= shape->dim[axis];
            repeated |= UINT64_C(1) << axis;
        }
    }
    if (copies == 1)
        return sparse_laid_out(tensor, &layout, pool);
    XTensor *whole =
        tensor_new_sparse(pool, tensor->dtype, shape->rank, shape->dim, copies * tensor->storage->entries);
    return whole ? finish(whole, append(whole, &(End){0}, tensor, &layout, copies), repeated) : NULL;
}

static int64_t entries_in(XTensor *const *parts, size_t count) {
    int64_t entries = 0;
    for (size_t i = 0; i < count; i++)
        entries += parts[i]->storage->entries;
    return entries;
}

XTensor *sparse_joined(XTensor *const *parts, size_t count, int axis, bool is_new, const XShape *shape) {
    TRY_OR_NULL(dims_check(shape->rank, shape->dim, 1));
    XTensor *whole = tensor_new_sparse(result_pool(parts[0]), parts[0]->dtype, shape->rank, shape->dim,
                                       entries_in(parts, count));
    if (!whole)
        return NULL;
    End end = {0};
    XStatus status = XM_OK;
    for (size_t i = 0; i < count && status == XM_OK; i++) {
        Layout layout;
        tensor_layout(parts[i], &layout);
        for (int place = is_new ? 0 : axis; place > 0; place--)
            layout_swap_axes(&layout, place - 1, place);
        status = append(whole, &end, parts[i], &layout, 1);
    }
    return finish(whole, status, UINT64_C(1) << axis);
}

XTensor *sparse_chained(XTensor *const *parts, size_t count, XMem *pool) {
    Layout layout;
    tensor_layout(parts[0], &layout);
    XTensor *whole =
        tensor_new_sparse(pool, parts[0]->dtype, layout.rank, layout.dim, entries_in(parts, count));
    End end = {0};
    for (size_t i = 0; whole && i < count; i++, end.key = 0)
        whole = tensor_if_ok(whole, append(whole, &end, parts[i], &layout, 1));
    return whole;
}

/* ---- rows ---- */

XStatus sparse_find_rows(const XTensor *matrix, XTensor *starts, XTensor *columns) {
    Call call;
    call_begin(&call, KERNEL_ROW_STARTS);
    call_operand(&call, starts, XM_WRITE);
    call_operand(&call, matrix, XM_READ);
    if (columns)
        call_operand(&call, columns, XM_WRITE);
    return call_run(&call);
}
