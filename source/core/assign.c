/* Assignment in place: to a whole view, or at the indices of a list. */
#include "xmem/assign.h"

#include "core/call.h"
#include "core/check.h"
#include "core/index.h"
#include "tensor/access.h"

static const Rule INDEX_RULE = {"xm_assign_at", "index at place", "elements of the axis"};

static XStatus check_operands(const XTensor *dst, const XTensor *src) {
    TRY(check_alike(dst, src));
    TRY(check_dense(dst));
    return tensor_check_writable(dst);
}

static bool broadcasts_to(const XTensor *tensor, int rank, const int64_t *dims) {
    Layout layout;
    tensor_layout(tensor, &layout);
    return layout_broadcast(&layout, rank, dims);
}

typedef struct {
    uintptr_t begin, end;
} Span;

static Span span_of(const XTensor *tensor) {
    ledger_lock();
    uintptr_t begin = (uintptr_t)place_address(storage_root(tensor->storage)->data) + tensor_start(tensor);
    ledger_unlock();
    int64_t elements = strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor));
    return (Span){begin, begin + (size_t)elements * tensor->element_bytes};
}

/* Wrapped memory can lie under a second storage, and only the addresses tell. */
static bool may_overlap(const XTensor *a, const XTensor *b) {
    if (a->storage == b->storage || !(tensor_is_borrowed(a) || tensor_is_borrowed(b)))
        return tensors_overlap(a, b);
    Span first = span_of(a);
    Span second = span_of(b);
    return first.begin < second.end && second.begin < first.end;
}

/* Makes an input one that is dense and stays as it is while dst is written. The caller releases `temporary`.
 */
static XStatus set_apart(const XTensor **input, const XTensor *dst, XTensor **temporary) {
    if (tensor_is_sparse(*input))
        *input = *temporary = tensor_to_dense(*input);
    else if (may_overlap(dst, *input))
        *input = *temporary = tensor_copy(*input, tensor_scratch);
    return *input ? XM_OK : noted_cause()->status;
}

static XStatus assign(XTensor *dst, const XTensor *src) {
    TRY(check_operands(dst, src));
    if (!broadcasts_to(src, dst->rank, tensor_dims(dst)))
        return fail_pair(XM_ERR_SHAPE, "the source does not broadcast to the destination", src, dst);
    if (tensor_count(dst) == 0)
        return XM_OK;
    XTensor *temporary = NULL;
    TRY(set_apart(&src, dst, &temporary));
    XStatus status = tensor_copy_within(dst, src);
    xm_release(temporary);
    return status;
}

XStatus xm_assign(XTensor *dst, const XTensor *src) {
    return dst && src ? REPORT(assign(dst, src)) : MISSING();
}

/* ---- at indices ---- */

/* The elements of dst that a list of indices picks along an axis. */
typedef struct {
    XTensor *dst;
    int axis;
    const XTensor *indices;
    XShape shape;
} Selection;

static XStatus select_along(Selection *selection, XTensor *dst, int axis, const XTensor *indices) {
    TRY(axis_resolve(dst->rank, &axis));
    TRY(check_same_device(dst, indices));
    TRY(check_dense(indices));
    if (!lane_is_integer(indices->dtype))
        return fail(XM_ERR_UNSUPPORTED, "it takes integer indices without lanes, not %s",
                    tensor_text(indices).text);
    if (indices->rank != 1)
        return fail(XM_ERR_SHAPE, "it takes a vector of indices, not %s", tensor_text(indices).text);
    *selection = (Selection){dst, axis, indices, xm_shape(dst)};
    selection->shape.dim[axis] = tensor_count(indices);
    return dims_check(dst->rank, selection->shape.dim, dst->element_bytes);
}

static void move_axis_last(Layout *layout, int axis) {
    int64_t dim = layout->dim[axis];
    int64_t stride = layout->stride[axis];
    for (; axis + 1 < layout->rank; axis++) {
        layout->dim[axis] = layout->dim[axis + 1];
        layout->stride[axis] = layout->stride[axis + 1];
    }
    layout->dim[axis] = dim;
    layout->stride[axis] = stride;
}

static void make_one_row(Layout *vector) {
    layout_broadcast(vector, 2, (int64_t[]){1, vector->dim[0]});
}

static XStatus run_kernel(const Selection *selection, const XTensor *src, XTensor *table) {
    Call call;
    call_begin(&call, KERNEL_ASSIGN_AT);
    Layout *to = call_operand(&call, selection->dst, XM_WRITE);
    Layout *from = call_operand(&call, src, XM_READ);
    layout_broadcast(from, selection->shape.rank, selection->shape.dim);
    move_axis_last(to, selection->axis);
    move_axis_last(from, selection->axis);
    call_merge_axes(&call, to->rank - 1);
    if (to->rank == 1) {
        make_one_row(to);
        make_one_row(from);
    }
    call_operand(&call, selection->indices, XM_READ);
    if (table)
        call_operand(&call, table, XM_WRITE);
    return call_run_checking(&call, &INDEX_RULE);
}

static XStatus assign_selection(const Selection *selection, const XTensor *src) {
    int64_t count = tensor_count(selection->indices);
    if (count <= SHORT_INDEX_LIST || device_is_host(tensor_device(src)))
        return run_kernel(selection, src, NULL);
    if (count > INT64_MAX / 32)
        return fail(XM_ERR_NO_MEMORY, "no workspace is enough for %s", tensor_text(selection->indices).text);
    XTensor *table =
        tensor_scratch(tensor_pool(selection->dst), XM_U64, 1, (int64_t[]){index_table_slots(count)});
    XStatus status = table ? run_kernel(selection, src, table) : noted_cause()->status;
    xm_release(table);
    return status;
}

static XStatus assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    Selection selection;
    TRY(check_operands(dst, src));
    TRY(select_along(&selection, dst, axis, indices));
    if (!broadcasts_to(src, selection.shape.rank, selection.shape.dim))
        return fail(XM_ERR_SHAPE,
                    "the source, %s, does not broadcast to the %s that the indices pick from %s",
                    tensor_text(src).text, dims_text(selection.shape.rank, selection.shape.dim).text,
                    tensor_text(dst).text);
    if (tensor_count(indices) == 0)
        return XM_OK;
    XTensor *temporaries[2] = {NULL};
    XStatus status = set_apart(&selection.indices, dst, &temporaries[0]);
    if (status == XM_OK)
        status = set_apart(&src, dst, &temporaries[1]);
    if (status == XM_OK)
        status = assign_selection(&selection, src);
    xm_release(temporaries[0]);
    xm_release(temporaries[1]);
    return status;
}

XStatus xm_assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    return dst && indices && src ? REPORT(assign_at(dst, axis, indices, src)) : MISSING();
}
