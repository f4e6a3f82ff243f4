/* Assignment in place: to a whole view, or at indices, where it may also add. */
#include "xmem/assign.h"

#include "core/call.h"
#include "core/check.h"
#include "core/entries.h"
#include "core/index.h"
#include "core/selection.h"
#include "tensor/access.h"

static const Rule ASSIGN_RULE = {"xm_assign_at", "index at place", "elements of the axis"};
static const Rule SCATTER_RULE = {"xm_scatter_add", "index at place", "elements of the axis"};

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

static XStatus run_kernel(KernelId id, const Selection *selection, const XTensor *src, XTensor *table) {
    Call call;
    call_begin(&call, id);
    call_operand(&call, selection->tensor, id == KERNEL_ASSIGN_AT ? XM_WRITE : XM_READ_WRITE);
    Layout *from = call_operand(&call, src, XM_READ);
    layout_broadcast(from, selection->shape.rank, selection->shape.dim);
    layout_reshape(from, selection->flat.rank, selection->flat.dim);
    selection_arrange(selection, &call);
    if (table)
        call_operand(&call, table, XM_WRITE);
    return call_run_checking(&call, id == KERNEL_ASSIGN_AT ? &ASSIGN_RULE : &SCATTER_RULE);
}

static XStatus run_with_table(KernelId id, const Selection *selection, const XTensor *src, int64_t words) {
    XTensor *table = tensor_scratch(result_pool(selection->tensor), XM_U64, 1, &words);
    XStatus status = table ? run_kernel(id, selection, src, table) : noted_cause()->status;
    xm_release(table);
    return status;
}

static XStatus check_table_size(const XTensor *indices) {
    if (tensor_count(indices) > INT64_MAX / 32)
        return fail(XM_ERR_NO_MEMORY, "no workspace is enough for %s", tensor_text(indices).text);
    return XM_OK;
}

static XStatus assign_selection(const Selection *selection, const XTensor *src) {
    int64_t count = tensor_count(selection->indices);
    if (count <= SHORT_INDEX_LIST || device_is_host(tensor_device(src)))
        return run_kernel(KERNEL_ASSIGN_AT, selection, src, NULL);
    TRY(check_table_size(selection->indices));
    return run_with_table(KERNEL_ASSIGN_AT, selection, src, index_table_slots(count));
}

/* Makes src one that can be viewed in the selection's flat shape. The caller releases `temporary`. */
static XStatus make_flat(const XTensor **src, const Selection *selection, XTensor **temporary) {
    const XShape *shape = &selection->shape;
    Layout layout;
    tensor_layout(*src, &layout);
    layout_broadcast(&layout, shape->rank, shape->dim);
    if (layout_reshape(&layout, selection->flat.rank, selection->flat.dim))
        return XM_OK;
    const XTensor *dst = selection->tensor;
    const XTensor *strided = *src;
    *src = *temporary = tensor_scratch(result_pool(dst), dst->dtype, shape->rank, shape->dim);
    return *temporary ? tensor_copy_within(*temporary, strided) : noted_cause()->status;
}

static XStatus add_to_selection(const Selection *selection, const XTensor *src) {
    int64_t count = tensor_count(selection->indices);
    TRY(check_table_size(selection->indices));
    if (tensor_dims(selection->tensor)[selection->axis] >= INT64_MAX / count)
        return fail_pair(XM_ERR_SHAPE, "the axis's length times the number of indices overflows 64 bits",
                         selection->tensor, selection->indices);
    int64_t words = 2 * count * (int64_t)(sizeof(SortItem) / sizeof(uint64_t));
    XTensor *temporary = NULL;
    XStatus status = make_flat(&src, selection, &temporary);
    if (status == XM_OK)
        status = run_with_table(KERNEL_SCATTER_ADD, selection, src, words);
    xm_release(temporary);
    return status;
}

static XStatus update(Selection *selection, const XTensor *src,
                      XStatus (*apply)(const Selection *, const XTensor *)) {
    const XTensor *dst = selection->tensor;
    if (!broadcasts_to(src, selection->shape.rank, selection->shape.dim))
        return fail(XM_ERR_SHAPE,
                    "the source, %s, does not broadcast to the %s that the indices pick from %s",
                    tensor_text(src).text, dims_text(selection->shape.rank, selection->shape.dim).text,
                    tensor_text(dst).text);
    if (tensor_count(selection->indices) == 0)
        return XM_OK;
    XTensor *temporaries[2] = {NULL};
    XStatus status = set_apart(&selection->indices, dst, &temporaries[0]);
    if (status == XM_OK)
        status = set_apart(&src, dst, &temporaries[1]);
    if (status == XM_OK)
        status = apply(selection, src);
    xm_release(temporaries[0]);
    xm_release(temporaries[1]);
    return status;
}

static XStatus assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    Selection selection;
    TRY(check_operands(dst, src));
    TRY(select_along(&selection, dst, axis, indices));
    if (indices->rank != 1)
        return fail(XM_ERR_SHAPE, "it takes a vector of indices, not %s", tensor_text(indices).text);
    return update(&selection, src, assign_selection);
}

XStatus xm_assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    return dst && indices && src ? REPORT(assign_at(dst, axis, indices, src)) : MISSING();
}

static XStatus scatter_add(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    Selection selection;
    TRY(check_operands(dst, src));
    TRY(select_along(&selection, dst, axis, indices));
    return update(&selection, src, add_to_selection);
}

XStatus xm_scatter_add(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    return dst && indices && src ? REPORT(scatter_add(dst, axis, indices, src)) : MISSING();
}
